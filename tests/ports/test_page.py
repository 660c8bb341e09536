"""examples/web in headless Chromium. RECURRA_SITE names the folder that `./dev web` serves."""

import functools
import http.server
import os
import re
import shutil
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect, sync_playwright

from support.audio import RATE, save_loudness_detector, tone, write_wav
from support.sequence_models import sequence_model

SITE = Path(os.environ["RECURRA_SITE"])
SHARED = Path(os.environ.get("RECURRA_SHARED", ""))
needs_shared = pytest.mark.skipif(not SHARED.name, reason="RECURRA_SHARED is not set")


@pytest.fixture(scope="module")
def address():
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=SITE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    microphone = write_wav(tmp_path_factory.mktemp("audio") / "in.wav", [tone(48000)], 48000)
    arguments = [
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)


@pytest.fixture
def page(browser, address, request):
    """Leaves a screenshot beside the site, to look at."""
    page, errors = browser.new_page(viewport={"width": 1000, "height": 720}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(address)
    yield page
    page.screenshot(path=SITE.with_name("screenshots") / f"{request.node.name}.png")
    page.close()
    assert errors == []


def process(page, model, wav):
    page.set_input_files("#model", model)
    page.set_input_files("#wav", wav)
    status = page.locator("#status")
    expect(status).not_to_contain_text(re.compile("Working|Now choose"), timeout=120_000)
    return status


def saved_result(page):
    with page.expect_download() as download:
        page.click("#save")
    return read_samples(download.value.path())


def read_samples(path):
    data = Path(path).read_bytes()
    return np.frombuffer(data, "<i2", offset=data.index(b"data") + 8) / 32768


def ink(page):
    """How many pixels of the result's plot are drawn on."""
    return page.evaluate("""() => {
        const plot = document.querySelector("#result");
        const { data } = plot.getContext("2d").getImageData(0, 0, plot.width, plot.height);
        return data.filter((alpha, index) => index % 4 === 3 && alpha > 0).length;
    }""")


def test_speech_is_found_in_a_file_of_another_rate(page, tmp_path):
    wav = write_wav(tmp_path / "in.wav", [tone(44100)] * 2, 44100, sample="i3")
    status = process(page, save_loudness_detector(tmp_path / "m.onnx"), wav)
    # The frame after the tone has its last 64 samples too.
    expect(status).to_contain_text("Speech: 0.51 to 1.31 s.")
    assert ink(page) > 10_000


def test_a_file_is_denoised_in_step_with_its_input(page, tmp_path):
    body = "enh = Mul(mix, {{.5}}) cache_out = Identity(cache)"
    model = sequence_model(body, "enh;cache_out", inputs="float[1,257,1,2] mix, float[3] cache")
    onnx.save(model, tmp_path / "m.onnx")
    status = process(page, tmp_path / "m.onnx", write_wav(tmp_path / "in.wav", [tone(RATE)]))
    expect(status).to_contain_text("Denoised 2.0 s")
    # Each WAV file rounds to 16 bits.
    np.testing.assert_allclose(saved_result(page), tone(RATE) / 2, rtol=0, atol=1e-4)


def test_the_microphone_is_heard(page, tmp_path):
    page.set_input_files("#model", save_loudness_detector(tmp_path / "m.onnx"))
    page.click("#microphone")
    for words in ("Listening: speech", "Listening: no speech", "Listening: speech"):
        page.wait_for_function(f"document.querySelector('#status').innerText.startsWith('{words}')")
    page.click("#microphone")
    expect(page.locator("#status")).to_contain_text("Stopped")
    assert ink(page) > 1000


def test_wrong_files_are_named(page, tmp_path):
    wav, model = write_wav(tmp_path / "in.wav", [tone(RATE)]), tmp_path / "m.onnx"
    expect(process(page, wav, wav)).to_contain_text("not an ONNX model")
    onnx.save(sequence_model("y = Relu(x)"), model)
    expect(process(page, model, wav)).to_contain_text("neither Silero VAD nor GTCRN")
    detector = save_loudness_detector(tmp_path / "detector.onnx")
    expect(process(page, detector, model)).to_contain_text("m.onnx is not sound")


@needs_shared
def test_gtcrn_gives_its_authors_result(page):
    status = process(page, SHARED / "models/gtcrn_simple.onnx", SHARED / "data/gtcrn_noisy.wav")
    expect(status).to_contain_text("Denoised")
    wanted = read_samples(SHARED / "data/gtcrn_enhanced.wav")
    # They reflect the signal at its ends, where a live one has zeros, so the first second differs.
    error = (saved_result(page)[: len(wanted)] - wanted)[RATE : -RATE // 10]
    assert 10 * np.log10(np.sum(wanted**2) / np.sum(error**2)) > 40


@needs_shared
@pytest.mark.parametrize("name", ["silero_vad_v6", "silero_vad_v4"])
def test_silero_finds_speech(page, name):
    status = process(page, SHARED / f"models/{name}.onnx", SHARED / "data/speech.wav")
    expect(status).to_contain_text("Speech: 0.")
