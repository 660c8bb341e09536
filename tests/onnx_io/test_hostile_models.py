"""Bad and hostile files each get an error that names the cause."""

import gzip
import io
import os
import pickle
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import recurra
from support.function_models import function_model
from support.models import make_model, parse_model
from support.oracles import run_recurra
from support.sequence_models import CAUSAL, cell, sequence_model

X = np.array([1, 2], np.float32)


def torch_file(**options):
    import torch

    file = io.BytesIO()
    torch.save(torch.nn.GRU(2, 2).state_dict(), file, **options)
    return file.getvalue()


def archive(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped:
        for name in names:
            zipped.writestr(name, "{}")
    return file.getvalue()


OTHER_FILES = {
    "empty": (lambda: b"", "it is empty"),
    "lfs_pointer": (
        lambda: b"version https://git-lfs.github.com/spec/v1\nsize 9\n",
        "git lfs pull",
    ),
    "pytorch": (torch_file, "a PyTorch file.*torch.onnx.export"),
    "old_pytorch": (lambda: torch_file(_use_new_zipfile_serialization=False), "a PyTorch file"),
    "keras": (lambda: archive("metadata.json", "config.json", "model.weights.h5"), "a Keras file"),
    "keras_hdf5": (lambda: b"\x89HDF\r\n\x1a\n" + bytes(100), "HDF5 file, as Keras saves"),
    "pickle": (lambda: pickle.dumps([1]), "a Python pickle"),
    "gzip": (lambda: gzip.compress(b"model"), "compressed archive"),
    "web_page": (lambda: b"\n\n<!DOCTYPE html>\n<html>", "a web page"),
    "json": (lambda: b'{"graph": {}}', "it is text"),
    "zeros": (lambda: bytes(64), "truncated, damaged or not an ONNX model"),
}


@pytest.mark.parametrize(("make", "cause"), OTHER_FILES.values(), ids=OTHER_FILES.keys())
def test_other_kinds_of_file(make, cause, tmp_path):
    (tmp_path / "m.onnx").write_bytes(make())
    with pytest.raises(recurra.Error, match=f"m.onnx.*{cause}"):
        recurra.Session(tmp_path / "m.onnx")


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [
        ("", "is a folder"),
        ("pipe", "not a regular file"),
        ("gone", "No such file"),
    ]:
        with pytest.raises(recurra.Error, match=cause):
            recurra.Session(tmp_path / name)


def test_truncation_at_every_length():
    data = sequence_model(CAUSAL["gru"]).SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(recurra.Error, match="truncated"):
            recurra.Session(data[:length])


def graph(body):
    return parse_model(f"g (float[2] x) => (float[2] y) {{ {body} }}")


def with_tensor(**fields):
    model = graph("y = Add(x, w)")
    model.graph.initializer.add(**{"name": "w", "data_type": TensorProto.FLOAT, **fields})
    return model


def with_sparse(dims, index, count=1):
    model = graph("y = Add(x, w0)")
    for i in range(count):
        values = numpy_helper.from_array(X[:1], f"w{i}")
        model.graph.sparse_initializer.add(
            dims=dims, values=values, indices=numpy_helper.from_array(np.array([index]))
        )
    return model


def with_branches(count):
    branches = ", ".join(f"g{i} = g () => (float[2] x) {{}}" for i in range(count))
    return graph(f"y = If<{branches}>(x)")


def field(number, payload):
    size, header = len(payload), bytearray([number << 3 | 2])
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size]) + payload


def nested_ifs(depth):
    """Written by hand, since protobuf itself stops at about 30 levels. It gives x."""
    outputs = field(12, field(1, b"y"))
    leaf = field(1, helper.make_node("Identity", ["x"], ["y"]).SerializeToString()) + outputs
    node = helper.make_node("If", ["c"], ["y"]).SerializeToString()
    body = leaf
    for _ in range(depth):
        branches = [(b"then_branch", body), (b"else_branch", leaf)]
        attributes = (
            field(5, field(1, name) + field(6, g) + b"\xa0\x01\x05") for name, g in branches
        )
        body = field(1, node + b"".join(attributes)) + outputs
    return make_model([], {"x": X, "c": True}, []).SerializeToString() + field(7, body)


def call_chain(depth, calls):
    def body(level):
        names = ["a", *(f"t{i}" for i in range(calls - 1)), "b"]
        return " ".join(f"{names[i + 1]} = local.F{level + 1}({names[i]})" for i in range(calls))

    functions = [f"F{level} (a) => (b) {{ {body(level)} }}" for level in range(depth)]
    return function_model("y = local.F0(x)", *functions, f"F{depth} (a) => (b) {{ b = Neg(a) }}")


MALFORMED = {
    "cycle": (lambda: graph("a = Add(x, y) y = Neg(a)"), "has a cycle"),
    "own_input": (lambda: graph("y = Neg(y)"), "has a cycle"),
    "cycle_through_a_branch": (
        lambda: graph("y = If<then_branch = t () => (float p) { p = Neg(y) }>(x)"),
        "has a cycle",
    ),
    "recursion": (
        lambda: function_model("y = local.F(x)", "F (a) => (b) { b = local.F(a) }"),
        '"F" calls itself',
    ),
    "output_past_the_last": (
        lambda: graph("a, h, y = GRU<hidden_size=1>(x, x, x)"),
        "3 outputs but gives at most 2",
    ),
    "undefined_value": (lambda: graph("y = Neg(z)"), 'reads "z", which no node'),
    "undefined_output": (lambda: graph("z = Neg(x)"), 'output "y" .* not made'),
    "assigned_twice": (lambda: graph("y = Neg(x) y = Abs(x)"), '"y" is assigned more than once'),
    "input_assigned": (
        lambda: graph("x = Constant<value_int=1>() y = Neg(x)"),
        '"x" is defined more',
    ),
    "overflowing_size": (lambda: with_tensor(dims=[2**32, 2**32]), '"w".*overflows'),
    "overflowing_input": (
        lambda: parse_model(f"g (float[{2**40},{2**40}] x) => (float y) {{ y = Neg(x) }}"),
        'input "x".*overflows',
    ),
    "negative_size": (lambda: with_tensor(dims=[-1]), "negative dimension"),
    "many_axes": (lambda: with_tensor(dims=[1] * 13, float_data=[1]), "13 axes"),
    "too_little_data": (lambda: with_tensor(dims=[2**29], raw_data=bytes(4)), "holds 4 bytes"),
    "too_much_data": (lambda: with_tensor(dims=[1], float_data=[1, 2]), "holds 8 bytes"),
    "strings": (lambda: with_tensor(data_type=TensorProto.STRING), "string is not supported"),
    "many_subgraphs": (lambda: with_branches(17), "If node.*more than 16 subgraphs"),
    "sparse_index": (lambda: with_sparse([2], 2), "index 2 is out of range"),
}
PAST_LIMITS = {
    "huge_tensor": (lambda: with_tensor(dims=[2**40]), "max_tensor_bytes"),
    "huge_sparse_tensor": (lambda: with_sparse([2**40], 0), "max_tensor_bytes"),
    "huge_result": (
        lambda: sequence_model(
            f"k = ConstantOfShape({{{2**20},{2**20}}}) y = Add(k, x)", inputs="float x"
        ),
        "max_tensor_bytes",
    ),
    "deep_subgraphs": (lambda: nested_ifs(3000), "nest more than 64 deep.*max_nesting"),
    "deep_calls": (lambda: call_chain(100, 1), "nest more than 64 deep"),
    "exponential_calls": (lambda: call_chain(40, 2), "functions expand to more than"),
    "endless_loop": (
        lambda: parse_model("""g (float x) => (float y) { go = Constant<value = bool {1}>()
            y = Loop<body = b (int64 i, bool c, float s) => (bool c, float t) {
                t = Neg(s) }>("", go, x) }"""),
        "max_loop_trips",
    ),
}


@pytest.mark.parametrize(("make", "cause"), MALFORMED.values(), ids=MALFORMED.keys())
def test_malformed_models(make, cause):
    with pytest.raises(recurra.Error, match=cause):
        recurra.Session(make())


UNDER_A_MEMORY_CAP = """
import re, resource, sys
import recurra
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (512 << 20),) * 2)
try:
    recurra.Session(sys.stdin.buffer.read(), threads=1).run(None, {"x": 1.0})
except recurra.Error as error:
    assert re.search(sys.argv[1], str(error)), error
else:
    sys.exit("it ran")
"""


@pytest.mark.parametrize(("make", "cause"), PAST_LIMITS.values(), ids=PAST_LIMITS.keys())
def test_limits_refuse_under_a_memory_cap(make, cause):
    model = make()
    data = model if isinstance(model, bytes) else model.SerializeToString()
    subprocess.run(
        [sys.executable, "-c", UNDER_A_MEMORY_CAP, cause], input=data, check=True, timeout=120
    )


def test_limits_are_adjustable():
    feeds = {"x": X, "c": True}
    deep = recurra.Limits(max_nesting=2**31 - 1)
    np.testing.assert_array_equal(run_recurra(nested_ifs(64), feeds)[0], X)
    np.testing.assert_array_equal(run_recurra(nested_ifs(512), feeds, limits=deep)[0], X)
    with pytest.raises(recurra.Error, match="which no max_nesting allows"):
        recurra.Session(nested_ifs(513), limits=deep)
    small = recurra.Limits(max_tensor_bytes=8)
    np.testing.assert_array_equal(
        run_recurra(with_sparse([2], 1), {"x": X}, limits=small)[0], [1, 3]
    )
    with pytest.raises(recurra.Error, match="sparse tensors take more than 8 bytes"):
        recurra.Session(with_sparse([2], 1, count=2), limits=small)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Gather(x, n)", r"Gather node.*\b9\b"),
        (cell("GRU", 3, ", n"), r"GRU node.*\b9\b"),
    ],
    ids=["index", "sequence_length"],
)
def test_fed_indices_and_lengths_out_of_range(body, cause):
    session = recurra.Session(sequence_model(body, inputs="float[1,4,2] x, int32[1] n"))
    with pytest.raises(recurra.Error, match=cause):
        session.run(None, {"x": np.zeros((1, 4, 2)), "n": [9]})


def test_a_state_that_the_engine_makes_up_is_within_the_limit():
    body = "s = ReduceSum(s0) p = MatMul(x, w1x1) y = Add(p, s)"
    model = sequence_model(body, "y;s", inputs="float[1] x, float[1000] s0")
    small, state = recurra.Limits(max_tensor_bytes=100), {"s": "s0"}
    with pytest.raises(recurra.Error, match=r"\[1000\].*max_tensor_bytes"):
        recurra.Session(model, limits=small).stream(state=state).step({"x": [1]})
    with pytest.raises(recurra.Error, match=r"\[1000\].*max_tensor_bytes"):
        recurra.Trainer(model, limits=small, state=state).step({"x": [1]}, [1])


def test_an_omitted_input_is_found_beyond_a_shape_that_depends_on_data():
    """What reads the types of a cell's inputs runs before any call has met the cell."""
    body = 'at = NonZero(x) y = RNN<hidden_size=2>("", w1x2x2, u1x2x2, x)'
    trainer = recurra.Trainer(sequence_model(body, "y;int64[] at", inputs="float[2] x"))
    with pytest.raises(recurra.Error, match=r"RNN node.*input 0 is required"):
        trainer.fit({"x": np.ones(2, np.float32)}, np.ones(2, np.float32), batch_size=2)


def test_saving_is_quick_however_often_a_field_is_repeated():
    value = field(5, numpy_helper.from_array(X).SerializeToString())
    attribute = field(1, b"value") + value + field(5, field(8, b"k")) * 200_000 + b"\xa0\x01\x04"
    node = helper.make_node("Constant", [], ["k"]).SerializeToString() + field(5, attribute)
    data = graph("y = Add(x, k)").SerializeToString() + field(7, field(1, node))
    start = time.process_time()
    saved = recurra.Trainer(data, trainable=["k"]).serialize()
    # A pass over the fields for each of them takes minutes.
    assert time.process_time() - start < 10
    np.testing.assert_array_equal(run_recurra(saved, {"x": X})[0], 2 * X)


def test_names_stay_text_in_messages():
    model = graph("y = Neg(x)")
    model.graph.node[0].input[0] = "\x1b[2J\x9b\u202e@@"
    with pytest.raises(recurra.Error) as raised:
        recurra.Session(model.SerializeToString().replace(b"@@", b"\xff\n"))
    assert r"\x1b[2J\xc2\x9b\xe2\x80\xae\xff\x0a" in str(raised.value)


@pytest.fixture
def folder(tmp_path):
    """A model's folder, whose neighbours hold data that must stay out of reach."""
    for name in ("model", "model-other", "model/weights"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "data").write_bytes(X.tobytes())
    inside = tmp_path / "model"
    (inside / "file_link").symlink_to(tmp_path / "model-other/data")
    (inside / "folder_link").symlink_to("../model-other")
    (inside / "inner_link").symlink_to("weights/data")
    os.mkfifo(inside / "pipe")
    return inside


def external(folder, **entries):
    pairs = [{"key": key, "value": str(value)} for key, value in entries.items()]
    model = with_tensor(dims=[2], data_location=TensorProto.EXTERNAL, external_data=pairs)
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    return folder / "m.onnx"


BAD_EXTERNAL_DATA = {
    "parent": ({"location": "../model-other/data"}, 'leaves the model\'s folder by ".."'),
    "parent_inside": ({"location": "weights/../../model-other/data"}, 'folder by ".."'),
    "linked_file": ({"location": "file_link"}, "folder by a link"),
    "linked_folder": ({"location": "folder_link/data"}, "folder by a link"),
    "nul": ({"location": "data\0x"}, "invalid location"),
    "no_location": ({}, "invalid location"),
    "missing": ({"location": "gone"}, "Copy the data file along"),
    "pipe": ({"location": "pipe"}, "not a regular file"),
    "past_the_end": ({"location": "data", "offset": 4}, "truncated"),
    "overflowing_offset": ({"location": "data", "offset": 2**63 - 1}, "truncated"),
    "huge_offset": ({"location": "data", "offset": 2**64}, "not a count of bytes"),
    "negative_offset": ({"location": "data", "offset": -4}, "not a count of bytes"),
    "wrong_length": ({"location": "data", "length": 4}, "length 4"),
}


@pytest.mark.parametrize(
    ("entries", "cause"), BAD_EXTERNAL_DATA.values(), ids=BAD_EXTERNAL_DATA.keys()
)
def test_bad_external_data(folder, entries, cause):
    with pytest.raises(recurra.Error, match=f'initializer "w".*{cause}'):
        recurra.Session(external(folder, **entries))


def test_external_data_by_absolute_path_or_without_a_folder(folder, monkeypatch):
    with pytest.raises(recurra.Error, match="folder by an absolute path"):
        recurra.Session(external(folder, location=folder.parent / "model-other/data"))
    monkeypatch.chdir(folder)
    with pytest.raises(recurra.Error, match="given as bytes has no folder"):
        recurra.Session(external(folder, location="data").read_bytes())


@pytest.mark.parametrize("location", ["./data", "weights/data", "inner_link"])
def test_external_data_anywhere_inside_the_folder(folder, location):
    np.testing.assert_array_equal(
        run_recurra(external(folder, location=location), {"x": X})[0], 2 * X
    )


def test_a_download_cache_where_model_and_data_are_both_links(folder):
    (folder / "m.onnx").symlink_to(external(folder.parent / "model-other", location="file_link"))
    np.testing.assert_array_equal(run_recurra(folder / "m.onnx", {"x": X})[0], 2 * X)
