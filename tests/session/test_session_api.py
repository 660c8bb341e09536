"""Loading models, and what a feed may be."""

import subprocess
import sys
import types

import numpy as np
import onnx
import pytest
from onnx import helper

import recurra
from support.models import make_model, op_model, parse_model
from support.oracles import onnxruntime_session

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def negation(dtype=np.float32):
    node = helper.make_node("Neg", ["x"], ["y"])
    return make_model([node], {"x": X.astype(dtype)}, {"y": dtype}, fixed=True)


def test_a_model_may_be_a_path_bytes_or_a_proto(tmp_path):
    model, path = negation(), tmp_path / "modèle.onnx"
    onnx.save(model, path)
    for source in (model, path, str(path), path.read_bytes(), bytearray(path.read_bytes())):
        np.testing.assert_array_equal(recurra.Session(source).run(None, {"x": X})[0], -X)


def test_inputs_and_outputs_are_described_as_onnxruntime_does():
    model = negation()
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    session = recurra.Session(model)
    assert session.get_inputs() == [recurra.TensorInfo("x", ["batch", 3], "tensor(float)")]
    assert [(y.name, y.type) for y in session.get_outputs()] == [("y", "tensor(float)")]


def test_outputs_come_as_named_and_are_the_callers_own():
    nodes = [helper.make_node("Neg", ["x"], ["a"]), helper.make_node("Identity", ["x"], ["b"])]
    session = recurra.Session(make_model(nodes, {"x": X}, ["a", "b"]))
    b, a = session.run(["b", "a"], types.MappingProxyType({"x": X}))
    session.run(None, {"x": X + 1})
    np.testing.assert_array_equal([a, b], [-X, X])
    assert b.flags.writeable
    assert not np.shares_memory(b, X)


def read_only():
    x = X.copy()
    x.flags.writeable = False
    return x


CONVERTED = {
    "float64": X.astype(np.float64),
    "int32": X.astype(np.int32),
    "transposed": np.ascontiguousarray(X.T).T,
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "read_only": read_only(),
    "list": X.tolist(),
    "big_endian": X.astype(">f4"),
    "unaligned": np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3),
}


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("feed", CONVERTED.values(), ids=CONVERTED.keys())
def test_feeds_are_converted_where_nothing_is_lost(feed, dtype):
    (y,) = recurra.Session(negation(dtype)).run(None, {"x": feed})
    assert y.dtype == dtype
    np.testing.assert_array_equal(y, -X)


REFUSED = {
    "fraction": (np.int64, X + 0.5, "cannot hold its element 0"),
    "nan": (np.int64, X * np.nan, "cannot hold"),
    "wide_integer": (np.int32, np.full((2, 3), 2**40), "cannot hold"),
    "past_int64": (np.int64, np.full((2, 3), 2**63, np.uint64), "cannot hold"),
    "float_past_int64": (np.int64, np.full((2, 3), 2.0**63), "cannot hold"),
    "overflow": (np.float32, np.full((2, 3), 1e300), "cannot hold"),
    "text": (np.float32, [["a"] * 3] * 2, "floats, integers or booleans"),
    "complex": (np.float32, X.astype(np.complex64), "complex64"),
    "none": (np.float32, None, "NoneType"),
    "ragged": (np.float32, [[1, 2, 3], [4]], "not an array of numbers"),
    "shape": (np.float32, X.T, r"shape \[3, 2\] but the model takes \[2, 3\]"),
    "rank": (np.float32, X[0], "Add or remove axes"),
}


@pytest.mark.parametrize(("dtype", "feed", "cause"), REFUSED.values(), ids=REFUSED.keys())
def test_other_feeds_are_refused_by_name(dtype, feed, cause):
    with pytest.raises(recurra.Error, match=f'Input "x" .*{cause}'):
        recurra.Session(negation(dtype)).run(None, {"x": feed})


@pytest.mark.parametrize(
    ("names", "feeds", "cause"),
    [
        (None, {}, 'Input "x" is missing'),
        (None, {"x": X, "z": X}, 'no input named "z". Its inputs are: "x"'),
        (None, [X], "Give a dict"),
        (None, {0: X}, "key 0"),
        (["z"], {"x": X}, 'no output named "z"'),
        ("y", {"x": X}, "Give a list of names"),
    ],
)
def test_bad_names_are_refused(names, feeds, cause):
    with pytest.raises(recurra.Error, match=cause):
        recurra.Session(negation()).run(names, feeds)


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"threads": 1.5}, {"precision": "fp8"}, {"limits": 3}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(recurra.Error, match=f"{next(iter(options))} is "):
        recurra.Session(negation(), **options)


def test_all_missing_ops_are_listed_at_load():
    branch = helper.make_graph(
        [helper.make_node("Third", ["x"], ["t"])],
        "branch",
        [],
        [helper.make_empty_tensor_value_info("t")],
    )
    nodes = [
        helper.make_node("First", ["x"], ["a"]),
        helper.make_node("Second", ["a"], ["b"], domain="vendor"),
        helper.make_node("If", ["b"], ["y"], then_branch=branch, else_branch=branch),
    ]
    model = make_model(nodes, {"x": X}, ["y"])
    model.opset_import.append(helper.make_opsetid("vendor", 1))
    with pytest.raises(recurra.Error, match=r'lacks: "First", "Third", "vendor\.Second"'):
        recurra.Session(model)


def run_python(code, **environment):
    command = ["env", *(f"{k}={v}" for k, v in environment.items()), sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_running_a_model_imports_numpy_alone():
    model = op_model("Neg", [X])[0].SerializeToString()
    result = run_python(
        f"import sys, recurra; recurra.Session({model!r}).run(None, {{'x0': [[1.0]]}});"
        "print(sorted({'onnx', 'torch', 'typer', 'rich', 'numpy'} & set(sys.modules)))"
    )
    assert result.stdout.strip() == "['numpy']"


def test_the_instruction_set_can_be_capped():
    code = "import recurra; print(recurra._core.active_isa())"
    assert run_python(code, RECURRA_ISA="baseline").stdout.strip() == "baseline"
    assert 'RECURRA_ISA is "sse9"' in run_python(code, RECURRA_ISA="sse9").stderr


def test_the_interpreter_exits_cleanly_past_a_daemon_thread_in_a_call():
    model = op_model("Neg", [X])[0].SerializeToString()
    result = run_python(
        f"import threading, time, recurra; session = recurra.Session({model!r})\n"
        "def serve():\n"
        "    while True: session.run(None, {'x0': [[1.0]]})\n"
        "threading.Thread(target=serve, daemon=True).start(); time.sleep(0.1)"
    )
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("feed", [2, [2], [[2.0]], np.float32([2])])
def test_one_element_feeds_a_scalar(feed):
    session = recurra.Session(parse_model("g (float x) => (y) { y = Neg(x) }"))
    np.testing.assert_array_equal(session.run(None, {"x": feed})[0], np.float32(-2), strict=True)
    with pytest.raises(recurra.Error, match=r'"x" has shape \[2\] but the model takes \[\]'):
        session.run(None, {"x": [1, 2]})


def test_metadata_is_onnx_runtimes():
    model = parse_model("speller (float x) => (y) { y = Neg(x) }")
    model.producer_name, model.producer_version, model.domain = "maker", "2", "org.example"
    model.model_version, model.doc_string, model.graph.doc_string = 7, "A model.", "A graph."
    helper.set_model_props(model, {"alphabet": "aé中\n", "empty": ""})
    got, wanted = recurra.Session(model).get_modelmeta(), onnxruntime_session(model).get_modelmeta()
    assert vars(got) == {name: getattr(wanted, name) for name in dir(wanted) if name[0] != "_"}
