"""Runs models in another build of the engine, through run_cases.c or run_cases.mjs.

Case N is the folder N. Its `case.txt` has a line for each of:

    model PATH                      in UTF-8, from the parent folder
    steps COUNT
    state OUTPUT INPUT              with any of these or of the next, the steps are a stream's
    time INPUT AXIS
    input DTYPE RANK SIZE...        in the model's order

`feeds.bin` has every step's inputs. The runner writes every step's outputs to `outputs.bin`, each
as its dtype, rank and sizes in int64, then its elements; or else a message to `error.txt`. It goes
through the steps for some rounds, and writes the best round's time to `seconds.txt`.
"""

import dataclasses
import json
import math
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
from onnx.helper import np_dtype_to_tensor_dtype, tensor_dtype_to_np_dtype

import recurra

# The published models that are streamed, in the folder that RECURRA_SHARED names.
PUBLISHED = ("silero_vad_v6", "silero_vad_v4", "dtln_1", "dtln_2", "gtcrn", "gtcrn_simple")


@dataclasses.dataclass
class Case:
    model: bytes
    steps: list[dict]
    state: dict = dataclasses.field(default_factory=dict)
    time_axes: dict = dataclasses.field(default_factory=dict)

    def native_outputs(self):
        session = recurra.Session(self.model, threads=1)
        if not self.state and not self.time_axes:
            return [y for feeds in self.steps for y in session.run(None, feeds)]
        stream = session.stream(state=self.state or None, time_axes=self.time_axes or None)
        return [y for feeds in self.steps for y in stream.step(feeds).values()]

    def write(self, folder):
        folder.mkdir()
        model = folder / "modèle-模型-🎧.onnx"
        model.write_bytes(self.model)
        lines = [f"model {folder.name}/{model.name}", f"steps {len(self.steps)}"]
        lines += [f"state {output} {input_}" for output, input_ in self.state.items()]
        lines += [f"time {input_} {axis}" for input_, axis in self.time_axes.items()]
        for x in self.steps[0].values():
            numbers = (np_dtype_to_tensor_dtype(x.dtype), x.ndim, *x.shape)
            lines.append(f"input {' '.join(map(str, numbers))}")
        (folder / "case.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
        feeds = (x.tobytes() for step in self.steps for x in step.values())
        (folder / "feeds.bin").write_bytes(b"".join(feeds))


def published_case(name, steps):
    """The model's own feed, in another order of its elements on each step."""
    folder = Path(os.environ["RECURRA_SHARED"]) / "models"
    state = json.loads((folder / "models.json").read_text())[name]["state"]
    model = (folder / f"{name}.onnx").read_bytes()
    inputs = [info.name for info in recurra.Session(model, threads=1).get_inputs()]
    with np.load(folder / f"{name}.inputs.npz") as file:
        feeds = {input_: file[input_] for input_ in inputs if input_ not in state.values()}
    shifted = [{n: np.roll(x, 2 * step) for n, x in feeds.items()} for step in range(steps)]
    return Case(model, shifted, state)


def run_cases(command, folder, count, rounds=1, **variables):
    """Runs the first `count` cases of the folder."""
    words = [*shlex.split(command), str(count), str(rounds)]
    subprocess.run(words, cwd=folder, env=os.environ | variables, check=True, timeout=1200)


def read_outputs(folder):
    error = folder / "error.txt"
    assert not error.exists(), error.read_text(encoding="utf-8")
    data, outputs, at = (folder / "outputs.bin").read_bytes(), [], 0
    while at < len(data):
        code, rank = map(int, np.frombuffer(data, np.int64, 2, at))
        shape = np.frombuffer(data, np.int64, rank, at + 16).tolist()
        at += 16 + 8 * rank
        elements = np.frombuffer(data, tensor_dtype_to_np_dtype(code), math.prod(shape), at)
        outputs.append(elements.reshape(shape))
        at += elements.nbytes
    return outputs
