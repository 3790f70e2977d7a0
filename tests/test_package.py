"""Installed as users install it, and run in a folder with a `models.py` of their own."""

import shutil
import subprocess
import sysconfig
import zipfile

import pytest
import soundfile
from helpers import BIN, RATE, ROOT, finish, phrase, start, write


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

    # The dependencies are borrowed from this environment by a plain path, which leaves its own Melisma out.
    venv, home = tmp_path / "venv", tmp_path / "home"
    finish(start([BIN / "python", "-m", "venv", "--without-pip", venv]))
    finish(
        start([BIN / "pip", "--python", venv / "bin/python", "install", "--no-deps", package], tmp_path, PYTHONPATH="")
    )
    (next(venv.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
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
