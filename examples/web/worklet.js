// The audio thread. It gathers the browser's blocks into the model's hops, and gives the result as a
// signal: denoised samples, or each hop's probability of speech.

import { Recurra } from "./recurra/recurra.js";
import { effectFor } from "./effects.js";

class ModelProcessor extends AudioWorkletProcessor {
  constructor({ processorOptions: { wasm, model, isLive } }) {
    super();
    this.isLive = isLive;
    this.reporting(() => {
      const effect = effectFor(new Recurra(wasm).session(model));
      this.input = new Float32Array(effect.hop);
      this.result = new Float32Array(effect.hop);
      this.filled = 0;
      this.effect = effect;
      // A result is ready one hop after its input began.
      this.port.postMessage({ kind: effect.kind, delay: effect.hop + effect.delay });
    });
  }

  reporting(action) {
    try {
      action();
    } catch (error) {
      this.effect = null;
      this.port.postMessage({ error: error.message });
    }
  }

  process([[samples]], [[output]]) {
    for (let i = 0; i < output.length && this.effect; i++) {
      output[i] = this.result[this.filled];
      this.input[this.filled] = samples?.[i] ?? 0;
      if (++this.filled < this.input.length) continue;
      this.filled = 0;
      this.reporting(() => this.effect.process(this.input, this.result));
      if (this.isLive) this.port.postMessage({ input: this.input, result: this.result });
    }
    return Boolean(this.effect);
  }
}

registerProcessor("model", ModelProcessor);
