"""Checks that includes point down the layers. Takes the root of the tree."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = (
    "vocabulary",
    "base",
    "kernels",
    "ir",
    "ops",
    "onnx",
    "passes",
    "plan",
    "session",
    "stream",
    "training",
    "api",
    "bindings",
)
# A public header belongs to the layer that implements it. The vocabulary serves every layer.
PUBLIC_HEADERS = {
    "error.h": "vocabulary",
    "options.h": "vocabulary",
    "tensor.h": "vocabulary",
    "session.h": "session",
    "stream.h": "stream",
    "optimizer.h": "training",
    "trainer.h": "training",
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path) -> str:
    """For a path from the root."""
    if path.parts[0] == "include":
        return PUBLIC_HEADERS.get(path.name, "api")
    return path.parts[1]


def faults_in(root: Path, file: Path) -> Iterator[str]:
    source = file.relative_to(root)
    if layer_of(source) not in LAYERS:
        yield f"{source}: is in none of the layers"
        return
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        places = (folder / match[1] for folder in (file.parent, root / "src", root / "include"))
        if not (found := next((place for place in places if place.is_file()), None)):
            continue
        target = found.resolve().relative_to(root)
        if source.parts[0] == "include" and target.parts[0] != "include":
            yield f"{source}:{number}: a public header includes {target}, which is not installed"
        elif layer_of(target) not in LAYERS[: LAYERS.index(layer_of(source)) + 1]:
            yield f"{source}:{number}: {layer_of(source)} includes {target}, from a layer above it"


def main(root: Path) -> None:
    found = (
        path for top in ("include", "src", "python/bindings") for path in root.glob(f"{top}/**/*")
    )
    files = sorted(path for path in found if path.suffix in (".h", ".cpp"))
    if not files:
        sys.exit(f"There is no C++ source under {root}.")
    if faults := [fault for file in files for fault in faults_in(root, file)]:
        sys.exit("\n".join(faults))
    print(f"Includes point down in {len(files)} files.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
