// Values that last until the tab closes. Where the browser forbids storage, they last until a reload.

const values = new Map();

function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export const recall = (name) => values.get(name) ?? stored((storage) => storage.getItem(`f5serve-${name}`));

export function remember(name, value) {
  values.set(name, value);
  stored((storage) => storage.setItem(`f5serve-${name}`, value));
}

export function forget(name) {
  values.delete(name);
  stored((storage) => storage.removeItem(`f5serve-${name}`));
}
