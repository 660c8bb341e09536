// The page: it hands a file or the microphone to the worklet, and draws what comes back.

import { RATE, slide } from "./effects.js";

const LIVE_SECONDS = 10;
const THRESHOLD = 0.5;
const TITLES = { detector: "Probability of speech", denoiser: "Denoised" };
const element = (id) => document.getElementById(id);

/** Ends the job under way, whose late results are then dropped. */
let job = new AbortController();

function say(text, isError = false) {
  element("status").textContent = text;
  element("status").classList.toggle("error", isError);
}

async function begin(work) {
  job.abort();
  const own = (job = new AbortController());
  const fail = (error) => {
    if (!own.signal.aborted) say(error.message, true);
    own.abort();
  };
  for (const id of ["play-input", "play-result", "save"]) element(id).hidden = true;
  for (const id of ["input", "result"]) element(id).width = 0;
  for (const player of document.querySelectorAll("audio")) player.pause();
  await work(own.signal, fail).catch(fail);
}

/** Starts the model in a worklet. `listen` gets the worklet's later messages. */
async function startModel(context, isLive, listen) {
  const [file] = element("model").files;
  if (!file) throw new Error("Choose a model first.");
  const response = await fetch("recurra/recurra.wasm");
  if (!response.ok) throw new Error("recurra/recurra.wasm is missing. Serve this with ./dev web.");
  const processorOptions = {
    wasm: await response.arrayBuffer(),
    model: await file.arrayBuffer(),
    isLive,
  };
  await context.audioWorklet.addModule("worklet.js");
  const node = new AudioWorkletNode(context, "model", {
    processorOptions,
    channelCount: 1,
    channelCountMode: "explicit",
  });
  const first = await new Promise((resolve) => (node.port.onmessage = ({ data }) => resolve(data)));
  if (first.error) throw new Error(`${file.name}: ${first.error}`);
  node.port.onmessage = ({ data }) => listen(data);
  element("title").textContent = TITLES[first.kind];
  return { node, ...first };
}

/** The file's channels, averaged, at the models' rate. */
async function decode(file) {
  const sound = await new OfflineAudioContext(1, 1, RATE)
    .decodeAudioData(await file.arrayBuffer())
    .catch(() => Promise.reject(new Error(`${file.name} is not sound. Choose a WAV file.`)));
  const samples = new Float32Array(sound.length);
  for (let channel = 0; channel < sound.numberOfChannels; channel++) {
    sound.getChannelData(channel).forEach((x, i) => (samples[i] += x / sound.numberOfChannels));
  }
  return samples;
}

async function processFile(signal, fail) {
  const [file] = element("wav").files;
  if (!file) return say("Now choose a WAV file or the microphone.");
  say(`Working on ${file.name}…`);
  const input = await decode(file);
  // It runs as fast as it can, and a little past the end, for the delay.
  const context = new OfflineAudioContext(1, input.length + RATE / 10, RATE);
  const { node, kind, delay } = await startModel(context, false, ({ error }) => fail(Error(error)));
  const buffer = context.createBuffer(1, input.length, RATE);
  buffer.copyToChannel(input, 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  source.connect(node).connect(context.destination);
  source.start();
  const started = performance.now();
  const rendered = await context.startRendering();
  const spent = `${((performance.now() - started) / 1000).toFixed(2)} s`;
  if (signal.aborted) return;

  const result = rendered.getChannelData(0).subarray(delay, delay + input.length);
  const seconds = `${(input.length / RATE).toFixed(1)} s`;
  drawBoth(input, result, kind, 0);
  offer("play-input", "src", input);
  if (kind === "detector") return say(`${describeSpeech(result)} Heard ${seconds} in ${spent}.`);
  offer("play-result", "src", result);
  offer("save", "href", result);
  say(`Denoised ${seconds} in ${spent}.`);
}

async function processMicrophone(signal, fail) {
  const context = new AudioContext({ sampleRate: RATE });
  element("microphone").textContent = "Stop";
  signal.addEventListener("abort", () => {
    context.close();
    element("microphone").textContent = "Use the microphone";
  });
  const [input, result] = [0, 1].map(() => new Float32Array(LIVE_SECONDS * RATE));
  const { node, kind } = await startModel(context, true, (message) => {
    if (message.error) return fail(Error(message.error));
    slide(input, message.input);
    slide(result, message.result);
  });
  const audio = { noiseSuppression: false, echoCancellation: false, autoGainControl: false };
  const microphone = await navigator.mediaDevices
    .getUserMedia({ audio })
    .catch((error) => Promise.reject(new Error(`No microphone: ${error.message}.`)));
  const release = () => microphone.getTracks().forEach((track) => track.stop());
  if (signal.aborted) return release();
  signal.addEventListener("abort", release);
  // Silent, or the speakers would feed back.
  const mute = new GainNode(context, { gain: 0 });
  context.createMediaStreamSource(microphone).connect(node).connect(mute);
  mute.connect(context.destination);
  while (!signal.aborted) {
    drawBoth(input, result, kind, -LIVE_SECONDS);
    const verdict = result.at(-1) >= THRESHOLD ? ": speech" : ": no speech";
    say(`Listening${kind === "detector" ? verdict : ""}.`);
    await new Promise(requestAnimationFrame);
  }
}

function describeSpeech(probabilities) {
  const [MOST_LISTED, LEAST_PAUSE] = [8, RATE / 4];
  const stretches = [];
  probabilities.forEach((probability, i) => {
    if (probability < THRESHOLD) return;
    if (!(i - stretches.at(-1)?.end < LEAST_PAUSE)) stretches.push({ start: i });
    stretches.at(-1).end = i + 1;
  });
  if (stretches.length === 0) return "No speech.";
  const time = (sample) => (sample / RATE).toFixed(2);
  const listed = stretches.slice(0, MOST_LISTED).map((s) => `${time(s.start)} to ${time(s.end)}`);
  const more = stretches.length - listed.length;
  return `Speech: ${listed.join(", ")} s${more > 0 ? `, and ${more} more` : ""}.`;
}

function drawBoth(input, result, kind, firstSecond) {
  const peak = 1.1 * input.reduce((most, x) => Math.max(most, Math.abs(x)), 0.05);
  draw(element("input"), input, -peak, peak, "#888", firstSecond);
  const [low, high] = kind === "detector" ? [0, 1.05] : [-peak, peak];
  draw(element("result"), result, low, high, "#2a9d6f", firstSecond);
}

/** Fills each column of pixels from zero to its samples' extremes, above an axis of seconds. */
function draw(canvas, samples, low, high, colour, firstSecond) {
  const [width, height] = [canvas.clientWidth, canvas.clientHeight - 18];
  canvas.width = width * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const y = (value) => (height * (high - value)) / (high - low);
  pen.fillStyle = colour;
  for (let x = 0; x < width; x++) {
    let [least, most] = [0, 0];
    const end = ((x + 1) * samples.length) / width;
    for (let i = Math.floor((x * samples.length) / width); i < end; i++) {
      least = Math.min(least, samples[i]);
      most = Math.max(most, samples[i]);
    }
    pen.fillRect(x, y(most), 1, Math.max(y(least) - y(most), 1));
  }
  const seconds = samples.length / RATE;
  pen.fillStyle = getComputedStyle(canvas).color;
  pen.font = "12px system-ui";
  for (let second = 0; second < seconds; second += Math.ceil((60 * seconds) / width)) {
    const x = (second * width) / seconds;
    pen.fillRect(x, height, 1, 6);
    pen.fillText(`${firstSecond + second} s`, x + 3, height + 14);
  }
}

/** Points a player or a link at the samples, as a 16-bit WAV file. */
function offer(id, attribute, samples) {
  const clipped = (x) => Math.max(-32768, Math.min(32767, x));
  const pcm = Int16Array.from(samples, (x) => clipped(Math.round(x * 32768)));
  const format = [Uint16Array.of(1, 1), Uint32Array.of(RATE, 2 * RATE), Uint16Array.of(2, 16)];
  const size = (bytes) => Uint32Array.of(bytes);
  const head = ["RIFF", size(36 + pcm.byteLength), "WAVEfmt ", size(16), ...format];
  const file = new Blob([...head, "data", size(pcm.byteLength), pcm], { type: "audio/wav" });
  URL.revokeObjectURL(element(id)[attribute]);
  element(id)[attribute] = URL.createObjectURL(file);
  element(id).hidden = false;
}

element("model").onchange = element("wav").onchange = () => begin(processFile);
element("microphone").onclick = () => {
  if (element("microphone").textContent !== "Stop") return begin(processMicrophone);
  job.abort();
  say("Stopped.");
};
