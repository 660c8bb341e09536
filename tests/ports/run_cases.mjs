// Runs the cases that cases.py wrote, in WebAssembly. Takes the package's folder, then the count of
// the cases, and that of rounds.

import { readFileSync, writeFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [folder, count, rounds] = process.argv.slice(2);
const { Recurra, RecurraError } = await import(pathToFileURL(`${folder}/recurra.js`));
const recurra = await Recurra.load();

// By ONNX's numbers.
const DTYPES = [
  ...[[], ["float32", Float32Array], ["uint8", Uint8Array], ["int8", Int8Array]],
  ...[["uint16", Uint16Array], ["int16", Int16Array], ["int32", Int32Array]],
  ...[["int64", BigInt64Array], [], ["bool", Uint8Array], ["float16", Uint16Array]],
  ...[["float64", Float64Array], ["uint32", Uint32Array], ["uint64", BigUint64Array]],
];

function encode({ data, shape, dtype }) {
  const head = [DTYPES.findIndex(([name]) => name === dtype), shape.length, ...shape];
  return [Buffer.from(BigInt64Array.from(head, BigInt).buffer), Buffer.from(data.buffer)];
}

function runCase(number) {
  const lines = readFileSync(`${number}/case.txt`, "utf8").split("\n").map((l) => l.split(" "));
  const entries = (word) => lines.filter((line) => line[0] === word).map((line) => line.slice(1));
  const state = Object.fromEntries(entries("state"));
  const timeAxes = Object.fromEntries(entries("time").map(([name, axis]) => [name, Number(axis)]));
  const session = recurra.session(readFileSync(entries("model")[0][0]));
  const isStream = entries("state").length + entries("time").length > 0;
  const stream = isStream ? session.stream({ state, timeAxes }) : null;

  const { buffer } = new Uint8Array(readFileSync(`${number}/feeds.bin`));
  let at = 0;
  const readInput = (words, index) => {
    const [code, , ...shape] = words.map(Number);
    const [dtype, Elements] = DTYPES[code];
    const bytes = shape.reduce((a, b) => a * b, Elements.BYTES_PER_ELEMENT);
    const data = new Elements(buffer.slice(at, (at += bytes)));
    return [(stream ?? session).inputs[index].name, { data, shape, dtype }];
  };
  const steps = Array.from({ length: Number(entries("steps")[0][0]) }, () =>
    Object.fromEntries(entries("input").map(readInput)),
  );

  let best = Infinity;
  for (let round = 0; round < rounds; round++) {
    stream?.reset();
    const reused = round === 0 ? undefined : {};
    const start = performance.now();
    const results = steps.map((feeds) => stream?.step(feeds, reused) ?? session.run(feeds));
    best = Math.min(best, (performance.now() - start) / 1000);
    if (round > 0) continue;
    const names = (stream ?? session).outputs.map((port) => port.name);
    const parts = results.flatMap((result) => names.flatMap((name) => encode(result[name])));
    writeFileSync(`${number}/outputs.bin`, Buffer.concat(parts));
  }
  writeFileSync(`${number}/seconds.txt`, String(best));
  stream?.free();
  session.free();
}

for (let number = 0; number < count; number++) {
  try {
    runCase(number);
  } catch (error) {
    if (!(error instanceof RecurraError)) throw new Error(`In case ${number}`, { cause: error });
    writeFileSync(`${number}/error.txt`, error.message);
  }
}
