// Draws speech as bars, with the part already heard in the accent colour.

const PEAKS_A_SECOND = 200;
const BAR_PITCH = 4; // CSS pixels

export class Waveform {
  #peaks = [];
  #samples = 0;
  #rate = 1;
  #heardSeconds = 0;

  constructor(canvas) {
    this.canvas = canvas;
    new ResizeObserver(() => this.draw(this.#heardSeconds)).observe(canvas);
  }

  get seconds() {
    return this.#samples / this.#rate;
  }

  clear(rate) {
    this.#rate = rate;
    this.#peaks = [];
    this.#samples = 0;
  }

  add(piece) {
    for (const sample of piece) {
      const index = Math.floor((this.#samples++ * PEAKS_A_SECOND) / this.#rate);
      this.#peaks[index] = Math.max(this.#peaks[index] ?? 0, Math.abs(sample));
    }
  }

  draw(heardSeconds) {
    this.#heardSeconds = heardSeconds;
    const { clientWidth: width, clientHeight: height } = this.canvas;
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);

    const style = getComputedStyle(this.canvas);
    const bars = this.#bars(Math.max(0, Math.floor(width / BAR_PITCH) - 6));
    const loudest = Math.max(1000, ...bars); // so that near silence is not drawn as loud
    bars.forEach((peak, index) => {
      const heard = index / bars.length < heardSeconds / this.seconds;
      const tall = Math.max(2, (0.8 * height * peak) / loudest);
      pen.fillStyle = style.getPropertyValue(heard ? "--accent" : "--unplayed");
      pen.fillRect((index + 3) * BAR_PITCH, (height - tall) / 2, BAR_PITCH - 1.5, tall);
    });
  }

  #bars(count) {
    const share = this.#peaks.length / count;
    return Array.from({ length: count }, (_, index) =>
      this.#peaks
        .slice(Math.floor(index * share), Math.ceil((index + 1) * share))
        .reduce((high, peak) => Math.max(high, peak), 0),
    );
  }
}
