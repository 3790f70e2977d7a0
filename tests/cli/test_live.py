"""`melisma live`, on pipes, and through PortAudio on a PulseAudio server of the test's own."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time

import huggingface_hub.constants
import numpy as np
import pytest
from helpers import RATE, finish, phrase, praat_pitch, start, vowel, write

LIVE = [sys.executable, "-m", "melisma", "live"]
needs_pulse = pytest.mark.skipif(not shutil.which("pulseaudio"), reason="needs pulseaudio and libasound2-plugins")


@pytest.mark.parametrize("pcm", ["s16le", pytest.param("f32le", marks=pytest.mark.slow)])
def test_raw_pcm_goes_through_a_pipe(pcm, run, voice):
    dtype, scale = ("<i2", 2**15) if pcm == "s16le" else ("<f4", 1)
    song, stream = (phrase(seconds=1) * scale).astype(dtype), voice.stream(48_000, "alto", 3)
    options = ["--input", "-", "--output", "-", "--rate", "48000", "--pcm", pcm, "--singer", "alto", "--shift", "3"]
    done = subprocess.run([*LIVE, run, *options], input=song.tobytes(), capture_output=True, check=True, timeout=120)
    wanted = stream.process(np.concatenate([song / scale, np.zeros(stream.latency)]))
    assert np.frombuffer(done.stdout, dtype) / scale == pytest.approx(wanted, abs=1e-3)
    assert f"{stream.latency} samples late".encode() in done.stderr


def test_mistakes_are_named(cli, run):
    assert "Name a voice" in cli("live", succeeds=False)
    assert "both ends" in cli("live", run, "--input", "-", succeeds=False)


def test_a_closed_input_is_named(run):
    output = finish(start(["sh", "-c", '"$@" <&-', "sh", *LIVE, run, "--input", "-", "--output", "-"]), succeeds=False)
    assert output.splitlines() == [output.strip()]
    assert "nothing is piped to it" in output


@pytest.fixture
def sound_server(tmp_path_factory):
    """The ALSA devices `mic` and `speakers`, each a null sink of the server. Yields the environment and the server."""
    home = tmp_path_factory.mktemp("pulse")
    devices = {"mic": "mic.monitor", "speakers": "speakers"}
    (home / ".asoundrc").write_text("".join(f'pcm.{k} {{ type pulse device "{v}" }}\n' for k, v in devices.items()))
    environment = {
        "XDG_RUNTIME_DIR": str(home),
        "XDG_CONFIG_HOME": str(home),
        "PULSE_SERVER": f"unix:{home}/socket",
        "HF_HOME": huggingface_hub.constants.HF_HOME,
        "HOME": str(home),
    }
    modules = [f"module-null-sink sink_name={name} rate=48000 norewinds=1" for name in devices]
    modules.append(f"module-native-protocol-unix socket={home}/socket auth-anonymous=1")
    options = ["-n", "--exit-idle-time=-1", "--use-pid-file=no", *(f"--load={module}" for module in modules)]
    server = start(["pulseaudio", *options], home, **environment)
    while not (home / "socket").exists():
        assert server.poll() is None, server.communicate()[0]
        time.sleep(0.05)
    yield environment, server
    server.kill()
    server.communicate()


def frames_on_the_fifth(recording):
    samples = np.fromfile(recording, "<f4")
    left, right = samples[: len(samples) // 2 * 2].reshape(-1, 2).T
    assert np.array_equal(left, right)
    return (np.abs(praat_pitch(left) / 329.6 - 1) < 0.02).sum()


def read_until(process, words):
    lines = []
    while not lines or words not in lines[-1]:
        lines.append(process.stdout.readline())
        assert lines[-1], "".join(lines)
    return "".join(lines)


@needs_pulse
@pytest.mark.parametrize(
    ("rate", "ending"), [(48_000, "unplugged"), pytest.param(16_000, "ctrl-c", marks=pytest.mark.slow)]
)
def test_it_sings_between_two_devices_and_stops_cleanly(rate, ending, run, sound_server, tmp_path):
    environment, server = sound_server
    assert re.search("mic.*speakers", finish(start([*LIVE, "--list-devices"], **environment)), re.S)
    options = ["--input", "mic", "--output", "speakers", "--singer", "alto", "--rate", str(rate)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    # Generous times, since other tests share the machine.
    command = [*LIVE, run, *options, "--block-ms", "200", "--buffer-ms", "400"]
    with subprocess.Popen(command, env=os.environ | environment, text=True, **pipes) as live:
        try:
            assert re.search(r"level +-120 dBFS \| load +\d+% \| latency \d+ ms \| dropouts", read_until(live, "level"))
            print("singer nobody\nshift 7", file=live.stdin, flush=True)
            assert "has no singer 'nobody'" in read_until(live, "The shift is now 7")
            raw = ["--device=speakers.monitor", "--format=float32le", f"--rate={RATE}", "--channels=2", "--raw"]
            recorder = start(["parec", *raw, "--latency-msec=50", tmp_path / "heard"], **environment)
            note = write(tmp_path / "note.wav", np.stack([vowel(220, 3), 2 * vowel(155, 3)], 1))  # and a guitar
            for _ in range(10):  # on a busy machine, some of it drops out
                finish(start(["paplay", "--device=mic", note], **environment))
                if frames_on_the_fifth(tmp_path / "heard") > 86:
                    break
            recorder.terminate()
            recorder.communicate()
            server.terminate() if ending == "unplugged" else live.send_signal(signal.SIGINT)
            output = live.communicate(timeout=60)[0]
        finally:
            live.kill()
    assert frames_on_the_fifth(tmp_path / "heard") > 86
    assert "Traceback" not in output
    assert (live.returncode, "went away" in output) == ((1, True) if ending == "unplugged" else (0, False))


@needs_pulse
def test_without_a_device_it_says_so(run, tmp_path):
    (tmp_path / "alsa.conf").write_text("pcm.absent { type pulse }")
    nowhere = {"ALSA_CONFIG_PATH": tmp_path / "alsa.conf", "PULSE_SERVER": f"unix:{tmp_path}/none"}
    assert "There is no audio input device" in finish(start([*LIVE, run], **nowhere), succeeds=False)
    assert "Cannot use 7 as the input" in finish(start([*LIVE, run, "--input", "7"], **nowhere), succeeds=False)
