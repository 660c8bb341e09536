"""Feeds mutated models to the program recurra_fuzz, and reports those that crash or hang it.

    PYTHONPATH=tests python tests/fuzz/fuzz.py build/asan/recurra_fuzz --cases 5000

A seed and a case's number decide the case, so `--first N --cases 1` replays it.
"""

import argparse
import copy
import random
import re
import select
import struct
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from mutations import mutate_bytes, mutate_structure
from onnx import helper
from seed_models import seed_groups

HANG_SECONDS = 60
STAGES = ("read", "save", "load", "run", "gradients", "stream", "train", "resume", "pool", "delay")


def make_case(groups, seed, number):
    """A serialized model, and one whose initializers are its feeds."""
    rng = random.Random(f"{seed}/{number}")
    model, feeds = copy.deepcopy(rng.choice(rng.choice(groups)))
    by_bytes = rng.random() < 0.2
    if not by_bytes or rng.random() < 0.5:
        mutate_structure(rng, model, feeds)
    data = model.SerializeToString()
    anchor = helper.make_tensor("no feed", helper.TensorProto.BOOL, [], [False])
    outputs = [helper.make_empty_tensor_value_info(anchor.name)]
    holder = helper.make_model(helper.make_graph([], "feeds", [], outputs, [anchor, *feeds]))
    return mutate_bytes(rng, data) if by_bytes else data, holder.SerializeToString()


def try_cases(program, cases):
    """Yields each case with the stages that it passed, or None and a report if it is a find."""
    cases = iter(cases)
    while True:
        with (
            tempfile.TemporaryFile() as errors,
            subprocess.Popen(
                [program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors
            ) as worker,
        ):
            for number, messages in cases:
                worker.stdin.write(b"".join(struct.pack("<I", len(m)) + m for m in messages))
                worker.stdin.flush()
                hung = not select.select([worker.stdout], [], [], HANG_SECONDS)[0]
                line = b"" if hung else worker.stdout.readline()
                if line.endswith(b"\n"):
                    yield number, messages, line.decode().split(), ""
                    continue
                if hung:
                    worker.kill()
                ending = (
                    f"SUMMARY: hang in case {number}" if hung else f"exit status {worker.wait()}"
                )
                errors.seek(0)
                yield number, messages, None, errors.read().decode(errors="replace") + ending
                break
            else:
                # Leaks are reported on exit.
                worker.stdin.close()
                if worker.wait() != 0:
                    errors.seek(0)
                    yield "exit", (b"", b""), None, errors.read().decode(errors="replace")
                return


def signature(report):
    """What finds with one cause have in common."""
    found = re.search(r"(\S+): runtime error", report) or re.search(r"SUMMARY: (.*)", report)
    frame = re.search(r"#\d+ .* (\S*src/\S+)", report)
    return (found[1] if found else report.strip()[-200:]) + (f" in {frame[1]}" if frame else "")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("program", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--minutes", type=float, help="run this long, rather than for --cases")
    parser.add_argument("--finds", type=Path, default=Path("build/fuzz-finds"))
    options = parser.parse_args()
    groups = seed_groups()
    started = time.monotonic()

    def cases():
        number = options.first
        while (
            time.monotonic() - started < options.minutes * 60
            if options.minutes
            else number < options.first + options.cases
        ):
            yield number, make_case(groups, options.seed, number)
            number += 1

    reached, finds = Counter(), Counter()
    for number, messages, stages, report in try_cases(options.program.resolve(), cases()):
        reached.update(["cases", *(stages or [])])
        if stages is not None:
            continue
        finds[signature(report)] += 1
        if finds[signature(report)] == 1:
            options.finds.mkdir(parents=True, exist_ok=True)
            stem = options.finds / f"{options.seed}-{number}"
            for suffix, data in zip(
                (".onnx", ".feeds.onnx", ".txt"), (*messages, report.encode()), strict=True
            ):
                stem.with_suffix(suffix).write_bytes(data)
            print(f"{stem}: {signature(report)}", flush=True)
    print(*(f"{stage} {reached[stage]}," for stage in ("cases", *STAGES)), f"finds {len(finds)}")
    # A long run in which some stage never succeeds has not tested it.
    untested = reached["cases"] >= 1000 and not all(reached[stage] for stage in STAGES)
    return int(bool(finds) or untested)


if __name__ == "__main__":
    sys.exit(main())
