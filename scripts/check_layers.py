"""Checks that includes point down the layers, that only src/base/os knows the system, and that the
bindings and the C API stay clients of the engine.

Takes the root of the tree.
"""

import functools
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
    "c_api",
    "bindings",
)
# A public header belongs to the layer that implements it. The vocabulary serves every layer.
PUBLIC_HEADERS = {
    "cancel.h": "vocabulary",
    "error.h": "vocabulary",
    "metadata.h": "vocabulary",
    "options.h": "vocabulary",
    "profile.h": "vocabulary",
    "tensor.h": "vocabulary",
    "inspect.h": "session",
    "session.h": "session",
    "stream.h": "stream",
    "stream_pool.h": "stream",
    "optimizer.h": "training",
    "trainer.h": "training",
}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
# The bindings build and run no graph of their own, and reach into no class of the API.
GRAPH_LAYERS = ("ir", "onnx", "passes", "plan")
REACHES_IN = re.compile(r"\bimpl\s*\(|::\s*(impl|Impl)\b")
# All that differs between systems is in one folder. The CPUs' own headers are no system's.
SYSTEM_FOLDER = Path("src/base/os")
OF_A_SYSTEM = re.compile(
    r"\s*#\s*(include\s*<(?!immintrin|arm_neon|cpuid)\S+\.h>|(el)?if.*(_WIN32|__APPLE__|__linux__))"
)


def layer_of(path: Path) -> str:
    """For a path from the root."""
    if path.parts[0] == "include":
        return PUBLIC_HEADERS.get(path.name, "api")
    return path.parts[1]


def includes_of(root: Path, source: Path) -> Iterator[tuple[int, Path]]:
    """The project's own headers that a file includes, by line. All paths are from the root."""
    file = root / source
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        places = (folder / match[1] for folder in (file.parent, root / "src", root / "include"))
        if found := next((place for place in places if place.is_file()), None):
            yield number, found.resolve().relative_to(root)


@functools.cache
def impl_header_behind(root: Path, header: Path) -> Path | None:
    """A `*_impl.h` that this header is, or includes by any path."""
    queue = [header]
    for path in queue:
        if path.name.endswith("_impl.h"):
            return path
        queue += {target for _, target in includes_of(root, path)} - set(queue)
    return None


def faults_in_binding(root: Path, source: Path) -> Iterator[str]:
    for number, line in enumerate((root / source).read_text().splitlines(), 1):
        if REACHES_IN.search(line.partition("//")[0]):
            yield f"{source}:{number}: the bindings reach into an Impl. Publish what they need"
    for number, target in includes_of(root, source):
        if hidden := impl_header_behind(root, target):
            yield f"{source}:{number}: the bindings include {hidden}. Publish what they need"
        elif layer_of(target) in GRAPH_LAYERS:
            yield f"{source}:{number}: the bindings include {target}. Work on graphs in src"


def faults_in(root: Path, file: Path) -> Iterator[str]:
    source = file.relative_to(root)
    if layer_of(source) not in LAYERS:
        yield f"{source}: is in none of the layers"
        return
    if source.parts[0] == "src" and not source.is_relative_to(SYSTEM_FOLDER):
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if OF_A_SYSTEM.match(line):
                yield f"{source}:{number}: depends on the system. Move that to {SYSTEM_FOLDER}"
    if layer_of(source) in ("bindings", "c_api"):
        yield from faults_in_binding(root, source)
    for number, target in includes_of(root, source):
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
