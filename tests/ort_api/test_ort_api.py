"""Programs written for ONNX Runtime, run on it and on `recurra.ort`."""

import json
import queue
import threading
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import recurra
import recurra.ort
from support.models import parse_model
from support.processes import feeds_of, lstm_model

X = np.arange(6, dtype=np.float32).reshape(2, 3)
W = np.float32([10, 20, 30])


def serialized(graph):
    return parse_model(graph).SerializeToString()


def adder():
    model = parse_model("""g (float[N, 3] x, float[3] w) => (float[?, ?] y, size) {
        y = Add(x, w)  size = Shape(y) }""")
    model.graph.initializer.append(numpy_helper.from_array(W, "w"))
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


ADDER = adder().SerializeToString()


def described(arguments):
    return [(argument.name, argument.type, argument.shape) for argument in arguments]


def on_both(program):
    """A test that the program gives equal results on both. It may also assert."""

    def test(tmp_path, monkeypatch):
        results = []
        for ort in (onnxruntime, recurra.ort):
            (tmp_path / ort.__name__).mkdir()
            monkeypatch.chdir(tmp_path / ort.__name__)
            results.append(program(ort))
        assert results[0] is not None
        np.testing.assert_equal(results[1], results[0])

    return test


@on_both
def test_defaults_of_options(ort):
    return [
        {name: int(value) if hasattr(value, "value") else value for name, value in fields}
        for real, made in [
            (onnxruntime.SessionOptions(), ort.SessionOptions()),
            (onnxruntime.RunOptions(), ort.RunOptions()),
        ]
        for fields in [
            [
                (n, getattr(made, n))
                for n in dir(real)
                if n[0] != "_" and not callable(getattr(real, n))
            ]
        ]
    ]


@on_both
def test_enumerations(ort):
    names = ["ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "OrtAllocatorType"]
    names += ["OrtMemType", "OrtHardwareDeviceType", "OrtExecutionProviderDevicePolicy"]
    return [{k: int(v) for k, v in getattr(ort, name).__members__.items()} for name in names]


@on_both
def test_a_session_describes_itself(ort):
    Path("m.onnx").write_bytes(ADDER)
    providers = ["CUDAExecutionProvider", ("CPUExecutionProvider", {"a": 1})]
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session = ort.InferenceSession(Path("m.onnx"), None, providers, disabled_optimizers=[])
    ports = session.get_inputs() + session.get_outputs() + session.get_overridable_initializers()
    return described(ports), session.get_providers(), session.get_provider_options()


@on_both
def test_output_shapes_are_inferred_and_merged(ort):
    model = serialized("""g (float[N, 3] x) => (float[1, 5] a, float[A, B] b, float[7] c, d, e) {
        a = Neg(x)  b = Abs(x)  c = Exp(x)  d = NonZero(x)  e = Transpose(x) }""")
    return described(ort.InferenceSession(model).get_outputs())


@on_both
def test_output_shapes_follow_from_computed_sizes(ort):
    padded = """g (float[N, 3] x) => (float[A, B] y) {
        half = Constant<value_ints = [0, 2]>()  both = Concat<axis = 0>(half, half)
        pads = Abs(both)  y = Pad(x, pads) }"""
    fixed = """g (float[2, 3] x) => (float[A, B] y, int64[C, D] z) {
        size = Shape(x)  more = Max(size, size)  y = Tile(x, more)  z = NonZero(y) }"""
    return [described(ort.InferenceSession(serialized(g)).get_outputs()) for g in (padded, fixed)]


@on_both
def test_feeds_in_every_form(ort):
    session = ort.InferenceSession(ADDER)
    return [
        session.run(None, {"x": X}),
        session.run([], {"x": X.tolist()}, ort.RunOptions()),
        session.run(("size", "y"), {"x": ort.OrtValue.ortvalue_from_numpy(X)}),
        session.run(output_names=["y"], input_feed={"x": X, "w": None}),
    ]


@on_both
def test_initializers_are_overridden_call_by_call(ort):
    onnx.save(adder(), "m.onnx", save_as_external_data=True, size_threshold=0, location="m.data")
    session = ort.InferenceSession("m.onnx")
    Path("m.onnx").unlink()
    return [session.run(["y"], {"x": X} | more) for more in ({"w": -W}, {}, {"w": 2 * W})]


@on_both
def test_an_input_declared_as_a_scalar_takes_any_shape(ort):
    session = ort.InferenceSession(serialized("g (float x) => (y) { y = Neg(x) }"))
    return [session.run(None, {"x": x}) for x in (X, np.array(1, "f"), W)]


@on_both
def test_an_unread_input_of_strings_may_be_fed(ort):
    model = serialized("g (float[N] x, string[1] label) => (y) { y = Neg(x) }")
    return ort.InferenceSession(model).run(None, {"x": W, "label": np.array(["a"])})


@on_both
def test_open_sizes_are_overridden(ort):
    by_name, by_denotation = ort.SessionOptions(), ort.SessionOptions()
    by_name.add_free_dimension_override_by_name("N", 2)
    by_denotation.add_free_dimension_override_by_denotation("data_batch", 4)
    sessions = [ort.InferenceSession(ADDER, options) for options in (by_name, by_denotation)]
    return [described(s.get_inputs() + s.get_outputs()) for s in sessions]


@on_both
def test_weights_come_from_the_options(ort):
    model = adder()
    del model.graph.input[1]
    onnx.save(model, "m.onnx", save_as_external_data=True, size_threshold=0, location="m.data")
    value, data = ort.OrtValue.ortvalue_from_numpy(-W), (3 * W).tobytes()
    options = [ort.SessionOptions() for _ in range(4)]
    options[0].add_external_initializers(["w"], [value])
    options[1].add_external_initializers_from_files_in_memory(["m.data"], [data], [len(data)])
    key = "session.model_external_initializers_file_folder_path"
    options[2].add_session_config_entry(key, str(Path.cwd()))
    options[3].add_initializer("w", value)
    sources = [Path("m.onnx").read_bytes()] * 3 + ["m.onnx"]
    return [
        ort.InferenceSession(*pair).run(["y"], {"x": X})
        for pair in zip(sources, options, strict=True)
    ]


@on_both
def test_the_optimised_model_is_saved(ort):
    options = ort.SessionOptions()
    options.optimized_model_filepath = "saved.onnx"
    ort.InferenceSession(ADDER, options)
    return onnxruntime.InferenceSession("saved.onnx").run(None, {"x": X})


@on_both
def test_profile(ort):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, "times"
    session = ort.InferenceSession(ADDER, options)
    outputs = [session.run(None, {"x": X}) for _ in range(2)]
    assert session.get_profiling_start_time_ns() > 0
    (name,) = {session.end_profiling()} & {path.name for path in Path().glob("times_*.json")}
    events = json.loads(Path(name).read_text())
    adds = [e for e in events if e["cat"] == "Node" and e["args"]["op_name"] == "Add"]
    return outputs, len(adds), sum(event["name"] == "model_run" for event in events)


@on_both
def test_values(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(X + 1)
    made = [ort.OrtValue.ortvalue_from_shape_and_type([2], kind) for kind in (np.int64, 11)]
    shared = ort.OrtValue.from_dlpack(array)
    bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, 6)
    outputs = ort.InferenceSession(ADDER).run_with_ort_values(["y"], {"x": value})
    facts = ["shape", "data_type", "element_type", "tensor_size_in_bytes", "device_name"]
    facts += ["is_tensor", "has_value", "is_sparse_tensor", "is_tensor_sequence"]
    return (
        [array, np.asarray(value), np.from_dlpack(value), bits.numpy(), outputs[0].numpy()],
        value.data_ptr() == shared.data_ptr() == array.ctypes.data,
        [getattr(one, fact)() for one in (value, *made, bits, *outputs) for fact in facts],
    )


@on_both
def test_binding_reads_and_writes_the_callers_memory(ort):
    session, x, y = ort.InferenceSession(ADDER), X.copy(), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("size")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    first = binding.copy_outputs_to_cpu()
    x *= 2
    binding.bind_ortvalue_input("w", ort.OrtValue.ortvalue_from_numpy(-W))
    session.run_with_iobinding(binding)
    return first, y, [value.numpy().copy() for value in binding.get_outputs()]


@on_both
def test_a_bound_state_is_updated_in_place(ort):
    session, state = ort.InferenceSession(ADDER), ort.OrtValue.ortvalue_from_numpy(X.copy())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_ortvalue_output("y", state)
    for _ in range(3):
        session.run_with_iobinding(binding)
    return state.numpy().copy()


@on_both
def test_run_async(ort):
    options, done = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session, results = ort.InferenceSession(ADDER, options), []
    for x in (X, X.T.copy()):
        session.run_async(["y"], {"x": x}, lambda *given: done.put(given), "mine")
        outputs, mine, error = done.get(timeout=60)
        results.append((outputs, mine, bool(error)))
    return results


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    ort.InferenceSession(ADDER).run(None, {"x": X}, options)


def bound_to(ort, name, array):
    session = ort.InferenceSession(ADDER)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output(name, ort.OrtValue.ortvalue_from_numpy(array))
    session.run_with_iobinding(binding)


def run_pair(ort, op, second):
    kind = {"f": "float", "i": "int64"}[second.dtype.kind]
    model = serialized(f"g (float[N] a, {kind}[K] b) => (y) {{ y = {op}(a, b) }}")
    ort.InferenceSession(model).run(None, {"a": W, "b": second})


MISTAKES = {
    "missing_input": lambda ort: ort.InferenceSession(ADDER).run(None, {}),
    "misnamed_input": lambda ort: ort.InferenceSession(ADDER).run(None, {"q": X}),
    "extra_input": lambda ort: ort.InferenceSession(ADDER).run(None, {"x": X, "q": X}),
    "rank": lambda ort: ort.InferenceSession(ADDER).run(None, {"x": W}),
    "size": lambda ort: ort.InferenceSession(ADDER).run(None, {"x": X.T}),
    "output_name": lambda ort: ort.InferenceSession(ADDER).run(["q"], {"x": X}),
    "broadcast": lambda ort: run_pair(ort, "Add", W[:2]),
    "index": lambda ort: run_pair(ort, "Gather", np.int64([9])),
    "terminated": terminated,
    "no_file": lambda ort: ort.InferenceSession("not/there.onnx"),
    "junk": lambda ort: ort.InferenceSession(b"junk"),
    "proto": lambda ort: ort.InferenceSession(adder()),
    "attribute": lambda ort: ort.InferenceSession(
        serialized("g (float x) => (y) { y = Neg<a = 1>(x) }")
    ),
    "misspelt_option": lambda ort: setattr(ort.SessionOptions(), "intra_op_threads", 1),
    "no_entry": lambda ort: ort.SessionOptions().get_session_config_entry("a"),
    "gpu": lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda"),
    "bound_to_another_shape": lambda ort: bound_to(ort, "y", W.copy()),
    "bound_to_no_output": lambda ort: bound_to(ort, "q", X.copy()),
}


@pytest.mark.parametrize("mistake", MISTAKES.values(), ids=MISTAKES.keys())
def test_mistakes_raise_the_same_types(mistake):
    with pytest.raises(Exception, match=".") as wanted:
        mistake(onnxruntime)
    state = recurra.ort.capi.onnxruntime_pybind11_state
    with pytest.raises(getattr(state, wanted.typename, wanted.type)) as got:
        mistake(recurra.ort)
    if wanted.type.__module__ != "builtins":
        assert isinstance(got.value, recurra.Error)
        assert str(got.value).split(" : ")[:3] == str(wanted.value).split(" : ")[:3]


def test_every_exception_exists():
    real = vars(onnxruntime.capi.onnxruntime_pybind11_state)
    names = [n for n, x in real.items() if isinstance(x, type) and issubclass(x, Exception)]
    assert len(names) > 10
    assert set(names) <= set(vars(recurra.ort.capi.onnxruntime_pybind11_state))


def test_another_thread_terminates_a_call():
    session = recurra.ort.InferenceSession(lstm_model(1024).SerializeToString())
    options, feeds = recurra.ort.RunOptions(), feeds_of(50_000, 1)
    threading.Timer(0.1, setattr, (options, "terminate", True)).start()
    with pytest.raises(recurra.ort.capi.onnxruntime_pybind11_state.Fail, match="terminate"):
        session.run(None, feeds, options)
    options.terminate = False
    assert session.run(None, feeds_of(2, 1), options)[0].shape == (2, 1, 1, 3)


def test_set_seed_chooses_the_random_numbers(monkeypatch):
    monkeypatch.setattr(recurra.ort._process.defaults, "seed", None)
    model = serialized("g (float[N] x) => (y) { y = RandomNormalLike(x) }")
    draws = []
    for seed in (1, 2, 1):
        recurra.ort.set_seed(seed)
        draws.append(recurra.ort.InferenceSession(model).run(None, {"x": W})[0].tolist())
    assert draws[0] == draws[2] != draws[1]


def test_shapes_are_the_declared_ones_once_the_file_has_changed(tmp_path):
    (path := tmp_path / "m.onnx").write_bytes(
        serialized("g (float[2] x) => (float[K] y) { y = Neg(x) }")
    )
    session = recurra.ort.InferenceSession(path)
    path.write_bytes(ADDER)
    assert described(session.get_outputs()) == [("y", "tensor(float)", ["K"])]


REFUSED = {
    "op": lambda ort: ort.InferenceSession(serialized("g (float x) => (y) { y = Frob(x) }")),
    "custom_ops": lambda ort: ort.SessionOptions().register_custom_ops_library("ops.so"),
    "class": lambda ort: ort.LoraAdapter(),
    "factory": lambda ort: ort.SparseTensor.sparse_coo_from_numpy(X),
    "strings": lambda ort: ort.OrtValue.ortvalue_from_numpy(np.array(["a"])),
}


@pytest.mark.parametrize("use", REFUSED.values(), ids=REFUSED.keys())
def test_what_is_lacking_is_refused(use):
    with pytest.raises(recurra.Error, match="NOT_IMPLEMENTED"):
        use(recurra.ort)
