// The JavaScript module, which RECURRA_PACKAGE holds. test_module.py writes the models.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { pathToFileURL } from "node:url";

const folder = process.env.RECURRA_PACKAGE;
const { Recurra } = await import(pathToFileURL(`${folder}/recurra.js`));
const recurra = new Recurra(readFileSync(`${folder}/recurra.wasm`));
const open = (name, options) => recurra.session(readFileSync(`${name}.onnx`), options);
const STATE = { state: { "Σ out": "Σ" } };
const rows = (...values) => ({ data: Float32Array.from(values), shape: [values.length / 2, 2] });
const step = (stream, ...values) => [...stream.step({ x: rows(...values), gain: 2 }).y.data];
const refuses = (call, message) => assert.throws(call, { name: "RecurraError", message });

test("a session says what the model declares", () => {
  const session = open("sum");
  assert.deepEqual(session.inputs, [
    { name: "x", dtype: "float32", shape: ["B", 2] },
    { name: "Σ", dtype: "float32", shape: ["B", 2] },
    { name: "gain", dtype: "int64", shape: [] },
  ]);
  assert.deepEqual([session.metadata("rate"), session.metadata("other")], ["16 kHz ±0%", null]);
});

test("state is carried, saved, restored and reset, by a stream that outlives its session", () => {
  const session = open("sum");
  const [first, second] = [session.stream(STATE), session.stream(STATE)];
  session.free();
  assert.deepEqual(first.getState(), {});
  assert.deepEqual(step(first, 1, 2, 3, 4), [2, 4, 6, 8]);
  second.setState(first.getState());
  second.reset([1]);
  assert.deepEqual(step(second, 1, 1, 1, 1), [4, 6, 2, 2]);
  first.reset();
  assert.deepEqual(step(first, 1, 1), [2, 2]);
});

test("results are copies, which last when the memory grows, and may be used again", () => {
  const stream = open("sum").stream(STATE);
  const result = stream.step({ x: rows(1, 2), gain: 1 });
  const large = { data: new Float32Array(1 << 23).fill(1), shape: [1 << 22, 2] };
  assert.equal(open("sum").run({ x: large, Σ: large, gain: 3 }).y.data.at(-1), 6);
  const { data } = result.y;
  assert.deepEqual([...data], [1, 2]);
  assert.equal(stream.step({ x: rows(1, 2), gain: 1 }, result).y.data, data);
  assert.deepEqual([...data], [2, 4]);
});

test("a delayed stream gives its last frames when it is flushed", () => {
  const stream = open("centred").stream({ timeAxes: { x: 2 }, delay: true });
  const x = { data: Float32Array.of(1, 5, 2, 1), shape: [1, 1, 4] };
  assert.deepEqual([[...stream.step({ x }).y.data], [...stream.flush().y.data]], [[5, 5, 5], [2]]);
});

test("an optional tensor may be absent", () => {
  const session = open("maybe");
  assert.deepEqual([...session.run({ x: rows(1, 2) }).y.data], [1, 2]);
  const has = { data: Uint8Array.of(0), shape: [], dtype: "bool" };
  assert.deepEqual(session.run({ x: null }), { has });
});

test("each misuse is an error with its mend, and changes nothing", () => {
  const stream = open("sum").stream(STATE);
  step(stream, 1, 1);
  const feed = (x) => () => stream.step({ x, gain: 1 });
  refuses(() => recurra.session("sum.onnx"), /not bytes/);
  refuses(() => recurra.session(new TextEncoder().encode("<html>")), /not an ONNX model/);
  refuses(() => open("sum", { threads: 2 }), /no option "threads"/);
  refuses(() => open("sum", { precision: "fp8" }), /fp32, bf16, int8/);
  refuses(() => open("sum", { maxLoopTrips: 0.5 }), /maxLoopTrips is 0.5/);
  refuses(() => open("sum").stream({ time_axes: {} }), /no option "time_axes"/);
  refuses(() => open("sum").stream({ state: { y: "ü" } }), /"ü"/);
  refuses(() => stream.step({ x: rows(1, 1) }), /each of \["x","gain"\]/);
  refuses(feed([1, 1]), /"x" is not a tensor/);
  refuses(feed({ ...rows(1, 1), dtype: "int32" }), /"x" is not a tensor/);
  refuses(feed({ ...rows(1, 1), shape: [2, 2] }), /has 8 bytes, but float32 of shape \[2, 2\]/);
  refuses(feed({ ...rows(1, 1), shape: Array(99).fill(1) }), /rank 99/);
  refuses(() => stream.step({ x: rows(1, 1), gain: 0.5 }), /cannot hold/);
  assert.deepEqual(step(stream, 1, 1), [4, 4]);
  stream.free();
  stream.free();
  refuses(() => stream.reset(), /was freed/);
});

test("a tensor that 32 bits cannot address is refused", () => {
  const size = (count) => ({ size: { data: BigInt64Array.of(count), shape: [1] } });
  const session = open("filled", { maxTensorBytes: 2 ** 40, maxMemoryBytes: 2 ** 40 });
  for (const count of [2n ** 29n, 2n ** 30n, 2n ** 30n + 4n]) {
    refuses(() => session.run(size(count)), /memory/);
  }
  assert.deepEqual([...session.run(size(2n)).y.data], [0, 0]);
  refuses(() => open("filled", { maxTensorBytes: 100 }).run(size(26n)), /max_tensor_bytes/);
});
