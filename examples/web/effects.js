// What surrounds each model. An effect turns `hop` samples at 16 kHz into as many of its result,
// which lags by `delay` samples.

export const RATE = 16000;
const FRAME = 512;

export function effectFor(session) {
  const names = session.inputs.map((port) => port.name);
  if (names.includes("mix")) return denoiser(session, names);
  if (names.includes("input") && (names.includes("state") || names.includes("h"))) {
    return detector(session, names);
  }
  throw new Error(`The model is neither Silero VAD nor GTCRN: its inputs are ${names.join(", ")}.`);
}

/** Moves `samples` into the end of `window`. */
export function slide(window, samples) {
  window.copyWithin(0, samples.length);
  window.set(samples, window.length - samples.length);
}

function detector(session, names) {
  const state = names.includes("state") ? { stateN: "state" } : { hn: "h", cn: "c" };
  // All but version 4 take the 64 samples before each frame too.
  const context = names.includes("h") && names.includes("sr") ? 0 : 64;
  const stream = session.stream({ state });
  const window = new Float32Array(context + FRAME);
  const feeds = { input: { data: window, shape: [1, window.length] } };
  if (names.includes("sr")) feeds.sr = RATE;
  const outputs = stream.step(feeds); // the first step plans, so it comes before the sound does
  stream.reset();
  return {
    kind: "detector",
    hop: FRAME,
    delay: 0,
    process(samples, result) {
      slide(window, samples);
      result.fill(stream.step(feeds, outputs)[stream.outputs[0].name].data[0]);
    },
  };
}

function denoiser(session, names) {
  const hop = FRAME / 2;
  const caches = names.filter((name) => name !== "mix");
  const stream = session.stream({ state: Object.fromEntries(caches.map((n) => [`${n}_out`, n])) });
  const [window, overlap] = [new Float32Array(FRAME), new Float32Array(hop)];
  const [real, imaginary] = [new Float64Array(FRAME), new Float64Array(FRAME)];
  const mix = new Float32Array(2 * (hop + 1));
  const feeds = { mix: { data: mix, shape: [1, hop + 1, 1, 2] } };
  const outputs = stream.step(feeds);
  stream.reset();
  return {
    kind: "denoiser",
    hop,
    delay: hop,
    process(samples, result) {
      slide(window, samples);
      for (let i = 0; i < FRAME; i++) real[i] = window[i] * SINE[i];
      fft(real, imaginary.fill(0));
      for (let bin = 0; bin <= hop; bin++) {
        mix[2 * bin] = real[bin];
        mix[2 * bin + 1] = imaginary[bin];
      }
      const clean = stream.step(feeds, outputs).enh.data;
      for (let i = 0; i < FRAME; i++) {
        const bin = Math.min(i, FRAME - i);
        real[i] = clean[2 * bin];
        imaginary[i] = i <= hop ? clean[2 * bin + 1] : -clean[2 * bin + 1];
      }
      fft(imaginary, real); // with the parts swapped, it is the inverse
      for (let i = 0; i < hop; i++) {
        result[i] = overlap[i] + (real[i] * SINE[i]) / FRAME;
        overlap[i] = (real[hop + i] * SINE[hop + i]) / FRAME;
      }
    },
  };
}

// Half a period. It is the square root of a periodic Hann window, and has the FFT's factors too.
const SINE = Float64Array.from({ length: FRAME }, (_, i) => Math.sin((Math.PI * i) / FRAME));
const COSINE = Float64Array.from({ length: FRAME }, (_, i) => Math.cos((Math.PI * i) / FRAME));

/** The discrete Fourier transform of FRAME numbers, in place. */
function fft(real, imaginary) {
  for (let i = 1, reversed = 0; i < FRAME; i++) {
    let bit = FRAME >> 1;
    for (; reversed & bit; bit >>= 1) reversed ^= bit;
    reversed ^= bit;
    if (i >= reversed) continue;
    [real[i], real[reversed]] = [real[reversed], real[i]];
    [imaginary[i], imaginary[reversed]] = [imaginary[reversed], imaginary[i]];
  }
  for (let half = 1; half < FRAME; half *= 2) {
    for (let start = 0; start < FRAME; start += 2 * half) {
      for (let k = 0; k < half; k++) {
        const low = start + k;
        const high = low + half;
        const angle = (k * FRAME) / half;
        const turnedReal = real[high] * COSINE[angle] + imaginary[high] * SINE[angle];
        const turnedImaginary = imaginary[high] * COSINE[angle] - real[high] * SINE[angle];
        real[high] = real[low] - turnedReal;
        imaginary[high] = imaginary[low] - turnedImaginary;
        real[low] += turnedReal;
        imaginary[low] += turnedImaginary;
      }
    }
  }
}
