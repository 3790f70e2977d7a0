import json
import os
import shutil
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import av
import httpx
import librosa
import numpy as np
import psutil
import pytest
import soundfile
import yaml
from browsing import MARKUP, PHONE, choose, download, give, no_toasts, press, serving, visiting
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from helpers import BIN, RATE, finish, free_port, noise, phrase, pitch_accuracy, start, vowel, write
from playwright.sync_api import expect

from melisma.app.server import sweep
from melisma.app.uploads import REFUSAL


@pytest.fixture(scope="module")
def app(run, tmp_path_factory):
    """The app, on a voice with markup in a singer's name and in its card."""
    home, port = tmp_path_factory.mktemp("app"), free_port()
    voice = shutil.copytree(run / "voice", home / "voice")
    config, card = (json.loads((voice / "config.json").read_text()), (voice / "README.md").read_text())
    config["singers"][1]["name"] = MARKUP
    (voice / "config.json").write_text(json.dumps(config))
    (voice / "README.md").write_text(card.replace("Consent: not stated", f"Consent: {MARKUP}"))
    limits = ["--max-minutes", 0.2, "--max-megabytes", 2]
    command = [BIN / "melisma", "app", voice, "--port", port, *limits, "--allow-host", "proxy.example"]
    with serving(command, port, home / "scratch", SPACE_HOST="a-b.hf.space,own.example") as served:
        yield *served, home / "scratch"


def request(address, song, downloads, **settings):
    client = Client(address, verbose=False, analytics_enabled=False, download_files=downloads)
    audio, _, notes = client.predict(handle_file(song), api_name="/convert", **settings)
    return soundfile.read(audio, dtype="float32")[0], notes


@pytest.mark.parametrize("route", ["/", "/config", "/gradio_api/info"])
def test_it_answers_a_proxy_and_a_space_but_no_other_name(app, route):
    hosts = ["localhost", "proxy.example", "a-b.hf.space", "own.example", "other.example"]
    assert [httpx.get(app[0] + route, headers={"host": host}).status_code for host in hosts] == [200] * 4 + [400]


def test_it_listens_on_loopback_alone_with_analytics_off(app):
    address, process, _ = app
    listening = {c.laddr.ip for c in psutil.Process(process.pid).net_connections() if c.status == psutil.CONN_LISTEN}
    assert listening == {"127.0.0.1"}
    assert json.load(urllib.request.urlopen(f"{address}/config"))["analytics_enabled"] is False


def test_the_api_gives_what_python_gives(app, voice, tmp_path):
    song = write(tmp_path / "a.wav", phrase(5), subtype="FLOAT")
    audio, notes = request(app[0], song, tmp_path, shift=-5, steps=2, blend_with=MARKUP, blend_share=0.25)
    np.testing.assert_allclose(audio, voice.convert(phrase(5), RATE, "alto:3,baritone:1", -5, steps=2), atol=2e-3)
    assert "outside the singer's range" in notes


@pytest.mark.slow
def test_eight_clients_at_once_each_get_their_own_result(app, tmp_path):
    songs = [vowel(200 * 1.1**n, 1 + n / 10) for n in range(8)]

    def visit(n):
        return request(app[0], write(tmp_path / f"{n}/song.wav", songs[n]), tmp_path / f"{n}", shift=0)[0]

    with ThreadPoolExecutor(8) as pool:
        for song, result in zip(songs, pool.map(visit, range(8)), strict=True):
            assert len(result) == len(song)
            assert pitch_accuracy(song, result) > 0.9


def test_a_bad_upload_gets_a_message_and_the_next_one_works(app, tmp_path):
    (tmp_path / "text.wav").write_text("not audio")
    with pytest.raises(AppError, match=r"Cannot use text\.wav: it is not audio"):
        request(app[0], tmp_path / "text.wav", tmp_path)
    with pytest.raises(AppError, match=r"limit of 0\.2 minutes"):
        request(app[0], write(tmp_path / "long.flac", vowel(200, 13)), tmp_path)
    with pytest.raises(ValueError, match="exceeds the maximum file size"):
        request(app[0], write(tmp_path / "large.wav", noise(11, 0.1), subtype="DOUBLE"), tmp_path)
    assert len(request(app[0], write(tmp_path / "good.mp3", vowel(200)), tmp_path)[0]) == RATE


def test_it_fetches_no_url(app, tmp_path):
    asked = []

    class Host(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with HTTPServer(("127.0.0.1", 0), Host) as host, ThreadPoolExecutor() as pool:
        pool.submit(host.serve_forever)
        url = f"http://127.0.0.1:{host.server_port}/song.wav"
        try:
            with pytest.raises(AppError, match="fetches nothing from a URL"):
                request(app[0], url, tmp_path)
            refused = httpx.get(f"{app[0]}/gradio_api/file={url}")
        finally:
            host.shutdown()
    assert (refused.status_code, refused.json()["detail"], asked) == (403, REFUSAL, [])


def test_old_files_are_swept_and_new_ones_kept(tmp_path):
    for name in ("old", "new"):
        write(tmp_path / name / "a.wav", vowel(200, 0.1))
    for path in (tmp_path / "old", tmp_path / "old/a.wav", tmp_path / "new"):
        os.utime(path, (0, 0))
    sweep(tmp_path, 60)
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


def test_an_app_that_only_converts_has_no_event_that_manages(app):
    config = json.load(urllib.request.urlopen(f"{app[0]}/config"))
    events = {event["api_name"] for event in config["dependencies"]}
    assert "convert" in events
    assert not events & {"train", "train_on", "resume_training", "stop_training", "rename", "remove", "pack", "unpack"}


@pytest.mark.slow
def test_a_visitor_converts_on_a_phone_and_is_told_each_mistake_beside_its_cause(app, tmp_path):
    song = phrase(6)
    with av.open(tmp_path / "my song.webm", "w") as video:
        frame = av.AudioFrame.from_ndarray(song[None], "flt", "mono")
        stream = video.add_stream("libopus", layout="mono")
        frame.sample_rate = RATE
        video.mux([*stream.encode(frame), *stream.encode(None)])
    (tmp_path / "lyrics.txt").write_text("la la")
    with visiting(app[0], PHONE, color_scheme="dark") as page:
        results, status = page.locator(".result"), page.locator("#status")
        expect(page.get_by_text("Train only on voices that you have the right to use")).to_be_visible()
        assert page.locator("#octave").bounding_box()["width"] > 200
        give(page, "source", tmp_path / "lyrics.txt", tmp_path / "my song.webm", write(tmp_path / "rest.wav", 0 * song))
        expect(page.locator("#song-note")).to_contain_text("Cannot use lyrics.txt: it is not audio")
        expect(page.locator("#song-note")).to_contain_text("Cannot use rest.wav: it is silent")
        page.get_by_role("button", name="Convert", exact=True).dblclick()
        expect(results.first).to_contain_text("Sung as alto, shifted by +12 semitones.")
        expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
        press(page, "Convert")
        expect(status).to_contain_text("That result is here already")
        file = download(page, page.locator(".download.lead"))
        assert file.suggested_filename == "my song - alto - +12.wav"
        assert pitch_accuracy(song, librosa.load(file.path(), sr=RATE)[0][: len(song)], 12) > 0.9

        page.get_by_label("Shift", exact=True).fill("99")
        page.get_by_label("Shift", exact=True).press("Enter")
        expect(status).to_contain_text("The shift must be semitones from -48 to 48")
        page.get_by_label("Shift", exact=True).fill("0")
        press(page, "Key, tuning and harmonies")
        page.get_by_label("Sections").fill(f"0 1 {app[2].parent / 'voice'}")  # which the command would load
        press(page, "Convert")
        expect(status).to_contain_text("This voice has no singer")
        page.get_by_label("Sections").fill("0 x alto")
        press(page, "Convert")
        expect(page.locator("#sections-note")).to_contain_text("line 1 does not start with two times")
        expect(results).to_have_count(1)
        no_toasts(page)

        page.get_by_label("Sections").fill("")
        choose(page, "Singer", MARKUP)
        press(page, "Try an example")
        expect(results.first).to_contain_text(f"Sung as {MARKUP}, with no shift.")
        address = f"{app[0]}/{page.locator('.download.lead').get_attribute('href')}"
        press(page, "Voices", "tab")
        expect(page.locator("#card")).to_contain_text(f"Consent: {MARKUP}")

        other = page.context.browser.new_page()
        other.goto(app[0])
        expect(other.locator("#results")).to_contain_text("Nothing to hear yet")
        expect(other.locator("#songs")).to_have_count(0)
        assert httpx.get(address).status_code == 200
        page.reload()
        deadline = time.monotonic() + 60
        while httpx.get(address).status_code == 200:  # until the app has noticed that the visitor left
            assert time.monotonic() < deadline
            page.wait_for_timeout(200)


def test_a_space_has_its_front_matter(cli, run, tmp_path):
    cli("export-space", run, "-o", tmp_path / "space", "--title", 'Ada: "live"\n---')
    front = yaml.safe_load((tmp_path / "space/README.md").read_text(encoding="utf-8").split("\n---\n")[0])
    pins = (tmp_path / "space/requirements.txt").read_text().split()
    assert (front["title"], front["sdk"], front["app_file"]) == ('Ada: "live" ---', "gradio", "app.py")
    assert front["python_version"] == "3.12.12"  # one of the two that ZeroGPU has
    assert f"gradio=={front['sdk_version']}" in pins
    assert [pin for pin in pins if "==" not in pin or {"+", "/"} & set(pin) or "melisma" in pin] == ["torch"]
    assert {path.name for path in (tmp_path / "space").iterdir()} == {
        "README.md",
        "app.py",
        "requirements.txt",
        "melisma",
        "voice",
    }


SPACES = """
import pathlib, sys
assert "torch" not in sys.modules

def GPU(function):
    def lent(*arguments, **options):
        pathlib.Path("lent").touch()
        return function(*arguments, **options)
    return __import__("functools").wraps(function)(lent)
"""


@pytest.mark.slow
def test_on_zerogpu_a_space_asks_for_the_gpu_to_convert(cli, run, tmp_path):
    cli("export-space", run, "-o", space := tmp_path / "space")
    (space / "spaces.py").write_text(SPACES)
    settings = {"cwd": space, "PYTHONPATH": "", "GRADIO_SERVER_PORT": (port := free_port()), "SPACES_ZERO_GPU": "true"}
    with serving([BIN / "python", "app.py"], port, tmp_path / "scratch", **settings) as (address, _):
        assert not (space / "lent").exists()
        assert len(request(address, write(tmp_path / "a.wav", vowel(200)), tmp_path)[0]) == RATE
    assert (space / "lent").exists()


@pytest.mark.slow
def test_a_space_starts_in_a_new_environment_outside_the_checkout(cli, run, tmp_path):
    cli("export-space", run, "-o", tmp_path / "space")
    alone = shutil.copy(tmp_path / "space/requirements.txt", tmp_path)  # as a Space installs it
    finish(start([BIN / "python", "-m", "venv", "venv"], cwd=tmp_path))
    finish(
        start(["venv/bin/pip", "install", "--quiet", "--no-compile", "-r", alone], cwd=tmp_path, PYTHONPATH=""),
        timeout=1500,
    )
    command, port = [tmp_path / "venv/bin/python", "app.py"], free_port()
    with serving(
        command, port, tmp_path / "scratch", cwd=tmp_path / "space", PYTHONPATH="", GRADIO_SERVER_PORT=port
    ) as (address, _):
        audio, _ = request(address, write(tmp_path / "a.wav", phrase(5)), tmp_path)
    assert pitch_accuracy(phrase(5), audio, 12) > 0.9
    shutil.rmtree(tmp_path / "venv")
