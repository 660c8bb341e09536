"""Tags parts of speech: a bidirectional LSTM on ragged batches of the English Web Treebank."""

import collections
import copy
import itertools
import random
import time
from collections.abc import Callable
from pathlib import Path

import torch
from side_by_side import Result, parse_arguments, read_lines, report
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

import recurra

EMBEDDING, HIDDEN = 64, 96
RATE, BATCH, CLIP_NORM = 1e-2, 32, 1.0
IGNORED = -100

Sentence = list[tuple[str, str]]
Batch = tuple[dict[str, Tensor], Tensor]


class Tagger(nn.Module):
    def __init__(self, words: int, tags: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, EMBEDDING)
        self.lstm = nn.LSTM(EMBEDDING, HIDDEN, bidirectional=True)
        self.head = nn.Linear(2 * HIDDEN, tags)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        packed = pack_padded_sequence(self.embedding(words), lengths, enforce_sorted=False)
        scores: Tensor = self.head(pad_packed_sequence(self.lstm(packed)[0])[0])
        return scores


def read_sentences(path: Path) -> list[Sentence]:
    """The form and universal tag of each word in a CoNLL-U file."""
    blocks = (lines for is_text, lines in itertools.groupby(read_lines(path), bool) if is_text)
    rows = ([line.split("\t") for line in lines] for lines in blocks)
    return [[(row[1], row[3]) for row in sentence if row[0].isdigit()] for sentence in rows]


class Vocabulary:
    """Words seen at least twice. A rarer one is known only by its capital or its ending."""

    def __init__(self, sentences: list[Sentence]) -> None:
        pairs = [pair for sentence in sentences for pair in sentence]
        self._counts = collections.Counter(word.lower() for word, _ in pairs)
        keys = sorted({self._key(word) for word, _ in pairs})
        self.words = {key: code for code, key in enumerate(["", *keys])}
        self.tags = {tag: code for code, tag in enumerate(sorted({tag for _, tag in pairs}))}

    def _key(self, word: str) -> str:
        if self._counts[word.lower()] > 1:
            return word.lower()
        return "<capital>" if word[0].isupper() else f"<{word[-2:]}>"

    def batches(self, sentences: list[Sentence]) -> list[Batch]:
        batches = []
        for start in range(0, len(sentences), BATCH):
            rows = sentences[start : start + BATCH]
            words = [torch.tensor([self.words.get(self._key(w), 0) for w, _ in s]) for s in rows]
            tags = [torch.tensor([self.tags[tag] for _, tag in s]) for s in rows]
            feeds = {"words": pad_sequence(words), "lengths": torch.tensor([len(s) for s in rows])}
            batches.append((feeds, pad_sequence(tags, padding_value=IGNORED)))
        return batches


def accuracy(predict: Callable[[dict[str, Tensor]], Tensor], test: list[Batch]) -> float:
    right = sum(int((predict(feeds).argmax(-1) == tags).sum()) for feeds, tags in test)
    return right / sum(int((tags != IGNORED).sum()) for _, tags in test)


def train_with_recurra(net: Tagger, batches: list[Batch], threads: int) -> recurra.Trainer:
    adam = recurra.optim.Adam(RATE)
    trainer = recurra.Trainer(net, "cross_entropy", adam, CLIP_NORM, threads=threads)
    for feeds, tags in batches:
        trainer.step(feeds, tags)
    return trainer


def train_with_pytorch(net: Tagger, batches: list[Batch]) -> None:
    adam = torch.optim.Adam(net.parameters(), RATE, fused=True)
    for feeds, tags in batches:
        adam.zero_grad()
        nn.functional.cross_entropy(net(**feeds).flatten(0, 1), tags.flatten()).backward()
        nn.utils.clip_grad_norm_(net.parameters(), CLIP_NORM)
        adam.step()


def timed(train: Callable[[Tagger], object], start: Tagger, test: list[Batch]) -> Result:
    net = copy.deepcopy(start)
    torch.optim.Adam(net.parameters())  # Its first use imports much, which is not training.
    began = time.perf_counter()
    train(net)
    seconds = time.perf_counter() - began
    return Result(accuracy(lambda feeds: net(**feeds), test), seconds)


def main() -> None:
    arguments = parse_arguments(__doc__, epochs=4, seeds=1)
    sentences = read_sentences(arguments.data / "en_ewt-ud-dev.conllu")
    vocabulary = Vocabulary(sentences)
    test = vocabulary.batches(read_sentences(arguments.data / "en_ewt-ud-test.conllu"))

    def run(seed: int) -> tuple[Result, Result]:
        torch.manual_seed(seed)
        rng = random.Random(seed)
        epochs = (rng.sample(sentences, len(sentences)) for _ in range(arguments.epochs))
        train = [batch for epoch in epochs for batch in vocabulary.batches(epoch)]
        net = Tagger(len(vocabulary.words), len(vocabulary.tags))
        ours = timed(lambda net: train_with_recurra(net, train, arguments.threads), net, test)
        return ours, timed(lambda net: train_with_pytorch(net, train), net, test)

    report(arguments.seeds, run)


if __name__ == "__main__":
    main()
