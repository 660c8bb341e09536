import numpy as np
import pytest
from onnx import TensorProto

import recurra
from support.models import op_model
from support.oracles import assert_close, run_onnxruntime, run_recurra

WINDOWS = {"HannWindow": np.hanning, "HammingWindow": np.hamming, "BlackmanWindow": np.blackman}


@pytest.mark.parametrize("op", WINDOWS)
@pytest.mark.parametrize("size", [0, 1, 2, 400])
@pytest.mark.parametrize("periodic", [0, 1])
def test_windows_are_numpys(op, size, periodic):
    attributes = {"periodic": periodic, "output_datatype": TensorProto.DOUBLE}
    [got] = run_recurra(*op_model(op, [np.int32(size)], opset=29, **attributes))
    np.testing.assert_allclose(got, WINDOWS[op](size + periodic)[:size], 0, 1e-14, strict=True)


def mel_model(bands, length, rate, lowest, highest):
    return op_model(
        "MelWeightMatrix", [*np.int64([bands, length, rate]), *np.float32([lowest, highest])]
    )


@pytest.mark.parametrize(
    "settings", [(80, 400, 16000, 0, 8000), (40, 512, 16000, 125, 7600), (128, 65, 44100, 20, 9e3)]
)
def test_mel_weights_are_onnx_runtimes(settings):
    model = mel_model(*settings)
    assert_close(run_recurra(*model)[0], run_onnxruntime(*model)[0], 1e-7)


@pytest.mark.parametrize("edges", [(-1, 100), (300, 200), (0, 16000), (0, np.nan), (0, np.inf)])
def test_mel_edges_outside_the_spectrum_are_refused(edges):
    with pytest.raises(recurra.Error, match="from 0 to half that rate"):
        run_recurra(*mel_model(40, 512, 16000, *edges))
