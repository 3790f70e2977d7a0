"""What other systems and libraries do, with stand-ins for those that are not here."""

import fnmatch
import json
import os
import subprocess
import sys
import tomllib
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from helpers import ROOT
from packaging.requirements import Requirement
from toy import ToyTrainer, toy_config

from melisma import MelismaError
from melisma.audio.devices import find_device, opened, portaudio
from melisma.features.separation import require_separator
from melisma.io.devices import pick_device
from melisma.io.hub import locate_model
from melisma.io.text import write_text
from melisma.modules.quantised import quantised
from melisma.training import jobs


@pytest.mark.parametrize(
    ("card", "built", "chosen"),
    [
        ((6, 1), "sm_75 sm_80 sm_120 compute_120", "cpu"),
        ((12, 0), "sm_75 sm_80 sm_90", "cpu"),
        ((12, 0), "sm_75 sm_90 compute_90", "cuda"),
        ((8, 9), "sm_80 sm_86 sm_90", "cuda"),
        ((10, 0), "sm_90a sm_100", "cuda"),
        ((9, 4), "gfx90a gfx942", "cuda"),
    ],
)
def test_a_card_without_kernels_gives_way_to_the_cpu(monkeypatch, said, card, built, chosen):
    answers = {"is_available": True, "device_count": 1, "get_device_capability": card, "get_arch_list": built.split()}
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert pick_device().type == chosen
    assert [f"no kernels for CUDA card 0, of compute capability {card[0]}" in line for line in said] == [True] * (
        chosen == "cpu"
    )
    if chosen == "cpu":
        with pytest.raises(MelismaError, match="no kernels"):
            pick_device("cuda")


@pytest.mark.parametrize(("macos", "chosen"), [((14, 6), "cpu"), ((15, 0), "cpu"), ((15, 1), "mps")])
def test_apples_gpu_is_used_from_macos_15_1(monkeypatch, said, macos, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.mps, "is_macos_or_newer", lambda *version: macos >= version)
    assert (pick_device().type, "macOS 15.1" in "".join(said)) == (chosen, chosen == "cpu")


@pytest.mark.parametrize(("precision", "in_the_step"), [("fp32", False), ("auto", True)])
def test_tf32_is_on_only_in_a_step_that_allows_it(tmp_path, monkeypatch, precision, in_the_step):
    def switches():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    seen, before = {}, switches()

    class Watching(ToyTrainer):
        def before_training(self):
            seen["outside"] = switches()
            self.weights.live["critic"].register_forward_hook(lambda *_: seen.update(step=switches()))

    Watching(toy_config(tmp_path, "train.max_steps=1", f"train.precision={precision}")).run()
    assert seen == {"outside": (False, False), "step": (in_the_step, in_the_step)}
    assert switches() == before


@pytest.mark.parametrize("machine", ["aarch64", "arm64"])
def test_arm_keeps_its_floats_whatever_engine_torch_names(monkeypatch, machine):
    monkeypatch.setattr("platform.machine", lambda: machine)
    network = torch.nn.Sequential(torch.nn.Linear(4, 4))
    assert quantised(network) is network


def test_the_separate_extra_installs_on_arm_linux_and_says_what_it_lacks(monkeypatch):
    (wanted,) = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]["separate"]
    marker = Requirement(wanted).marker
    assert [marker.evaluate({"platform_machine": each}) for each in ("aarch64", "arm64", "x86_64")] == [
        False,
        True,
        True,
    ]
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setitem(sys.modules, "demucs", None)
    with pytest.raises(MelismaError, match="--no-deps"):
        require_separator()


@pytest.mark.parametrize(
    "wanted", [["model.safetensors"], [f"model-0000{n}-of-00002.safetensors" for n in (1, 2)], ["pytorch_model.bin"]]
)
def test_a_download_takes_one_copy_of_the_weights(monkeypatch, tmp_path, wanted):
    others = ["model.fp32.safetensors", "model.fp32-00001-of-00002.safetensors", "pytorch_model.fp32.bin"]
    repository = ["config.json", *wanted, *others, "pytorch_model.bin", "flax_model.msgpack"]

    def snapshot(name, allow_patterns, local_files_only, **_):
        for pattern in [] if local_files_only else allow_patterns:
            for file in fnmatch.filter(repository, pattern):
                (tmp_path / file).touch()
        return tmp_path

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot)
    monkeypatch.setattr("huggingface_hub.model_info", lambda name, **_: None)
    assert {path.name for path in locate_model("some/model").folder.iterdir()} == {"config.json", *wanted}


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_windows_holds_open_is_waited_for(monkeypatch, tmp_path, refusals):
    write_text(file := tmp_path / "progress.json", "old")
    replace, attempts = os.replace, iter(range(refusals))

    def while_open(*paths):
        if next(attempts, None) is not None:
            raise PermissionError(13, "Access is denied")
        replace(*paths)

    monkeypatch.setattr(os, "replace", while_open)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    if refusals == 2:
        write_text(file, "new")
    else:
        with pytest.raises(PermissionError, match=r"open in another program.*progress\.json"):
            write_text(file, "new")
    assert {path: path.read_text() for path in tmp_path.iterdir()} == {file: "new" if refusals == 2 else "old"}


def test_on_windows_a_job_gets_a_console_and_a_group_of_its_own(monkeypatch, tmp_path):
    started = {}
    monkeypatch.setattr(jobs, "sys", SimpleNamespace(platform="win32", executable="python"))
    monkeypatch.setattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0x200, raising=False)
    monkeypatch.setattr(subprocess, "CREATE_NO_WINDOW", 0x8000000, raising=False)
    monkeypatch.setattr("psutil.Popen", lambda command, **options: started.update(options) or SimpleNamespace(pid=0))
    jobs.Job(tmp_path).start()
    assert (started["creationflags"], "start_new_session" in started) == (0x8000200, False)
    assert json.loads((tmp_path / jobs.PROCESS).read_text()) == {"pid": 0}


@pytest.fixture
def windows_audio(monkeypatch):
    """PortAudio, with two microphones under each of the host APIs. The second is the system's default."""
    try:
        library = portaudio()
    except MelismaError as error:
        pytest.skip(str(error))
    apis = ["MME", "Windows DirectSound", "Windows WASAPI", "Windows WDM-KS"]
    names = [(name, api) for api in range(4) for name in ("Microphone (Scarlett 2i2)", "Microphone (Webcam)")]
    sizes = {"max_input_channels": 2, "default_samplerate": 48_000.0}
    devices = [{"index": n, "name": name, "hostapi": api, **sizes} for n, (name, api) in enumerate(names)]

    def query_devices(name=None, kind=None):
        """The library's own matching of names, over these devices."""
        if name is None:
            return devices[1] if kind else devices
        return devices[library._get_device_id(name, kind, raise_on_error=True)]

    listed = [{"name": name, "default_input_device": 2 * n + 1} for n, name in enumerate(apis)]
    monkeypatch.setattr(library, "query_devices", query_devices)
    monkeypatch.setattr(library, "query_hostapis", lambda n=None: listed if n is None else listed[n])
    return library


def test_on_windows_the_default_device_is_wasapis_and_takes_any_rate(windows_audio, monkeypatch):
    monkeypatch.setattr(windows_audio, "InputStream", stream := Mock())
    assert find_device(None, "input").index == 5
    for name, flags in [(None, windows_audio._lib.paWinWasapiAutoConvert), ("webcam mme", None)]:
        with opened(find_device(name, "input", 44_100), 1, 0.01, print):
            settings = stream.call_args.kwargs["extra_settings"]
        assert (settings and settings._streaminfo.flags) == flags


def test_a_device_under_several_of_windows_host_apis_is_one_device(windows_audio):
    assert [find_device(name, "input").index for name in ("scarlett", "Webcam", "webcam mme")] == [4, 5, 1]
    for name, cause in [("Microphone", "Multiple"), ("piano", "No input device matching 'piano'")]:
        with pytest.raises(MelismaError, match=cause):
            find_device(name, "input")
