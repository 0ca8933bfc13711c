// The gateway's `pcm` format: 16-bit mono samples, held here as Int16Array pieces.

export const rateOf = (response) => Number(response.headers.get("X-Sample-Rate"));

/** The samples of a `speech.audio.delta` event, which holds whole ones. */
export function fromBase64(audio) {
  const text = atob(audio);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return new Int16Array(bytes.buffer);
}

export function toWav(pieces, rate) {
  const size = pieces.reduce((total, piece) => total + piece.byteLength, 0);
  const u16 = (...values) => new Uint16Array(values);
  const u32 = (...values) => new Uint32Array(values);
  const format = [u16(1, 1), u32(rate, 2 * rate), u16(2, 16)]; // PCM, mono; samples and bytes a second; bytes and bits
  const header = ["RIFF", u32(36 + size), "WAVEfmt ", u32(16), ...format, "data", u32(size)];
  return new Blob([...header, ...pieces], { type: "audio/wav" });
}
