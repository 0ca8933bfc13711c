// Plays pieces of audio end to end while later ones are still arriving.

const LEAD_SECONDS = 0.04; // a start time in the past would clip the piece's beginning

export class Player {
  #context;
  #sources = new Set();
  #endsAt = 0;
  #queuedSeconds = 0;

  /** `onQuiet` is called whenever the last queued piece has been heard. */
  constructor(onQuiet) {
    this.onQuiet = onQuiet;
  }

  /**
   * Call this first from a click or a key press: browsers allow sound only then.
   * The context runs at the pieces' rate, since pieces that were resampled one by one would click where they meet.
   */
  start(sampleRate) {
    this.stop();
    if (!this.#context || (sampleRate && sampleRate !== this.#context.sampleRate)) {
      this.#context?.close();
      this.#context = new AudioContext({ sampleRate });
    }
    this.#context.resume();
  }

  queue(piece) {
    const buffer = new AudioBuffer({ length: piece.length, sampleRate: this.#context.sampleRate });
    buffer.copyToChannel(Float32Array.from(piece, (sample) => sample / 32768), 0);
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#context.destination);
    source.onended = () => {
      if (this.#sources.delete(source) && !this.playing) this.onQuiet();
    };
    const now = this.#context.currentTime;
    const startsAt = this.#endsAt > now ? this.#endsAt : now + LEAD_SECONDS;
    source.start(startsAt);
    this.#sources.add(source);
    this.#endsAt = startsAt + buffer.duration;
    this.#queuedSeconds += buffer.duration;
  }

  stop() {
    for (const source of this.#sources) source.stop();
    this.#sources.clear();
    this.#endsAt = this.#queuedSeconds = 0;
  }

  get playing() {
    return this.#sources.size > 0;
  }

  /** Seconds heard so far, waits for late pieces left out. */
  get position() {
    return this.#queuedSeconds - Math.max(0, this.#endsAt - (this.#context?.currentTime ?? 0));
  }
}
