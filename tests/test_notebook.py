import json
import shutil

import pytest
import soundfile
from helpers import ROOT, borrowing_venv, finish, phrase, pitch_accuracy, start, write

from melisma import Voice
from melisma.formats.archive import unpack_voice

RUN_CELLS = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
for cell in json.load(open(sys.argv[1])):
    InteractiveShell.instance().run_cell(cell).raise_error()
"""


DRIVE = "import os\nmount = lambda place: os.symlink('my drive', place)"


@pytest.mark.slow
@pytest.mark.parametrize("host", ["colab", "kaggle"])
def test_the_notebook_installs_trains_and_converts(host, tmp_path):
    """Melisma is installed beside this environment's other packages: from a zip, or a folder that it must not touch."""
    finish(start(["git", "archive", "-o", tmp_path / "melisma.zip", "HEAD"]))
    shutil.unpack_archive(tmp_path / "melisma.zip", given := tmp_path / "input")
    for link in ("configs", "models", "modules"):
        (given / link).unlink()
    for path in (before := sorted(given.rglob("*"))):
        path.chmod(0o555)
    (tmp_path / "my drive/MyDrive").mkdir(parents=True)
    (colab := tmp_path / "host/google/colab").mkdir(parents=True)
    (colab / "drive.py").write_text(DRIVE)
    notebook = json.loads((ROOT / "egs/notebook/melisma.ipynb").read_text())
    settings, *cells = ("".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code")
    own = """RECORDINGS, SONG, SINGER, CONSENT, MINUTES = "my takes", "song.wav", "Ada O'Day", "Ada: yes.", 0.1"""
    own += '\nSOURCE = "input"' * (host == "kaggle")
    (tmp_path / "cells.json").write_text(json.dumps([settings, own, *cells]))
    write(tmp_path / "my takes/take.wav", phrase(1, 8, "alto"))
    write(tmp_path / "song.wav", song := phrase(0))  # around B2, an octave below the take
    venv, places = (
        borrowing_venv(tmp_path / "venv"),
        {"PYTHONPATH": tmp_path / "host", "IPYTHONDIR": tmp_path / "ipython"},
    )
    places |= {"COLAB_RELEASE_TAG": "1"} | ({"KAGGLE_KERNEL_RUN_TYPE": "Interactive"} if host == "kaggle" else {})
    finish(start([venv / "bin/python", "-c", RUN_CELLS, "cells.json"], tmp_path, **places), timeout=600)
    assert sorted(given.rglob("*")) == before
    assert (tmp_path / ("run" if host == "kaggle" else "my drive/MyDrive/Melisma/Ada-O-Day") / "checkpoints").is_dir()
    assert any(venv.glob("lib/*/site-packages/melisma/app/static/compare.js"))
    assert pitch_accuracy(song, soundfile.read(tmp_path / "converted.wav", dtype="float32")[0], 12) > 0.9
    unpack_voice(tmp_path / "voice.zip", tmp_path / "home")
    assert Voice.load(tmp_path / "home").singers == ["Ada O'Day"]
    assert "Ada: yes." in (tmp_path / "home/README.md").read_text()
