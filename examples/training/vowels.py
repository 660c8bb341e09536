"""Tells nine speakers apart by a vowel: an LSTM on JapaneseVowels, trained with fit."""

import copy
import time
from pathlib import Path

import torch
from side_by_side import Result, parse_arguments, read_lines, report
from torch import Tensor, nn

import recurra

FEATURES, HIDDEN, SPEAKERS = 12, 64, 9
RATE, BATCH, CLIP_NORM = 5e-3, 27, 1.0

Data = tuple[dict[str, Tensor], Tensor]


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(FEATURES, HIDDEN)
        self.head = nn.Linear(HIDDEN, SPEAKERS)

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        # Padding cannot reach a row's last real step, and PyTorch is faster without packing.
        last = (lengths - 1).reshape(1, -1, 1).expand(-1, -1, HIDDEN)
        scores: Tensor = self.head(self.lstm(frames)[0].gather(0, last)[0])
        return scores


def read_utterances(path: Path) -> Data:
    """Each line of a .ts file has a series for each feature, then the class, between colons."""
    rows = [line.split(":") for line in read_lines(path) if line and line[0] not in "#@"]
    frames = [
        torch.tensor([[float(x) for x in series.split(",")] for series in row[:-1]]).T
        for row in rows
    ]
    feeds = {
        "frames": nn.utils.rnn.pad_sequence(frames),
        "lengths": torch.tensor([len(utterance) for utterance in frames]),
    }
    return feeds, torch.tensor([int(row[-1]) - 1 for row in rows])


def standardize(train: Data, test: Data) -> None:
    """Gives each feature a mean of 0 and a deviation of 1 over the training set's real frames."""
    frames, lengths = train[0].values()
    deviation, mean = torch.std_mean(frames[torch.arange(len(frames))[:, None] < lengths], 0)
    for feeds, _ in (train, test):
        feeds["frames"] = (feeds["frames"] - mean) / deviation


def accuracy(scores: Tensor, speakers: Tensor) -> float:
    return (scores.argmax(-1) == speakers).float().mean().item()


def with_recurra(
    net: Classifier, train: Data, test: Data, epochs: int, threads: int, seed: int
) -> Result:
    start = time.perf_counter()
    adam = recurra.optim.Adam(RATE)
    trainer = recurra.Trainer(net, "cross_entropy", adam, CLIP_NORM, threads=threads, seed=seed)
    trainer.fit(*train, epochs=epochs, batch_size=BATCH, batch_axis={"frames": 1}, progress=False)
    seconds = time.perf_counter() - start
    return Result(accuracy(trainer.predict(test[0]), test[1]), seconds)


def with_pytorch(net: Classifier, train: Data, test: Data, epochs: int) -> Result:
    feeds, speakers = train
    adam = torch.optim.Adam(net.parameters(), RATE, fused=True)
    start = time.perf_counter()
    for _ in range(epochs):
        for rows in torch.randperm(len(speakers)).split(BATCH):
            adam.zero_grad()
            scores = net(feeds["frames"][:, rows], feeds["lengths"][rows])
            nn.functional.cross_entropy(scores, speakers[rows]).backward()
            nn.utils.clip_grad_norm_(net.parameters(), CLIP_NORM)
            adam.step()
    seconds = time.perf_counter() - start
    return Result(accuracy(net(**test[0]), test[1]), seconds)


def main() -> None:
    arguments = parse_arguments(__doc__, epochs=30, seeds=3)
    train = read_utterances(arguments.data / "JapaneseVowels_TRAIN.ts")
    test = read_utterances(arguments.data / "JapaneseVowels_TEST.ts")
    standardize(train, test)

    def run(seed: int) -> tuple[Result, Result]:
        torch.manual_seed(seed)
        net = Classifier()
        ours = with_recurra(
            copy.deepcopy(net), train, test, arguments.epochs, arguments.threads, seed
        )
        return ours, with_pytorch(net, train, test, arguments.epochs)

    report(arguments.seeds, run)


if __name__ == "__main__":
    main()
