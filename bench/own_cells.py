"""Cells that users write themselves, as a Scan, beside JAX's compiled scan and the other peers."""

import functools
from collections.abc import Iterator

import numpy as np
import onnx

import recurra
from bench.jax_peer import on_cores
from bench.step_peers import JaxCell, TorchCell
from bench.steps import CELLS, Cell
from bench.suite import Section, Settings, WrongAnswerError
from bench.training import LEARNING_RATE, STEP_METHOD, race_steps
from recurra._bench.compare import compare
from recurra._bench.engines import RECURRA, installed_peers
from recurra._bench.timing import Timing, format_seconds

_PEERS: dict[str, type[JaxCell | TorchCell]] = {"JAX": JaxCell, "PyTorch": TorchCell}


def _add_row(section: Section, cell: Cell, timings: dict[str, Timing]) -> None:
    medians = {name: timing.median for name, timing in timings.items()}
    row = {"Cell": str(cell)} | {name: format_seconds(time) for name, time in medians.items()}
    ours = medians.pop(RECURRA)
    section.speedups[str(cell)] = min(medians.values()) / ours
    section.rows.append(row | {"Speed-up": f"{section.speedups[str(cell)]:.2f}x"})


def own_cells(settings: Settings) -> Iterator[Section]:
    """inference and training of cells that ONNX has no op for"""
    running = Section("Own cells, inference", "Median time of a call.")
    training = Section("Own cells, training", STEP_METHOD)
    path, threads = str(settings.scratch / "cell.onnx"), settings.threads
    with on_cores(threads):
        for cell in filter(settings.selects, CELLS):
            onnx.save(cell.model(), path)
            feeds = {"xs": cell.draw()[1]}
            peers = {name: peer(cell) for name, peer in _PEERS.items()}
            others = {name: peer.infer for name, peer in peers.items()}
            result = compare(
                path,
                feeds,
                installed_peers(),
                threads=threads,
                seconds=settings.seconds,
                others=others,
            )
            if not others.keys() <= result.timings.keys():
                raise WrongAnswerError(f"The answers differ on {cell}: {result.left_out}")
            running.notes += [
                f"{cell}: no {name}, as {why}." for name, why in result.left_out.items()
            ]
            _add_row(running, cell, result.timings)

            shape = others["JAX"]()[0].shape
            target = np.random.default_rng(1).random(shape, np.float32)
            adam = recurra.optim.Adam(LEARNING_RATE)
            trainer = recurra.Trainer(
                path, "mse", adam, trainable=list(cell.weights), threads=threads
            )
            steps = {name: peer.trainer(target, LEARNING_RATE) for name, peer in peers.items()}
            steps = {RECURRA: functools.partial(trainer.step, feeds, target), **steps}
            _add_row(training, cell, race_steps(str(cell), steps, settings))
    yield running
    yield training
