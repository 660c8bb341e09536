"""Predicts the next character of English with a Mamba-style model, then streams it."""

import copy
import time
from pathlib import Path

import numpy as np
import torch
from side_by_side import Result, parse_arguments, read_lines, report
from torch import Tensor, nn
from torch.nn import functional

import recurra

WIDTH, INNER, ORDER, TAPS, LAYERS = 64, 128, 8, 4, 2
CHARACTERS = 128
RATE, BATCH, WINDOW, CLIP_NORM = 6e-3, 16, 48, 1.0
PROMPT = "I would like to "


class Block(nn.Module):
    """A causal convolution and a selective scan, under a gate (Gu and Dao, 2023)."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.widen = nn.Linear(WIDTH, 2 * INNER)
        self.conv = nn.Conv1d(INNER, INNER, TAPS, groups=INNER)
        self.select = nn.Linear(INNER, 2 * ORDER)
        self.pace = nn.Sequential(nn.Linear(INNER, 4, bias=False), nn.Linear(4, INNER))
        self.log_rates = nn.Parameter(torch.rand(INNER, ORDER) * 3 - 2)
        self.narrow = nn.Linear(INNER, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        u, gate = self.widen(self.norm(x)).split(INNER, -1)
        padded = functional.pad(u.transpose(1, 2), (TAPS - 1, 0))
        u = functional.silu(self.conv(padded)).transpose(1, 2)
        write, read = self.select(u).split(ORDER, -1)
        pace, rates = functional.softplus(self.pace(u)), -self.log_rates.exp()

        state, ys = x.new_zeros(x.shape[0], INNER, ORDER), []
        for dt, ut, b, c in zip(*(part.unbind(1) for part in (pace, u, write, read)), strict=True):
            state = (dt[:, :, None] * rates).exp() * state + (dt * ut)[:, :, None] * b[:, None]
            ys.append((state * c[:, None]).sum(-1))
        change: Tensor = self.narrow((torch.stack(ys, 1) + u) * functional.silu(gate))
        return x + change


class Speller(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(CHARACTERS, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, CHARACTERS))

    def forward(self, text: Tensor) -> Tensor:
        scores: Tensor = self.head(self.blocks(self.embedding(text)))
        return scores


def encode(text: str) -> Tensor:
    return torch.tensor(list(text.encode("ascii", "replace")))


def read_text(path: Path) -> Tensor:
    """The sentences of a CoNLL-U file, as one run of ASCII codes."""
    mark = "# text = "
    return encode(" ".join(line[len(mark) :] for line in read_lines(path) if line.startswith(mark)))


def make_batches(text: Tensor, epochs: int) -> list[Tensor]:
    """Windows at random places, each with the character that follows it."""
    windows = text.unfold(0, WINDOW + 1, 1)
    steps = epochs * len(text) // (BATCH * WINDOW)
    return [windows[rows] for rows in torch.randint(len(windows), (steps, BATCH))]


def accuracy(scores: Tensor, following: Tensor) -> float:
    return (scores.argmax(-1) == following).float().mean().item()


def feed(stream: recurra.Stream, text: Tensor) -> Tensor:
    (scores,) = stream.step({"text": text}).values()
    return torch.from_numpy(scores)


def with_recurra(
    net: nn.Module, batches: list[Tensor], test: Tensor, threads: int
) -> tuple[Result, recurra.Session]:
    start = time.perf_counter()
    adam = recurra.optim.Adam(RATE)
    trainer = recurra.Trainer(net, "cross_entropy", adam, CLIP_NORM, threads=threads)
    for batch in batches:
        trainer.step(batch[:, :-1], batch[:, 1:])
    seconds = time.perf_counter() - start
    # The test's rows are far longer than the windows that the model was saved for.
    session = recurra.Session(trainer.serialize(), threads=threads)
    stream = session.stream(time_axes={"text": 1})
    chunks = [feed(stream, chunk) for chunk in test[:, :-1].split(100, 1)]
    return Result(accuracy(torch.cat(chunks, 1), test[:, 1:]), seconds), session


def with_pytorch(net: nn.Module, batches: list[Tensor], test: Tensor) -> Result:
    adam = torch.optim.Adam(net.parameters(), RATE, fused=True)
    start = time.perf_counter()
    for batch in batches:
        adam.zero_grad()
        functional.cross_entropy(
            net(batch[:, :-1]).flatten(0, 1), batch[:, 1:].flatten()
        ).backward()
        nn.utils.clip_grad_norm_(net.parameters(), CLIP_NORM)
        adam.step()
    seconds = time.perf_counter() - start
    with torch.no_grad():
        return Result(accuracy(net(test[:, :-1]), test[:, 1:]), seconds)


def write_on(session: recurra.Session, prompt: str, count: int = 200) -> str:
    """Feeds the prompt, and then each character that the model draws."""
    stream, rng = session.stream(time_axes={"text": 1}), np.random.default_rng(0)
    text, unread = prompt, prompt
    for _ in range(count):
        scores = feed(stream, encode(unread)[None])[0, -1].numpy()
        unread = chr(np.argmax(scores + 0.6 * rng.gumbel(size=CHARACTERS)))
        text += unread
    return text


def main() -> None:
    arguments = parse_arguments(__doc__, epochs=4, seeds=1)
    train = read_text(arguments.data / "en_ewt-ud-dev.conllu")
    test = read_text(arguments.data / "en_ewt-ud-test.conllu")
    test = test[: len(test) // BATCH * BATCH].reshape(BATCH, -1)[:, :2000]

    def run(seed: int) -> tuple[Result, Result]:
        torch.manual_seed(seed)
        net, batches = Speller(), make_batches(train, arguments.epochs)
        ours, session = with_recurra(copy.deepcopy(net), batches, test, arguments.threads)
        print(write_on(session, PROMPT))
        return ours, with_pytorch(net, batches, test)

    report(arguments.seeds, run)


if __name__ == "__main__":
    main()
