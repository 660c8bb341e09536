"""`recurra bench`, and the measurements behind it."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import recurra
from recurra import _core
from recurra._bench.compare import compare
from recurra._bench.engines import RECURRA, Engine, difference, load_recurra
from recurra._bench.footprint import measure_footprint
from recurra._cli.sample_feeds import sample_feeds
from support.models import op_model
from support.processes import FEATURES, feeds_of, lstm_model


@pytest.fixture
def model_file(tmp_path):
    onnx.save(lstm_model(16), tmp_path / "model.onnx")
    return str(tmp_path / "model.onnx")


def test_reports_every_engine(model_file):
    options = ["--shape", f"x=20,3,{FEATURES}", "--seconds", "0.02"]
    command = [sys.executable, "-m", "recurra", "bench", model_file, *options]
    report = subprocess.check_output(command, text=True)
    assert f"x: float32 [20, 3, {FEATURES}], made up" in report
    engines = [line.split("|")[1].strip() for line in report.splitlines() if line.startswith("|")]
    assert engines[2:] == ["Recurra", "ONNX Runtime", "OpenVINO"]
    assert "Roofline" in report


def test_peers_get_an_inline_number_in_the_inputs_type(tmp_path):
    model, _ = op_model("Mul", [np.float32([1, 2]), np.float32(3)])
    onnx.save(model, tmp_path / "m.onnx")
    command = [sys.executable, "-m", "recurra", "bench", "m.onnx", "x1=4", "--seconds", "0.02"]
    report = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "x1: float32 []\n" in report and "| ONNX Runtime" in report


def test_a_peer_that_disagrees_or_fails_is_not_timed(model_file):
    def off_by_one(path, threads):
        run = load_recurra(path, threads)
        return lambda feeds: [run(feeds)[0] + 1]

    def broken(path, threads):
        raise ValueError("no such op")

    peers = [Engine("wrong", "recurra", off_by_one), Engine("broken", "recurra", broken)]
    result = compare(model_file, feeds_of(3, 2), peers, threads=1, seconds=0.01)
    assert list(result.timings) == [RECURRA]
    assert "differ" in result.left_out["wrong"] and "no such op" in result.left_out["broken"]
    assert not result.confirmed


@pytest.mark.parametrize(
    ("got", "wanted", "size"),
    [
        ([0.5, 0.25], [0.5, 0.5], 0.25),
        ([9.0], [10.0], 0.1),
        ([np.nan, np.inf], [np.nan, np.inf], 0),
        ([np.nan], [1.0], np.inf),
        ([1.0], [1.0, 1.0], np.inf),
        ([], [], 0),
    ],
)
def test_difference(got, wanted, size):
    assert difference([np.array(got)], [np.array(wanted)]) == pytest.approx(size)


def counted(model, feeds):
    products = _core.count_products(recurra.Session(model)._engine, feeds)
    return [(work.multiply_adds, work.weight_bytes, work.passes) for work in products]


def test_counts_a_cells_products():
    tokens, w, r, head = 5 * 3, 64 * FEATURES, 64 * 16, 16 * 3
    assert counted(lstm_model(16), feeds_of(5, 3)) == [
        (tokens * w, 4 * w, 1),
        (tokens * r, 4 * r, 5),
        (tokens * head, 4 * head, 1),
    ]


@pytest.mark.parametrize(
    ("op", "x", "w", "attributes", "multiply_adds"),
    [
        ("Conv", (2, 6, 10), (4, 3, 3), {"group": 2}, 2 * 4 * 8 * 3 * 3),
        ("ConvTranspose", (2, 6, 10), (6, 4, 3), {}, 2 * 6 * 10 * 4 * 3),
        ("Gemm", (7, 2), (7, 5), {"transA": 1}, 2 * 7 * 5),
        ("Einsum", (2, 6, 10), (6, 4), {"equation": "bct,cd->bdt"}, 2 * 4 * 10 * 6),
        ("CausalConvWithState", (2, 6, 10), (6, 1, 3), {"opset": 27}, 2 * 6 * 10 * 3),
    ],
)
def test_counts_other_products(op, x, w, attributes, multiply_adds):
    inputs = [np.ones(shape, np.float32) for shape in (x, w)]
    model, feeds = op_model(op, inputs, constant=[1], **attributes)
    assert counted(model, feeds) == [(multiply_adds, inputs[1].nbytes, 1)]


def fill_64_mib():
    return lambda: np.ones(64 << 20, np.uint8)


def test_peak_memory_counts_what_was_freed_again():
    assert 60 < measure_footprint("recurra", fill_64_mib).peak_bytes / 2**20 < 72


DECLARED = [
    recurra.TensorInfo("x", ["time", "batch", 4], "tensor(float)"),
    recurra.TensorInfo("lengths", ["batch", None], "tensor(int32)"),
]


def test_made_up_inputs_share_named_sizes():
    feeds = sample_feeds(DECLARED, {}, ["9,3,4"])
    assert [(x.shape, x.dtype) for x in feeds.values()] == [((9, 3, 4), "f4"), ((3, 1), "i4")]


@pytest.mark.parametrize(
    ("shape", "message"),
    [("y=1", "no input"), ("x=1,-2", "no shape"), ("x=99999,99999,4", "too large")],
)
def test_bad_shapes(shape, message):
    with pytest.raises(recurra.Error, match=message):
        sample_feeds(DECLARED, {}, [shape])
