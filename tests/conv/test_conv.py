import numpy as np
import pytest
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator

import recurra
from support.models import make_model, op_model
from support.oracles import (
    assert_close,
    check_gradients,
    engine_gradients,
    run_onnxruntime,
    run_recurra,
)
from support.windows import ConvCase, check_against_pytorch, random_conv

SAME = (1, 1, 1, 1)

# Large enough to be cut into blocks and shared among threads.
CASES = {
    "pointwise": ConvCase((20, 171), (1, 1), inputs=24, outputs=50),
    "dense_3x3": ConvCase((37, 45), (3, 3), batch=2, inputs=33, outputs=22, pads=SAME),
    "dense_3x3_deep": ConvCase((6, 41), (3, 3), batch=2, inputs=70, outputs=50, pads=SAME),
    "dense_3x3_unpadded": ConvCase((19, 36), (3, 3), inputs=48, outputs=48),
    "dense_3x3_of_one_row": ConvCase((1, 99), (3, 3), inputs=64, outputs=48, pads=SAME),
    "dense_3x3_dilated": ConvCase((21, 38), (3, 3), inputs=40, outputs=33, dilations=(2, 3)),
    "one_channel": ConvCase((70, 129), (3, 3), batch=3, outputs=32, pads=SAME),
    "depthwise_of_narrow_rows": ConvCase((13, 3), (5, 5), batch=2, groups=37, pads=(2,) * 4),
    "depthwise_of_large_planes": ConvCase((90, 130), (5, 5), groups=7, pads=(2, 2, 2, 2)),
    "depthwise_of_two_rows": ConvCase((2, 165), (5, 5), groups=70, pads=(2, 2, 2, 2)),
    "depthwise_strided": ConvCase((31, 97), (3, 3), groups=40, strides=(2, 2), pads=SAME),
    "depthwise_strided_down": ConvCase((9, 70), (5, 5), groups=9, strides=(2, 1), pads=(2,) * 4),
    "depthwise_of_one_position": ConvCase((5,), (3,), batch=3, groups=301, dilations=(2,)),
    "long_row": ConvCase((9003,), (7,), inputs=9, outputs=5, pads=(3, 3)),
    "long_row_strided": ConvCase((9003,), (4,), inputs=3, outputs=6, strides=(2,), pads=(1, 2)),
    "wide_dilation": ConvCase((40,), (3,), inputs=4, outputs=4, dilations=(300,), pads=(600, 0)),
    "spectrogram": ConvCase((832,), (256,), batch=41, outputs=258, strides=(128,)),
    "short_rows_in_a_batch": ConvCase((4,), (3,), batch=77, inputs=65, outputs=64, pads=(1, 1)),
    "one_position": ConvCase((1,), (3,), inputs=600, outputs=515, pads=(1, 1)),
    "causal_down_the_rows": ConvCase(
        (32, 96), (5, 1), inputs=8, outputs=5, groups=2, pads=(4, 0, 0, 0)
    ),
    "windows_wholly_in_padding": ConvCase((2, 9), (1, 2), inputs=2, outputs=3, pads=(3, 12, 4, 11)),
    "overlap_add": ConvCase((30,), (256,), inputs=66, strides=(64,), transposed=True),
    "upsampling_by_phases": ConvCase(
        (9, 14), (3, 4), inputs=17, outputs=19, strides=(2, 3), pads=(1, 4, 0, 2), transposed=True
    ),
    "upsampling": ConvCase(
        (12, 33), (3, 3), inputs=16, outputs=9, strides=(2, 2), pads=SAME, transposed=True
    ),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_large_convolutions_match_pytorch(case, threads):
    rng = np.random.default_rng(0)
    model, feeds = case.model(case.arrays(rng, np.float32))
    check_against_pytorch(model, feeds, case.pytorch, rng, threads=threads)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_random_convolutions_match_pytorch(seed, transposed, dtype):
    rng = np.random.default_rng([seed, transposed, np.dtype(dtype).itemsize])
    for _ in range(40 if dtype == np.float32 else 15):
        case = random_conv(rng, transposed=transposed)
        model, feeds = case.model(case.arrays(rng, dtype))
        check_against_pytorch(model, feeds, case.pytorch, rng, label=str(case))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_constant_weights_and_channels_last_inputs(seed, transposed):
    rng = np.random.default_rng(seed)
    for _ in range(40):
        case = random_conv(rng, transposed=transposed)
        arrays = case.arrays(rng, np.float32)
        wanted = run_recurra(*case.model(arrays))[0]
        weights = dict(zip("wb", arrays[1:], strict=False))
        feeds = {"x": np.ascontiguousarray(np.moveaxis(arrays[0], 1, -1))}
        rank = arrays[0].ndim
        nodes = [
            helper.make_node("Transpose", ["x"], ["t"], perm=[0, rank - 1, *range(1, rank - 1)]),
            helper.make_node(case.op_type, ["t", *weights], ["y"], **case.attributes()),
        ]
        got = run_recurra(make_model(nodes, feeds, ["y"], weights), feeds)[0]
        assert_close(got, wanted, 1e-5, str(case))


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_constant_weights_give_the_same_answer(case):
    arrays = case.arrays(np.random.default_rng(1), np.float32)
    got = run_recurra(*case.model(arrays, constant=(1, 2)))[0]
    assert_close(got, run_recurra(*case.model(arrays))[0], 1e-5)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize("strides", [(1, 1), (2, 3)])
def test_auto_pad_matches_onnxruntime(op_type, auto_pad, strides):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(s).astype(np.float32) for s in [(2, 3, 7, 11), (3, 3, 2, 4)]]
    model, feeds = op_model(op_type, arrays, auto_pad=auto_pad, strides=strides)
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-5)


@pytest.mark.parametrize("output_shape", [(9, 12), (10, 13), (8, 9), (5, 14)])
def test_output_shape_matches_onnxruntime(output_shape):
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(s).astype(np.float32) for s in [(1, 2, 4, 4), (2, 3, 3, 3)]]
    model, feeds = op_model("ConvTranspose", arrays, output_shape=output_shape, strides=(2, 3))
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-5)


def test_four_spatial_axes():
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(s) for s in [(1, 2, 3, 2, 3, 4), (2, 2, 2, 1, 2, 2)]]
    model, feeds = op_model("Conv", arrays, pads=[1, 0, 0, 1, 0, 1, 0, 0], strides=[2, 1, 1, 2])
    assert_close(run_recurra(model, feeds)[0], ReferenceEvaluator(model).run(None, feeds)[0], 1e-12)
    check_gradients(model, feeds)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
def test_empty_inputs(op_type):
    bias = np.array([1, 2], np.float32)
    no_batch = [np.ones((0, 2, 5), np.float32), np.ones((2, 2, 1), np.float32), bias]
    assert run_recurra(*op_model(op_type, no_batch))[0].shape == (0, 2, 5)
    w = np.ones((2, 0, 1) if op_type == "Conv" else (0, 2, 1), np.float32)
    got = run_recurra(*op_model(op_type, [np.ones((1, 0, 3), np.float32), w, bias]))[0]
    np.testing.assert_array_equal(got, [[[1, 1, 1], [2, 2, 2]]])


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_nan_stays_in_its_batch_item(case):
    x, *weights = case.arrays(np.random.default_rng(0), np.float32)
    x = np.concatenate([x[:1], np.full_like(x[:1], np.nan), x[:1]])
    y = run_recurra(*case.model([x, *weights], constant=(1, 2)))[0]
    assert np.isnan(y[1]).any()
    assert np.isfinite(y[::2]).all()


REFUSALS = {
    "channels": ([(1, 3, 8), (4, 2, 3)], {}, "X has 3 channels .* W expects 2"),
    "short_input": ([(1, 2, 2), (4, 2, 3)], {}, "spans 3 positions.* longer input"),
    "rank": ([(1, 2, 8), (4, 2, 3, 3)], {}, "one rank"),
    "no_spatial_axis": ([(1, 2), (4, 2)], {}, "batch axis"),
    "bias": ([(1, 2, 8), (4, 2, 3), (3,)], {}, "B has shape"),
    "zero_group": ([(1, 2, 8), (4, 2, 3)], {"group": 0}, "group is 0"),
    "uneven_groups": ([(1, 6, 8), (4, 2, 3)], {"group": 3}, "group divides"),
    "zero_stride": ([(1, 2, 8), (4, 2, 3)], {"strides": [0]}, "strides holds 0"),
    "huge_dilation": ([(1, 2, 8), (4, 2, 3)], {"dilations": [2**62]}, "dilations holds"),
    "huge_padding": ([(1, 2, 8), (4, 2, 3)], {"pads": [2**30, 2**30]}, "max_tensor_bytes"),
    "too_few_pads": ([(1, 2, 8), (4, 2, 3)], {"pads": [1]}, "pads has 1 values"),
    "kernel_shape": ([(1, 2, 8), (4, 2, 3)], {"kernel_shape": [2]}, "kernel_shape is"),
    "no_taps": ([(1, 2, 8), (4, 2, 0)], {}, "at least one tap"),
    "auto_pad": ([(1, 2, 8), (4, 2, 3)], {"auto_pad": "SAME"}, "auto_pad is"),
    "both_pads": ([(1, 2, 8), (4, 2, 3)], {"auto_pad": "VALID", "pads": [1, 1]}, "both"),
}


@pytest.mark.parametrize(("shapes", "attributes", "text"), REFUSALS.values(), ids=REFUSALS.keys())
def test_bad_convolutions_are_refused(shapes, attributes, text):
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    with pytest.raises(recurra.Error, match=text):
        run_recurra(*op_model("Conv", arrays, constant=(1, 2), **attributes))


@pytest.mark.parametrize("seed", range(4))
def test_random_deep_convolutions_match_pytorch(seed):
    """Channels and widths at which Winograd's method is chosen."""
    rng = np.random.default_rng(seed)
    for _ in range(8):
        taps = int(rng.choice([3, 3, 4, 5, 6, 9, 11, 14]))
        rows = tuple(rng.integers(1, 4, rng.integers(2)).tolist())
        case = ConvCase(
            size=(*(row + 3 for row in rows), int(rng.integers(60, 130))),
            kernel=(*rows, taps),
            batch=int(rng.integers(1, 4)),
            inputs=int(rng.integers(40, 70)),
            outputs=int(rng.integers(40, 70)),
            strides=(*rng.integers(1, 3, len(rows)).tolist(), 1),
            pads=tuple(rng.integers(0, 3, 2 * len(rows) + 2).tolist()),
        )
        arrays = case.arrays(rng, np.float32)
        check_against_pytorch(*case.model(arrays), case.pytorch, rng, label=str(case), threads=2)
        wanted = case.pytorch(*(torch.tensor(x, dtype=torch.float64) for x in arrays)).numpy()
        got = run_recurra(*case.model(arrays, constant=(1, 2)))[0]
        assert_close(got, wanted, 1e-5, str(case))


@pytest.mark.parametrize("seed", range(4))
def test_random_square_filters_match_pytorch(seed):
    """Sizes at which Winograd's method runs along both axes."""
    rng = np.random.default_rng(seed)
    for _ in range(6):
        case = ConvCase(
            size=tuple(rng.integers(14, 40, 2).tolist()),
            kernel=(3, 3),
            batch=int(rng.integers(1, 4)),
            inputs=int(rng.integers(16, 70)),
            outputs=int(rng.integers(16, 70)),
            dilations=tuple(rng.choice([1, 1, 2, 3], 2).tolist()),
            pads=tuple(rng.integers(0, 4, 4).tolist()),
        )
        arrays = case.arrays(rng, np.float32)
        check_against_pytorch(*case.model(arrays), case.pytorch, rng, label=str(case), threads=3)
        wanted = case.pytorch(*(torch.tensor(x, dtype=torch.float64) for x in arrays)).numpy()
        got = run_recurra(*case.model(arrays, constant=(1, 2)))[0]
        assert_close(got, wanted, 1e-5, str(case))


@pytest.mark.parametrize("name", ["one_channel", "long_row", "dense_3x3"])
def test_the_weights_gradient_does_not_depend_on_the_threads(name):
    rng, case = np.random.default_rng(0), CASES[name]
    model, feeds = case.model(case.arrays(rng, np.float32))
    dy = rng.standard_normal(run_recurra(model, feeds)[0].shape, np.float32)
    alone, shared = (
        list(engine_gradients(model, feeds, {model.graph.output[0].name: dy}, threads=n).values())
        for n in (1, 5)
    )
    np.testing.assert_array_equal(shared[1], alone[1])
