// Recurra's sessions and streams for JavaScript, over the C API in recurra.wasm. It uses nothing
// that an AudioWorklet lacks, but for `Recurra.load`.

/**
 * @typedef {Float32Array | Float64Array | Int8Array | Int16Array | Int32Array | BigInt64Array |
 *   Uint8Array | Uint16Array | Uint32Array | BigUint64Array} Elements
 * @typedef {"float32" | "float64" | "float16" | "bool" | "int8" | "int16" | "int32" | "int64" |
 *   "uint8" | "uint16" | "uint32" | "uint64"} DType
 */
/**
 * A dense row-major array. "bool" is held in a Uint8Array, and "float16" in a Uint16Array.
 * @typedef {{data: Elements, shape: number[], dtype: DType}} Tensor
 */
/**
 * Tensors by name. `dtype` follows from `data` but for those two. A number is a scalar, and null
 * an optional input that is absent.
 * @typedef {Record<string, {data: Elements, shape: number[], dtype?: DType} | number | null>} Feeds
 */
/**
 * What a model declares about an input or an output. An open axis has its name, or null.
 * @typedef {{name: string, dtype: DType | null, shape: (number | string | null)[] | null}} Port
 */
/**
 * @typedef {object} SessionOptions
 * @property {"fp32" | "bf16" | "int8"} [precision] How weights are stored.
 * @property {number} [maxNesting]
 * @property {number} [maxTensorBytes]
 * @property {number} [maxLoopTrips]
 * @property {number} [maxMemoryBytes]
 * @property {number} [maxLoadSeconds]
 * @property {number} [maxCallSeconds]
 */
/**
 * @typedef {object} StreamOptions
 * @property {Record<string, string>} [state] Each state output, and the input that takes it.
 * @property {Record<string, number>} [timeAxes] For a whole-sequence model: each input's time axis.
 * @property {boolean} [delay] The model may look ahead, and frames come out once they are final.
 */

/** What every call throws. The message names the place, the cause and the mend. */
export class RecurraError extends Error {
  name = "RecurraError";
}

/** @type {{code: number, name: DType, Array: any}[]} An array's own type comes first. */
const DTYPES = [
  { code: 1, name: "float32", Array: Float32Array },
  { code: 2, name: "uint8", Array: Uint8Array },
  { code: 3, name: "int8", Array: Int8Array },
  { code: 4, name: "uint16", Array: Uint16Array },
  { code: 5, name: "int16", Array: Int16Array },
  { code: 6, name: "int32", Array: Int32Array },
  { code: 7, name: "int64", Array: BigInt64Array },
  { code: 9, name: "bool", Array: Uint8Array },
  { code: 10, name: "float16", Array: Uint16Array },
  { code: 11, name: "float64", Array: Float64Array },
  { code: 12, name: "uint32", Array: Uint32Array },
  { code: 13, name: "uint64", Array: BigUint64Array },
];
const PRECISIONS = ["fp32", "bf16", "int8"];
const MAX_RANK = 12;

// Where the fields of recurra/c_api.h lie when a pointer takes four bytes.
const TENSOR = { name: 0, data: 4, bytes: 8, dtype: 12, rank: 16, shape: 24, size: 120 };
const PORT = { name: 0, dtype: 4, rank: 8, shape: 12, axisNames: 16, size: 24 };
const OPTIONS = { precision: 8, size: 64 };
const WHOLE_LIMITS = { maxNesting: 16, maxTensorBytes: 24, maxLoopTrips: 32, maxMemoryBytes: 40 };
const TIME_LIMITS = { maxLoadSeconds: 48, maxCallSeconds: 56 };

/** @param {object} options @param {string[]} known */
function refuseUnknown(options, known) {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) {
    throw new RecurraError(`There is no option "${unknown}". The options: ${known.join(", ")}.`);
  }
}

/** An instance of the module: its memory, and the way across to its functions. */
class Bridge {
  /**
   * What the arguments of the call under way take.
   * @type {number[]}
   */
  #borrowed = [];
  #view = new DataView(new ArrayBuffer(0));

  /** @param {WebAssembly.Module} module */
  constructor(module) {
    const NOT_SUPPORTED = 52;
    /** @type {Record<string, Function>} The engine has a clock, and no environment or files. */
    const system = {
      clock_time_get: (/** @type {[number, bigint, number]} */ ...[, , to]) => {
        const milliseconds = globalThis.performance?.now() ?? Date.now();
        this.view.setBigInt64(to, BigInt(Math.round(milliseconds * 1e6)), true);
        return 0;
      },
      environ_sizes_get: (/** @type {number[]} */ ...places) => {
        for (const place of places) this.setWord(place, 0);
        return 0;
      },
      environ_get: () => 0,
      emscripten_notify_memory_growth: () => {},
      proc_exit: () => {
        throw new RecurraError("The engine has stopped. Make a new Recurra.");
      },
    };
    /** @type {Record<string, Record<string, Function>>} */
    const imports = {};
    for (const { module: from, name } of WebAssembly.Module.imports(module)) {
      const refusal = from === "env" ? -NOT_SUPPORTED : NOT_SUPPORTED;
      (imports[from] ??= {})[name] = system[name] ?? (() => refusal);
    }
    /** @type {any} */
    this.c = new WebAssembly.Instance(module, imports).exports;
    this.c._initialize();
    /**
     * Where a function puts what it makes.
     * @type {number}
     */
    this.result = this.c.malloc(8);
    /** Frees the handles that were dropped without `free`. */
    this.orphans = new FinalizationRegistry((/** @type {() => void} */ free) => free());
  }

  /** Any call may grow the memory, which ends the views of it. */
  get view() {
    const { buffer } = this.c.memory;
    if (this.#view.buffer !== buffer) this.#view = new DataView(buffer);
    return this.#view;
  }

  /** @param {number} at */
  word(at) {
    return this.view.getInt32(at, true);
  }

  /** @param {number} at @param {number} value */
  setWord(at, value) {
    this.view.setInt32(at, value, true);
  }

  /** @param {number} at */
  text(at) {
    const bytes = new Uint8Array(this.view.buffer, at);
    const text = bytes.subarray(0, bytes.indexOf(0));
    try {
      return decodeURIComponent(
        Array.from(text, (byte) => `%${byte.toString(16).padStart(2, "0")}`).join(""),
      );
    } catch {
      throw new RecurraError("The model has a name that is not UTF-8. Export it again.");
    }
  }

  /**
   * Runs `body`, which makes arguments and calls one function, and gives the word at `result`.
   * @param {() => number} body Gives the function's status.
   */
  call(body) {
    try {
      if (body() !== 0) throw new RecurraError(this.text(this.c.recurra_last_error()));
      return this.word(this.result);
    } finally {
      while (this.#borrowed.length > 0) this.c.free(this.#borrowed.pop());
    }
  }

  /**
   * Memory until the end of the call.
   * @param {number} bytes @returns {number}
   */
  borrow(bytes) {
    const at = bytes < 2 ** 31 ? this.c.malloc(Math.max(bytes, 1)) : 0;
    if (at === 0) {
      throw new RecurraError(`Out of memory for ${bytes} bytes. WebAssembly has 2 GB in all.`);
    }
    this.#borrowed.push(at);
    return at;
  }

  /** @param {ArrayBufferView} data */
  putBytes(data) {
    const at = this.borrow(data.byteLength);
    const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    new Uint8Array(this.view.buffer).set(bytes, at);
    return at;
  }

  /** @param {string} text */
  putText(text) {
    const bytes = encodeURIComponent(text).match(/%..|./g) ?? [];
    const codes = bytes.map((b) => (b[0] === "%" ? parseInt(b.slice(1), 16) : b.charCodeAt(0)));
    return this.putBytes(Uint8Array.from([...codes, 0]));
  }

  /** @param {number[]} words */
  putWords(words) {
    return this.putBytes(Int32Array.from(words));
  }

  /**
   * An array of recurra_tensor, in the order of `names`.
   * @param {Feeds} feeds @param {string[]} names @param {boolean} named
   */
  putTensors(feeds, names, named) {
    const first = this.borrow(names.length * TENSOR.size);
    names.forEach((name, index) => {
      const feed = feeds[name];
      const at = first + index * TENSOR.size;
      if (feed === null) return void new Uint8Array(this.view.buffer, at, TENSOR.size).fill(0);
      const { data, shape, dtype } =
        typeof feed === "number"
          ? { data: Float64Array.of(feed), shape: [], dtype: undefined }
          : (feed ?? {});
      const type = DTYPES.find((t) => data instanceof t.Array && (dtype ?? t.name) === t.name);
      if (!type || !Array.isArray(shape) || !shape.every(Number.isSafeInteger)) {
        throw new RecurraError(
          `"${name}" is not a tensor. Give {data, shape}: a typed array, which fits any dtype ` +
            "that you give, and an array of whole numbers.",
        );
      }
      this.setWord(at + TENSOR.name, named ? this.putText(name) : 0);
      this.setWord(at + TENSOR.data, this.putBytes(data));
      this.setWord(at + TENSOR.bytes, data.byteLength);
      this.setWord(at + TENSOR.dtype, type.code);
      this.setWord(at + TENSOR.rank, shape.length);
      for (let axis = 0; axis < Math.min(shape.length, MAX_RANK); axis++) {
        this.view.setBigInt64(at + TENSOR.shape + 8 * axis, BigInt(shape[axis]), true);
      }
    });
    return first;
  }

  /** @param {Feeds} feeds @param {Port[]} inputs */
  putFeeds(feeds, inputs) {
    const names = inputs.map((port) => port.name);
    const given = Object.keys(feeds ?? {});
    if (given.length !== names.length || !given.every((name) => names.includes(name))) {
      throw new RecurraError(
        `The feeds are ${JSON.stringify(given)}. Give a tensor for each of ` +
          `${JSON.stringify(names)}.`,
      );
    }
    return this.putTensors(feeds, names, false);
  }

  /**
   * A copy of a recurra_tensor, in the elements of `old` if they fit.
   * @param {number} at @param {Tensor} [old] @returns {Tensor}
   */
  tensor(at, old) {
    const code = this.word(at + TENSOR.dtype);
    const type = DTYPES.find((t) => t.code === code) ?? DTYPES[0];
    const length = this.word(at + TENSOR.bytes) / type.Array.BYTES_PER_ELEMENT;
    const fits = old?.data instanceof type.Array && old?.data.length === length;
    const data = fits ? old.data : new type.Array(length);
    data.set(new type.Array(this.view.buffer, this.word(at + TENSOR.data), length));
    const shape = [];
    for (let axis = 0; axis < this.word(at + TENSOR.rank); axis++) {
      shape.push(Number(this.view.getBigInt64(at + TENSOR.shape + 8 * axis, true)));
    }
    return { data, shape, dtype: type.name };
  }

  /**
   * Copies a recurra_tensors, and frees it.
   * @param {number} list
   */
  takeTensors(list) {
    try {
      /** @type {Record<string, Tensor>} */
      const tensors = {};
      for (let index = 0; index < this.word(list + 4); index++) {
        const at = this.word(list) + index * TENSOR.size;
        if (this.word(at + TENSOR.dtype) === 0) continue;
        tensors[this.text(this.word(at + TENSOR.name))] = this.tensor(at);
      }
      return tensors;
    } finally {
      this.c.recurra_tensors_free(list);
    }
  }

  /**
   * One half of a recurra_ports.
   * @param {number} list @returns {Port[]}
   */
  ports(list) {
    return Array.from({ length: this.word(list + 4) }, (_, index) => {
      const at = this.word(list) + index * PORT.size;
      const axis = (/** @type {unknown} */ _, /** @type {number} */ axis) => {
        const size = Number(this.view.getBigInt64(this.word(at + PORT.shape) + 8 * axis, true));
        const name = this.word(this.word(at + PORT.axisNames) + 4 * axis);
        return size >= 0 ? size : this.text(name) || null;
      };
      const length = this.word(at + PORT.rank);
      return {
        name: this.text(this.word(at + PORT.name)),
        dtype: DTYPES.find((t) => t.code === this.word(at + PORT.dtype))?.name ?? null,
        shape: length < 0 ? null : Array.from({ length }, axis),
      };
    });
  }
}

/** A session or a stream of the C API. */
class Handle {
  #address;
  #free;

  /**
   * @param {Bridge} bridge @param {number} address
   * @param {(address: number, to: number) => number} getPorts
   * @param {(address: number) => void} free
   */
  constructor(bridge, address, getPorts, free) {
    this.bridge = bridge;
    this.#address = address;
    this.#free = free.bind(null, address);
    bridge.orphans.register(this, this.#free, this);
    const ports = bridge.call(() => getPorts(address, bridge.result));
    this.inputs = bridge.ports(ports);
    this.outputs = bridge.ports(ports + 8);
  }

  get address() {
    if (this.#address === 0) throw new RecurraError("This was freed. Make another.");
    return this.#address;
  }

  free() {
    this.bridge.orphans.unregister(this);
    if (this.#address !== 0) this.#free();
    this.#address = 0;
  }
}

/** The engine, with a memory of its own that its sessions share. It runs on the calling thread. */
export class Recurra {
  #bridge;

  /**
   * Fetches and compiles recurra.wasm, which by default lies beside this file.
   * @param {string | URL} [location]
   */
  static async load(location = new URL("recurra.wasm", import.meta.url)) {
    const url = new URL(location, globalThis.location?.href ?? import.meta.url);
    if (url.protocol === "file:") {
      const files = "node:fs/promises"; // in a variable, which bundlers leave alone
      return new Recurra(await WebAssembly.compile(await (await import(files)).readFile(url)));
    }
    const response = await fetch(url);
    if (!response.ok) {
      throw new RecurraError(`Fetching ${url} gave ${response.status}. Serve recurra.wasm there.`);
    }
    return new Recurra(await WebAssembly.compile(await response.arrayBuffer()));
  }

  /**
   * For a worklet, which cannot fetch.
   * @param {WebAssembly.Module | BufferSource} wasm recurra.wasm, compiled or not.
   */
  constructor(wasm) {
    const module = wasm instanceof WebAssembly.Module ? wasm : new WebAssembly.Module(wasm);
    this.#bridge = new Bridge(module);
  }

  /**
   * Loads a model from the bytes of an ONNX file that has no external data.
   * @param {ArrayBuffer | ArrayBufferView} model @param {SessionOptions} [options]
   */
  session(model, options = {}) {
    const bridge = this.#bridge;
    const { c } = bridge;
    if (!(model instanceof ArrayBuffer) && !ArrayBuffer.isView(model)) {
      throw new RecurraError("The model is not bytes. Read or fetch the file, and give those.");
    }
    refuseUnknown(options, ["precision", ...Object.keys({ ...WHOLE_LIMITS, ...TIME_LIMITS })]);
    const precision = PRECISIONS.indexOf(options.precision ?? "fp32");
    if (precision < 0) {
      throw new RecurraError(`precision is "${options.precision}". Give ${PRECISIONS.join(", ")}.`);
    }
    const address = bridge.call(() => {
      const at = bridge.borrow(OPTIONS.size);
      c.recurra_options_init(at, OPTIONS.size);
      bridge.setWord(at + OPTIONS.precision, precision);
      for (const [name, offset] of Object.entries({ ...WHOLE_LIMITS, ...TIME_LIMITS })) {
        const value = /** @type {Record<string, any>} */ (options)[name];
        if (value === undefined) continue;
        if (!(name in WHOLE_LIMITS ? Number.isSafeInteger(value) : Number.isFinite(value))) {
          throw new RecurraError(`${name} is ${value}. Give a number, whole but for seconds.`);
        }
        if (name in WHOLE_LIMITS) bridge.view.setBigInt64(at + offset, BigInt(value), true);
        else bridge.view.setFloat64(at + offset, value, true);
      }
      const bytes = bridge.putBytes(ArrayBuffer.isView(model) ? model : new Uint8Array(model));
      return c.recurra_session_from_bytes(bytes, model.byteLength, at, bridge.result);
    });
    return new Session(new Handle(bridge, address, c.recurra_session_ports, c.recurra_session_free));
  }
}

/** A loaded model, made by `Recurra.session`. */
export class Session {
  /** @type {Handle} */
  #handle;

  /** @param {any} handle Private. */
  constructor(handle) {
    this.#handle = handle;
    /** @readonly @type {Port[]} */
    this.inputs = this.#handle.inputs;
    /** @readonly @type {Port[]} */
    this.outputs = this.#handle.outputs;
    const { bridge, address } = this.#handle;
    const guesses = bridge.call(() => bridge.c.recurra_session_guesses(address, bridge.result));
    if (guesses !== 0) console.warn(bridge.text(guesses));
  }

  /**
   * One of the file's own entries, such as a sample rate.
   * @param {string} key
   */
  metadata(key) {
    const { bridge, address } = this.#handle;
    const value = bridge.call(() =>
      bridge.c.recurra_session_metadata(address, bridge.putText(key), bridge.result),
    );
    return value === 0 ? null : bridge.text(value);
  }

  /**
   * Gives every output, but for an optional one that is absent.
   * @param {Feeds} feeds @returns {Record<string, Tensor>}
   */
  run(feeds) {
    const { bridge, address, inputs } = this.#handle;
    const outputs = bridge.call(() => {
      const tensors = bridge.putFeeds(feeds, inputs);
      return bridge.c.recurra_session_run(address, tensors, inputs.length, bridge.result);
    });
    return bridge.takeTensors(outputs);
  }

  /**
   * A live stream over this model's weights.
   * @param {StreamOptions} options
   */
  stream(options) {
    const { bridge, address } = this.#handle;
    const { c } = bridge;
    refuseUnknown(options ?? {}, ["state", "timeAxes", "delay"]);
    const state = Object.entries(options?.state ?? {});
    const axes = Object.entries(options?.timeAxes ?? {});
    if (axes.some(([, axis]) => axis !== (axis | 0))) {
      throw new RecurraError("An axis of timeAxes is not a whole number. Give the axis's place.");
    }
    const stream = bridge.call(() => {
      const fields = [
        bridge.putWords(state.flat().map((name) => bridge.putText(name))),
        state.length,
        bridge.putWords(axes.flatMap(([name, axis]) => [bridge.putText(name), axis])),
        axes.length,
        options?.delay ? 1 : 0,
      ];
      const at = bridge.putWords([4 * (1 + fields.length), ...fields]);
      return c.recurra_stream_create(address, at, bridge.result);
    });
    return new Stream(new Handle(bridge, stream, c.recurra_stream_ports, c.recurra_stream_free));
  }

  /** Frees the model now, rather than when it is collected. Its streams go on working. */
  free() {
    this.#handle.free();
  }
}

/** A model fed piece by piece, made by `Session.stream`. */
export class Stream {
  /** @type {Handle} */
  #handle;

  /** @param {any} handle Private. */
  constructor(handle) {
    this.#handle = handle;
    /**
     * Those that are not state.
     * @readonly @type {Port[]}
     */
    this.inputs = this.#handle.inputs;
    /** @readonly @type {Port[]} */
    this.outputs = this.#handle.outputs;
  }

  /**
   * Takes one chunk. If it throws, the state is as it was.
   * @param {Feeds} feeds
   * @param {Record<string, Tensor>} [into] An earlier result, whose arrays are used again.
   */
  step(feeds, into = {}) {
    const { bridge, address, inputs } = this.#handle;
    return this.#collect(into, (outputs, count) => {
      const tensors = bridge.putFeeds(feeds, inputs);
      return bridge.c.recurra_stream_step(address, tensors, inputs.length, outputs, count);
    });
  }

  /** With `delay`: ends the sequence, gives the frames that were waiting, and resets the stream. */
  flush() {
    const { bridge, address } = this.#handle;
    return this.#collect({}, (outputs, count) =>
      bridge.c.recurra_stream_flush(address, outputs, count),
    );
  }

  /**
   * Starts these rows of the batch afresh, or all of them.
   * @param {number[]} [rows]
   */
  reset(rows) {
    const { bridge, address } = this.#handle;
    bridge.call(() => {
      if (rows === undefined) return bridge.c.recurra_stream_reset(address);
      const at = bridge.putBytes(BigInt64Array.from(rows, BigInt));
      return bridge.c.recurra_stream_reset_rows(address, at, rows.length);
    });
  }

  /**
   * A copy of the state; empty before the first step.
   * @returns {Record<string, Tensor>}
   */
  getState() {
    const { bridge, address } = this.#handle;
    const state = bridge.call(() => bridge.c.recurra_stream_get_state(address, bridge.result));
    return bridge.takeTensors(state);
  }

  /**
   * Goes on from what `getState` gave, in any stream of the same model.
   * @param {Feeds} state
   */
  setState(state) {
    const { bridge, address } = this.#handle;
    const names = Object.keys(state);
    bridge.call(() => {
      const tensors = bridge.putTensors(state, names, true);
      return bridge.c.recurra_stream_set_state(address, tensors, names.length);
    });
  }

  /** Frees the stream now, rather than when it is collected. */
  free() {
    this.#handle.free();
  }

  /**
   * @param {Record<string, Tensor>} into
   * @param {(outputs: number, count: number) => number} fill
   */
  #collect(into, fill) {
    const { bridge, outputs } = this.#handle;
    bridge.call(() => {
      const first = bridge.borrow(outputs.length * TENSOR.size);
      const status = fill(first, outputs.length);
      if (status !== 0) return status;
      outputs.forEach(({ name }, index) => {
        into[name] = bridge.tensor(first + index * TENSOR.size, into[name]);
      });
      return 0;
    });
    return into;
  }
}
