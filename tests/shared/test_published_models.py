"""Every published model gives ONNX Runtime's answers."""

import numpy as np
import pytest
from published import MODELS, load

import recurra
from support.optimised import LEVELS, save_optimised
from support.oracles import onnxruntime_session

# For the models with open sizes: the axis of each input that goes with the batch or the length.
BATCH_AXES = {
    "silero_vad_v6": {"input": 0, "state": 1},
    "silero_vad_v4": {"input": 0, "h": 1, "c": 1},
    "nnsplit_en": {"input": 0},
    "ppocr_en_number_rec": {"x": 0},
}
LENGTH_AXES = {
    "silero_vad_v6_seq": ({"input": 0}, [1, 2, 7, 50]),
    "silero_vad_v4": ({"input": 1}, [1024, 1536]),
    "nnsplit_en": ({"input": 1}, [2, 38, 1000]),
    "dfn3_enc": ({"feat_erb": 2, "feat_spec": 2}, [1, 3, 45]),
    "dfn3_df_dec": ({"emb": 1, "c0": 2}, [1, 3, 45]),
    "ppocr_en_number_rec": ({"x": 3}, [4, 15, 33, 100, 641]),
}


def open_both(name, threads=1):
    path, feeds = load(name)
    return recurra.Session(path, threads=threads), onnxruntime_session(path), feeds


def compare(name, ours, peer, feeds, steps):
    """Each engine carries its own state, so that drift shows."""
    state = MODELS[name].get("state") or {}
    outputs = [output.name for output in peer.get_outputs()]
    our_feeds, peer_feeds = dict(feeds), dict(feeds)
    for _ in range(steps if state else 1):
        got = dict(zip(outputs, ours.run(None, our_feeds), strict=True))
        wanted = dict(zip(outputs, peer.run(None, peer_feeds), strict=True))
        for output in outputs:
            assert got[output].shape == wanted[output].shape, output
            # Both round to float32 in different orders, through dozens of layers.
            bound = 2e-4 * max(1.0, float(np.abs(wanted[output]).max()))
            np.testing.assert_allclose(got[output], wanted[output], 0, bound, err_msg=output)
        for output, input_ in state.items():
            our_feeds[input_], peer_feeds[input_] = got[output], wanted[output]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", MODELS)
def test_model_matches_onnxruntime(name, threads):
    compare(name, *open_both(name, threads), steps=8)


@pytest.mark.parametrize("name", BATCH_AXES)
def test_other_batch_sizes(name):
    ours, peer, feeds = open_both(name)
    for batch in (2, 9):
        # Rolled, so that the rows differ.
        stacked = {
            key: np.concatenate([np.roll(feeds[key], 3 * row, -1) for row in range(batch)], axis)
            for key, axis in BATCH_AXES[name].items()
        }
        compare(name, ours, peer, feeds | stacked, steps=3)


@pytest.mark.parametrize("name", LENGTH_AXES)
def test_other_lengths(name):
    ours, peer, feeds = open_both(name)
    axes, lengths = LENGTH_AXES[name]
    for length in lengths:
        cut = {key: feeds[key].take(range(length), axis, mode="wrap") for key, axis in axes.items()}
        compare(name, ours, peer, feeds | cut, steps=3)


@pytest.mark.filterwarnings("ignore:.*layout of one CPU")
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", MODELS)
def test_what_onnxruntime_saves_when_it_optimises(name, level, tmp_path):
    path, feeds = load(name)
    ours = recurra.Session(save_optimised(path, level, tmp_path / "saved.onnx"), threads=1)
    compare(name, ours, onnxruntime_session(path), feeds, steps=2)
