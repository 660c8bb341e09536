"""Checks that the code compiled for one instruction set can run only where that set was chosen.

The linker keeps one copy of an inline function or a template. If a kernel file emits one whose name
does not hold its instruction set, the AVX-512 copy may end up serving a CPU without AVX. A static
initializer would likewise run on every CPU. Takes the build's folder.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

INSTRUCTION_SETS = ("baseline", "neon", "avx2", "avx512")


def faults_in(file: Path, isa: str) -> Iterator[str]:
    listing = subprocess.check_output(["nm", "--demangle", "--defined-only", file], text=True)
    for line in listing.splitlines():
        _, kind, name = line.split(maxsplit=2)
        is_own = f"recurra::{isa}::" in name or "recurra::kernel_table<" in name
        if kind in "TW" and not is_own and name != "__clang_call_terminate":
            yield f"{isa} {file.name}: {name} is outside namespace recurra::{isa}"
        elif name.startswith("_GLOBAL__sub_I"):
            yield f"{isa} {file.name}: has a static initializer"


def main(build: Path) -> None:
    objects = [
        (file, isa)
        for isa in INSTRUCTION_SETS
        for file in sorted(build.glob(f"CMakeFiles/recurra_{isa}.dir/**/*.o"))
    ]
    if not objects:
        sys.exit(f"There are no kernel objects under {build}.")
    if faults := [fault for file, isa in objects for fault in faults_in(file, isa)]:
        sys.exit("\n".join(faults))
    print(f"{len(objects)} kernel objects keep to their namespaces.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
