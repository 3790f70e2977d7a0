"""Installed as users install it, and run in a folder with a `models.py` of their own."""

import shutil
import subprocess
import tomllib
import zipfile

import pytest
import soundfile
from helpers import BIN, RATE, ROOT, borrowing_venv, finish, phrase, pitch_accuracy, start, write


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository of the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("checkout") / "melisma"
    litter = shutil.ignore_patterns(".*", "runs", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, folder, symlinks=True, ignore=litter)
    for arguments in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "test"],
    ):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize(
    "kind", ["wheel", pytest.param("sdist", marks=pytest.mark.slow), pytest.param("git", marks=pytest.mark.slow)]
)
def test_the_installed_package_trains_and_converts(kind, checkout, recordings, tiny, tmp_path):
    package = f"git+{checkout.as_uri()}"
    if kind != "git":
        finish(
            start(
                [BIN / "python", "-m", "build", f"--{kind}", "--outdir", tmp_path / "dist", checkout],
                tmp_path,
                PYTHONPATH="",
            )
        )
        (package,) = (tmp_path / "dist").iterdir()
    if kind == "wheel":
        names = zipfile.ZipFile(package).namelist()
        assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"melisma"}
        assert {"melisma/configs/amphion.json", "melisma/formats/space_template/requirements.txt"} <= set(names)

    venv, home = borrowing_venv(tmp_path / "venv"), tmp_path / "home"
    finish(start([venv / "bin/python", "-m", "pip", "install", "--no-deps", package], tmp_path, PYTHONPATH=""))
    write(home / "song.wav", phrase(seconds=1))
    for name in ("models", "modules", "configs"):
        (home / f"{name}.py").write_text("raise SystemExit('the user module was imported')")
    (home / "mine.yaml").write_text("base_config: diffusion.json")

    def run(program, *arguments):
        return finish(start([venv / "bin" / program, *arguments], home, PYTHONPATH=home))

    assert str(venv) in run("python", "-c", "import melisma; print(melisma.__file__)")
    run("melisma", "train", recordings, "--out", "run", "--config", "mine.yaml", *tiny)
    run("melisma", "convert", "run", "song.wav", "-o", "out.wav", "--singer", "alto")
    assert soundfile.info(home / "out.wav").frames == RATE


@pytest.mark.slow
def test_the_lowest_stated_versions_train_convert_and_run_an_export(cli, recordings, tmp_path):
    """It downloads about 3 GB, most of it the CUDA libraries of that torch."""
    stated = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    stated += (ROOT / "melisma/formats/onnx_template/requirements.txt").read_text().split()
    (tmp_path / "lowest.txt").write_text("\n".join(line.replace(">=", "==") for line in stated))
    finish(start([BIN / "python", "-m", "venv", venv := tmp_path / "venv"]))

    def run(*arguments):
        return finish(start([venv / "bin/python", *arguments], tmp_path), timeout=1800)

    try:
        run("-m", "pip", "install", "--quiet", "--no-compile", "-r", "lowest.txt")
        run("-m", "melisma", "train", recordings / "alto", "--out", "run", "train.max_steps=2", "--device", "cpu")
        song = write(tmp_path / "song.wav", phrase(5, 2, "alto"))
        run("-m", "melisma", "convert", "run", song, "-o", "sung.m4a", "--reverb", "0.1")
        run("-m", "melisma", "convert", "run", "sung.m4a", "-o", "again.wav")
        cli("export-onnx", tmp_path / "run", "-o", tmp_path / "onnx")
        run("onnx/convert.py", song, "exported.wav")
    finally:
        shutil.rmtree(venv)
    for name in ("again.wav", "exported.wav"):
        assert pitch_accuracy(phrase(5, 2, "alto"), soundfile.read(tmp_path / name, 2 * RATE, dtype="float32")[0]) > 0.9
