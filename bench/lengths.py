"""The cost of a sequence length that the engine has not planned for yet."""

import functools
import statistics
from collections.abc import Iterator

import numpy as np
import torch

from bench.stacks import export
from bench.suite import Section, Settings, WrongAnswerError
from recurra import Session
from recurra._bench.compare import TOLERANCES
from recurra._bench.engines import Feeds, difference, load_onnxruntime, load_recurra
from recurra._bench.timing import format_seconds, time_call

_LENGTHS = 16
_ROUNDS = 5


class Tagger(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(1000, 48)
        self.lstm = torch.nn.LSTM(48, 64, 2, batch_first=True, bidirectional=True)
        self.head = torch.nn.Linear(128, 17)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return torch.softmax(self.head(self.lstm(self.embedding(tokens))[0]), -1)


def _of_many_lengths(path: str, feeds: Feeds) -> list[Feeds]:
    """Stretches the first input's longest open axis, and those of its size; longest first."""
    open_axes = {
        info.name: [axis for axis, dim in enumerate(info.shape) if not isinstance(dim, int)]
        for info in Session(path).get_inputs()
    }
    first, axes = next(iter(open_axes.items()))
    length = max((feeds[first].shape[axis] for axis in axes), default=0)
    if length < 2 * _LENGTHS:
        return []

    def stretched(new_length: int) -> Feeds:
        result = dict(feeds)
        for name, feed in feeds.items():
            for axis in open_axes[name]:
                if feed.shape[axis] == length:
                    result[name] = result[name].take(range(new_length), axis, mode="wrap")
        return result

    # Even steps, since a model that pools by two may need an even length.
    return [stretched(length + 2 * step) for step in range(_LENGTHS // 2, -_LENGTHS // 2 - 1, -1)]


def _measure(label: str, path: str, variants: list[Feeds], threads: int) -> dict[str, str] | None:
    peer = load_onnxruntime(path, threads)
    try:
        answers = [peer(feeds) for feeds in variants]
    except Exception:  # The axis is open in name only.
        return None
    run = load_recurra(path, threads)
    for feeds, answer in zip(variants, answers, strict=True):
        if (error := difference(run(feeds), answer)) > TOLERANCES["fp32"]:
            raise WrongAnswerError(f"{label} differs by {error:.2g} at another length.")

    times = np.empty((_ROUNDS, len(variants) - 1, 2))
    for round_times in times:
        run = load_recurra(path, threads)
        run(variants[0])  # Packs the weights and sizes the arena.
        for pair, feeds in zip(round_times, variants[1:], strict=True):
            pair[:] = [time_call(functools.partial(run, feeds)) for _ in pair]
    new, repeated = map(statistics.fmean, np.median(times, axis=0).T)
    return {
        "Model": label,
        "Repeated length": format_seconds(repeated),
        "New length": format_seconds(new),
        "Extra": f"{new / repeated - 1:+.1%}",
    }


def lengths(settings: Settings) -> Iterator[Section]:
    """a new sequence length on every call, against a repeated one"""
    method = f"Mean over {_LENGTHS} lengths of the first call with each, and of the second."
    section = Section("New sequence lengths", method)
    cases = settings.models()
    if settings.selects(label := "BiLSTM tagger, 60 tokens"):
        torch.manual_seed(0)
        file = settings.scratch / "tagger.onnx"
        feeds = export(Tagger(), [torch.randint(1000, (1, 60))], file, {1: "tokens"})
        cases.insert(0, (label, str(file), feeds))
    for label, path, feeds in cases:
        variants = _of_many_lengths(path, feeds)
        if variants and (row := _measure(label, path, variants, settings.threads)):
            section.rows.append(row)
    yield section
