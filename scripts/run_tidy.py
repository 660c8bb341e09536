"""Runs clang-tidy on files in parallel. Takes the build's folder, a job count, then the files."""

import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def main(build: Path, jobs: int, files: list[str]) -> None:
    # A kernel file has one command per instruction set. Checking the last, the widest, is enough.
    commands = json.loads((build / "compile_commands.json").read_text())
    one_each = {command["file"]: command for command in commands}
    # For the examples, which are projects of their own.
    public_headers = f"--extra-arg-before=-I{Path(__file__).resolve().parent.parent / 'include'}"

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "compile_commands.json").write_text(json.dumps(list(one_each.values())))

        def is_clean(file: str) -> bool:
            command = ["clang-tidy", "--quiet", "-p", folder, public_headers, file]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
            return result.returncode == 0

        with ThreadPoolExecutor(jobs) as pool:
            clean = sum(pool.map(is_clean, files))
    print(f"{clean} of {len(files)} files are clean.")
    sys.exit(clean != len(files))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
