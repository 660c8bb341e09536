"""The JavaScript package in the folder that RECURRA_PACKAGE names, under Node."""

import gzip
import os
import subprocess
from pathlib import Path

import onnx

from support.models import parse_model
from support.pages import ROOT, code_blocks
from support.sequence_models import cell, sequence_model

PACKAGE = Path(os.environ["RECURRA_PACKAGE"])

MODELS = {
    "sum": """g (float[B,2] x, float[B,2] "Σ", int64 gain) => (float[B,2] y, float[B,2] "Σ out") {
        "Σ out" = Add(x, "Σ") factor = Cast<to=1>(gain) y = Mul("Σ out", factor) }""",
    "centred": """g (float[1,1,T] x) => (float[1,1,T] y) {
        y = MaxPool<kernel_shape=[3],pads=[1,1]>(x) }""",
    "maybe": """g (optional(float[1,2]) x) => (optional(float[1,2]) y, bool has) {
        y = Identity(x) has = OptionalHasElement(x) }""",
    "filled": "g (int64[1] size) => (float[N] y) { y = ConstantOfShape(size) }",
}


def test_the_module(tmp_path):
    for name, text in MODELS.items():
        model = parse_model(text, 21)
        onnx.helper.set_model_props(model, {"rate": "16 kHz ±0%"})
        onnx.save(model, tmp_path / f"{name}.onnx")
    subprocess.run(["node", Path(__file__).with_name("module.test.mjs")], cwd=tmp_path, check=True)


def test_the_manuals_example_runs_and_has_its_types(tmp_path):
    (tmp_path / "recurra").symlink_to(PACKAGE)
    onnx.save(sequence_model(cell("GRU", 3)), tmp_path / "model.onnx")
    (code,) = code_blocks(ROOT / "docs" / "javascript.md", "js")
    (tmp_path / "main.mjs").write_text(code)
    assert subprocess.check_output(["node", "main.mjs"], cwd=tmp_path) == b"[ 1, 3, 10 ]\n"

    (tmp_path / "node.d.ts").write_text('declare module "node:fs/promises";')
    check = ["tsc", "--strict", "--noEmit", "--target", "es2022", "--module", "es2022", "node.d.ts"]
    for text, is_right in ((code, True), (code.replace("timeAxes", "time_axes"), False)):
        (tmp_path / "main.ts").write_text(text)
        result = subprocess.run([*check, "main.ts"], cwd=tmp_path, capture_output=True, check=False)
        assert (result.returncode == 0) == is_right, result.stdout


def test_the_module_is_small():
    assert len(gzip.compress((PACKAGE / "recurra.wasm").read_bytes())) <= 700_000
