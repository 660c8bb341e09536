"""Published models as streams, against ONNX Runtime."""

import numpy as np
import pytest
from published import MODELS, load, path_of

import recurra
from recurra import _core
from recurra._cli.state_pairs import Port, likely_state_pairs
from support.oracles import assert_close, run_onnxruntime
from support.sequence_models import chunk_bounds

# What is left of float32 rounding after dozens of layers and steps.
TOLERANCE = 2e-4
# The time axis of each input, then of each output, then the state that the model carries itself.
WHOLE_SEQUENCE = {
    "dfn3_df_dec": ({"emb": 1, "c0": 2}, [1, 1], {}),
    "dfn3_enc": ({"feat_erb": 2, "feat_spec": 2}, [2, 2, 2, 2, 1, 2, 1], {}),
    "silero_vad_v6_seq": ({"input": 0}, [0], {"hn": "h", "cn": "c"}),
}
STATEFUL = [
    "silero_vad_v6",
    "silero_vad_v4",
    "silero_vad_v6_seq",
    "dtln_1",
    "dtln_2",
    "gtcrn",
    "ulunas",
]


@pytest.mark.parametrize("by_frame", [True, False])
@pytest.mark.parametrize("name", WHOLE_SEQUENCE)
def test_chunks_equal_the_whole_sequence(name, by_frame):
    path, feeds = load(name)
    time_axes, output_axes, state = WHOLE_SEQUENCE[name]
    feeds |= {input_: np.zeros_like(feeds[input_]) for input_ in state.values()}
    frames = next(feeds[input_].shape[axis] for input_, axis in time_axes.items())
    bounds = (
        (slice(t, t + 1) for t in range(frames))
        if by_frame
        else chunk_bounds(np.random.default_rng(0), frames)
    )
    stream = recurra.Session(path).stream(state, time_axes)
    steps = [
        stream.step(
            {i: feeds[i][(slice(None),) * axis + (chunk,)] for i, axis in time_axes.items()}
        )
        for chunk in bounds
    ]
    wanted = run_onnxruntime(path, feeds)[: len(output_axes)]
    for output, axis, whole in zip(steps[0], output_axes, wanted, strict=True):
        assert_close(
            np.concatenate([step[output] for step in steps], axis), whole, TOLERANCE, output
        )


@pytest.mark.parametrize("name", STATEFUL)
def test_state_is_carried_and_reset(name):
    path, feeds = load(name)
    state = MODELS[name]["state"]
    data = {input_: x for input_, x in feeds.items() if input_ not in state.values()}
    session = recurra.Session(path)
    names = [output.name for output in session.get_outputs()]
    stream = session.stream(state=state)
    first = stream.step(data)
    stream.reset([0])
    carried = {input_: np.zeros_like(feeds[input_]) for input_ in state.values()}
    for step in range(3):
        wanted = dict(zip(names, run_onnxruntime(path, data | carried), strict=True))
        carried = {input_: wanted[output] for output, input_ in state.items()}
        for output, got in stream.step(data).items():
            assert_close(got, wanted[output], TOLERANCE, output)
            assert step > 0 or np.array_equal(got, first[output])


@pytest.mark.parametrize("name", ["silero_vad_v6", "silero_vad_v4"])
def test_rows_of_a_voice_detector_are_independent(name):
    path, feeds = load(name)
    state = MODELS[name]["state"]
    data = {"input": np.repeat(feeds["input"], 2, axis=0), "sr": feeds["sr"]}
    stream = recurra.Session(path).stream(state=state)
    first, second = (stream.step(data)["output"] for _ in range(2))
    stream.reset()
    stream.step(data)
    stream.reset([1])
    np.testing.assert_array_equal(stream.step(data)["output"], [second[0], first[1]])


@pytest.mark.parametrize(("name", "axis"), [("nnsplit_en", 1), ("ppocr_en_number_rec", 3)])
def test_models_that_look_ahead_are_refused(name, axis):
    path, feeds = load(name)
    with pytest.raises(recurra.Error, match=r"node .* cannot stream"):
        recurra.Session(path).stream(time_axes=dict.fromkeys(feeds, axis)).step(feeds)


def test_inspect_finds_exactly_the_state_pairs():
    for name, entry in MODELS.items():
        facts = _core.describe_model(path_of(name), _core.Options())
        inputs, outputs = ([Port(*port) for port in facts[side]] for side in ("inputs", "outputs"))
        assert likely_state_pairs(inputs, outputs) == entry["state"], name
