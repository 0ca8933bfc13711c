// Records from the microphone, one clip at a time.

export const MAX_SECONDS = 30; // the longest reference that the server takes whole
const OPEN_SECONDS = 60;

const REFUSALS = {
  NotAllowedError: "The microphone is blocked. Allow it for this page, or choose a file.",
  NotFoundError: "No microphone was found. Connect one, or choose a file.",
};

// The filters meant for calls would colour the cloned voice.
const UNFILTERED = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };

const release = (stream) => stream.getTracks().forEach((track) => track.stop());

export class Recorder {
  /** "off", "opening" or "on". */
  state = "off";
  #stop = null;
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
  }

  /** Call this only when off. Gives the audio once the recording ends, or null if it is stopped before it begins. */
  async record() {
    try {
      const stream = await this.#open();
      return stream && (await this.#capture(stream).finally(() => release(stream)));
    } finally {
      this.#enter("off", null);
    }
  }

  stop() {
    this.#stop?.();
  }

  #enter(state, stop) {
    this.state = state;
    this.#stop = stop;
    this.#onChange();
  }

  async #open() {
    if (!navigator.mediaDevices) throw new Error("Browsers record only over HTTPS or on localhost. Choose a file instead.");
    const opening = navigator.mediaDevices.getUserMedia({ audio: UNFILTERED }).catch((error) => {
      throw new Error(REFUSALS[error.name] ?? `The microphone could not be opened: ${error.message}`);
    });
    let limit, stream;
    const givenUp = new Promise((resolve, reject) => {
      const late = new Error("The microphone did not open. Allow it if the browser asks, or choose a file.");
      limit = setTimeout(() => reject(late), OPEN_SECONDS * 1000);
      this.#enter("opening", () => resolve(null));
    });
    try {
      stream = await Promise.race([opening, givenUp]);
      return stream;
    } finally {
      clearTimeout(limit);
      if (!stream) opening.then(release, () => {}); // the browser cannot be told to stop opening it
    }
  }

  async #capture(stream) {
    const recorder = new MediaRecorder(stream);
    const recorded = new Promise((resolve) => (recorder.ondataavailable = ({ data }) => resolve(data)));
    recorder.start();
    const limit = setTimeout(() => recorder.stop(), MAX_SECONDS * 1000);
    this.#enter("on", () => recorder.stop());
    return recorded.finally(() => clearTimeout(limit));
  }
}
