"""`recurra demo`: a character model of Python's own documentation."""

from __future__ import annotations

import importlib.util
import math
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import recurra
from recurra._bench.engines import import_quietly
from recurra._cli import model_options as common
from recurra._cli.results import require_writable
from recurra._core import Error

if TYPE_CHECKING:
    from onnx import ModelProto

_EMBEDDING, _HIDDEN = 32, 192
_BATCH, _WINDOW = 16, 48
_PEAK_RATE = 1e-2
_STATE = {"h_next": "h", "c_next": "c"}
_PROMPT = "The class "
_TEMPERATURE = 0.5


def _read_text() -> str:
    try:
        from pydoc_data.topics import topics
    except ImportError:
        raise Error("this Python lacks pydoc_data. Install its whole standard library.") from None
    # Topics repeat each other's paragraphs, and pad their tables and headings with runs.
    paragraphs = dict.fromkeys(part for text in topics.values() for part in text.split("\n\n"))
    text = "\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
    return re.sub(r"([-=*~+])\1{3,}", "", text)


def _build_model(characters: int, rng: np.random.Generator) -> ModelProto:
    """Embedding, LSTM and linear head, with the state as inputs and outputs."""
    from onnx import TensorProto, helper, numpy_helper

    shapes = {
        "W": (1, 4 * _HIDDEN, _EMBEDDING),
        "R": (1, 4 * _HIDDEN, _HIDDEN),
        "B": (1, 8 * _HIDDEN),
        "head_weight": (_HIDDEN, characters),
        "head_bias": (characters,),
    }
    weights = {name: rng.uniform(-1, 1, shape) / _HIDDEN**0.5 for name, shape in shapes.items()}
    weights["embedding"] = rng.normal(size=(characters, _EMBEDDING))
    tensors = [numpy_helper.from_array(w.astype(np.float32), name) for name, w in weights.items()]
    cell_inputs = ["x", "W", "R", "B", "", *_STATE.values()]
    nodes = [
        helper.make_node("Gather", ["embedding", "text"], ["x"]),
        helper.make_node("LSTM", cell_inputs, ["y", *_STATE], hidden_size=_HIDDEN),
        helper.make_node("Squeeze", ["y", "direction_axis"], ["features"]),
        helper.make_node("MatMul", ["features", "head_weight"], ["product"]),
        helper.make_node("Add", ["product", "head_bias"], ["logits"]),
    ]
    declare = helper.make_tensor_value_info
    inputs = [declare("text", TensorProto.INT64, ["time", "batch"])]
    outputs = [declare("logits", TensorProto.FLOAT, ["time", "batch", characters])]
    for after, before in _STATE.items():
        inputs.append(declare(before, TensorProto.FLOAT, [1, "batch", _HIDDEN]))
        outputs.append(declare(after, TensorProto.FLOAT, [1, "batch", _HIDDEN]))
    tensors.append(numpy_helper.from_array(np.array([1]), "direction_axis"))
    graph = helper.make_graph(nodes, "characters", inputs, outputs, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _train(trainer: recurra.Trainer, codes: NDArray[np.int64], steps: int) -> None:
    """Each row of the batch reads on through the text, and the state goes with it."""
    from recurra._training.progress_bar import progress_bar

    offsets = np.arange(_WINDOW + 1)[:, None] + np.arange(_BATCH) * (len(codes) // _BATCH)
    with progress_bar() as bar:
        task = bar.add_task("training", total=steps, loss=math.nan)
        recent = math.nan
        try:
            for step in range(steps):
                trainer.lr = _PEAK_RATE * min(1, 2 * (1 - step / steps))
                window = codes.take(offsets + step * _WINDOW, mode="wrap")
                loss = trainer.step({"text": window[:-1]}, window[1:])
                recent = loss if step == 0 else 0.95 * recent + 0.05 * loss
                bar.update(task, advance=1, loss=recent)
        except KeyboardInterrupt:
            bar.console.print("Interrupted. Going on with the model as it is.")


def _first_feeds(codes: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
    zeros = np.zeros((1, 1, _HIDDEN), np.float32)
    return {"text": codes[:, None]} | dict.fromkeys(_STATE.values(), zeros)


def _sample(session: recurra.Session, alphabet: list[str], rng: np.random.Generator) -> str:
    text = _PROMPT
    feeds = _first_feeds(np.searchsorted(alphabet, list(text)))
    while len(text) < 400:
        logits, feeds["h"], feeds["c"] = session.run(None, feeds)
        # The largest of the scores plus Gumbel noise is a draw from their softmax.
        code = np.argmax(logits[-1, 0] / _TEMPERATURE + rng.gumbel(size=len(alphabet)))
        text += alphabet[code]
        feeds["text"] = np.array([[code]])
    return text


def _compare(path: Path, session: recurra.Session, codes: NDArray[np.int64]) -> None:
    if importlib.util.find_spec("onnxruntime") is None:
        return
    onnxruntime = import_quietly("onnxruntime")
    feeds = _first_feeds(codes[:_WINDOW])
    (theirs,) = onnxruntime.InferenceSession(path).run(["logits"], feeds)
    gap = np.abs(session.run(["logits"], feeds)[0] - theirs).max() / np.abs(theirs).max()
    if not gap < 1e-4:
        raise Error(f"ONNX Runtime's outputs differ by {gap:.1e} of the largest. Please report it.")
    typer.echo(f"ONNX Runtime gives the same outputs, within {gap:.1e} of the largest.")


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The model to save.")] = Path(
        "recurra-demo.onnx"
    ),
    steps: Annotated[int, typer.Option(min=1, help="How long to train.")] = 1500,
    threads: common.Threads = None,
) -> None:
    """Train a character LSTM on Python's documentation, print a sample, and save it as ONNX."""
    require_writable(output)
    text = _read_text()
    alphabet = sorted(set(text))
    codes = np.searchsorted(alphabet, list(text))
    rng = np.random.default_rng(0)
    model = _build_model(len(alphabet), rng)
    model.metadata_props.add(key="alphabet", value="".join(alphabet))
    trainer = recurra.Trainer(model, "cross_entropy", clip_norm=1, threads=threads, state=_STATE)

    typer.echo(f"Training an LSTM of {_HIDDEN} units on {len(text):,} characters of Python's docs.")
    start = time.perf_counter()
    _train(trainer, codes, steps)
    seconds = time.perf_counter() - start
    rate = trainer.steps * _BATCH * _WINDOW / seconds
    typer.echo(f"{trainer.steps} steps in {seconds:.1f} s, {rate:,.0f} characters a second.")

    trainer.save(output)
    session = recurra.Session(output, threads=threads)
    typer.echo(f"\n{_sample(session, alphabet, rng)}\n")
    typer.echo(f"Saved {output}")
    _compare(output, session, codes)
