import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from torch.nn import functional

import recurra
from support.models import op_model
from support.oracles import assert_close, check_gradients, run_onnxruntime, run_recurra
from support.windows import check_against_pytorch

COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]
SAMPLINGS = {
    **{
        rounding: {"mode": "nearest", "nearest_mode": rounding}
        for rounding in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
    },
    "linear": {"mode": "linear"},
    "linear_antialias": {"mode": "linear", "antialias": 1},
    "cubic": {"mode": "cubic"},
    "cubic_inside": {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5},
    "cubic_antialias": {"mode": "cubic", "antialias": 1},
}


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("sampling", SAMPLINGS.values(), ids=SAMPLINGS.keys())
def test_resize_matches_the_reference(sampling, coordinates):
    rng = np.random.default_rng(0)
    # Scales and regions that binary floats hold exactly, so that ties fall one way.
    for scales in [(2, 0.5), (0.25, 4), (1, 0.125), (1.75, 0.625)]:
        roi = np.array([0.25, -0.125, 0.75, 1.125]) if "crop" in coordinates else None
        inputs = [rng.standard_normal((5, 2, 8)), roi, np.array(scales, np.float32)]
        model, feeds = op_model(
            "Resize",
            inputs,
            constant=(1,),
            axes=[0, -1],
            coordinate_transformation_mode=coordinates,
            extrapolation_value=7.0,
            **sampling,
        )
        wanted = ReferenceEvaluator(model).run(None, feeds)[0]
        # The reference works out its weights in float32.
        assert_close(run_recurra(model, feeds)[0], wanted, 1e-5, str(scales))
    check_gradients(model, feeds, ["x0"])


@pytest.mark.parametrize("size", [(40, 91), (7, 10)])
@pytest.mark.parametrize(
    ("mode", "attributes"),
    [
        ("nearest", {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}),
        ("bilinear", {"mode": "linear"}),
        ("bicubic", {"mode": "cubic"}),
    ],
)
def test_resize_matches_pytorch(mode, attributes, size):
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal((2, 9, 16, 33), np.float32), None, None, np.array([2, 9, *size])]
    model, feeds = op_model("Resize", inputs, constant=(3,), **attributes)
    check_against_pytorch(
        model, feeds, lambda x: functional.interpolate(x, size, mode=mode), rng, threads=2
    )


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("op_type", "opset", "scales"),
    [
        ("Upsample", 7, [1, 1, 2, 3]),
        ("Upsample", 9, [1, 1, 1.5, 2.7]),
        ("Resize", 10, [1, 1, 0.6, 0.7]),
        ("Resize", 10, [1, 1, 1 / 3, 2]),
    ],
)
def test_early_forms_match_onnxruntime(op_type, opset, scales, mode):
    x = np.random.default_rng(0).standard_normal((1, 2, 9, 10), np.float32)
    scales = np.array(scales, np.float32)
    if opset == 7:
        model, feeds = op_model(op_type, [x], opset=opset, mode=mode, scales=scales.tolist())
    else:
        model, feeds = op_model(op_type, [x, scales], opset=opset, mode=mode)
    assert_close(run_recurra(model, feeds)[0], run_onnxruntime(model, feeds)[0], 1e-5)


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.float16, np.int64])
def test_nearest_keeps_any_type(dtype):
    x = np.array([[0, 2**62 + 1 if dtype == np.int64 else 1, 0]]).astype(dtype)
    got = run_recurra(*op_model("Resize", [x, None, np.array([2, 3], np.float32)]))[0]
    np.testing.assert_array_equal(got, x.repeat(2, 0).repeat(3, 1), strict=True)


def test_integers_are_rounded_and_saturate():
    x = np.array([0, 0, 255, 255], np.uint8)
    inputs = [x, None, np.array([3], np.float32)]
    exact = run_recurra(*op_model("Resize", [x.astype(float), *inputs[1:]], mode="cubic"))[0]
    assert exact.max() > 256
    got = run_recurra(*op_model("Resize", inputs, mode="cubic"))[0]
    np.testing.assert_array_equal(got, exact.round().clip(0, 255).astype(np.uint8), strict=True)


@pytest.mark.parametrize(
    ("scales", "sizes", "attributes", "text"),
    [
        (None, None, {}, "one or the other"),
        ([1, 2], [2, 2], {}, "one or the other"),
        ([2], None, {}, "1 scales and 0 sizes for 2 axes"),
        ([1, np.nan], None, {}, "a scale is"),
        ([1, 1e30], None, {}, "would be resized"),
        (None, [2, -1], {}, "would be resized"),
        (None, [2, 2**40], {}, "max_tensor_bytes"),
        ([1, 2], None, {"axes": [1, -1]}, "each axis once"),
        ([1, 2], None, {"mode": "area"}, "one of: nearest, linear, cubic"),
        ([1, 2], None, {"coordinate_transformation_mode": "tf_crop_and_resize"}, "roi has 0"),
    ],
)
def test_bad_resizes_are_refused(scales, sizes, attributes, text):
    inputs = [np.ones((2, 3), np.float32), None, scales and np.array(scales, np.float32), sizes]
    with pytest.raises(recurra.Error, match=text):
        run_recurra(*op_model("Resize", inputs, **attributes))
