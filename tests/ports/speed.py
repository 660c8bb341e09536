"""Times a step of the published streaming models in another build, beside the native kernels.

Takes the command of the native run_cases, then that of the other build.
"""

import sys
import tempfile
from pathlib import Path

from cases import PUBLISHED, published_case, run_cases

STEPS, ROUNDS, TURNS = 50, 20, 3


def main(native, other):
    runs = {
        "native": (native, {}),
        "baseline": (native, {"RECURRA_ISA": "baseline"}),
        "this build": (other, {}),
    }
    seconds = {(name, run): [] for name in PUBLISHED for run in runs}
    with tempfile.TemporaryDirectory() as parent:
        folders = {name: Path(parent, str(index)) for index, name in enumerate(PUBLISHED)}
        for name, folder in folders.items():
            published_case(name, STEPS).write(folder)
        for run, (command, variables) in [*runs.items()] * TURNS:
            run_cases(command, parent, len(folders), ROUNDS, **variables)
            for name, folder in folders.items():
                seconds[name, run].append(float((folder / "seconds.txt").read_text()))
    print(f"{'µs a step':16}", *(f"{run:>11}" for run in runs), "  over baseline")
    for name in PUBLISHED:
        best = [min(seconds[name, run]) / STEPS * 1e6 for run in runs]
        print(f"{name:16}", *(f"{time:11.1f}" for time in best), f"{best[2] / best[1]:15.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
