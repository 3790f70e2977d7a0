import json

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


@pytest.mark.slow
def test_the_notebook_installs_trains_and_converts(tmp_path):
    """Melisma itself is installed from a zip, beside this environment's other packages."""
    finish(start(["git", "archive", "-o", tmp_path / "melisma.zip", "HEAD"]))
    notebook = json.loads((ROOT / "egs/notebook/melisma.ipynb").read_text())
    settings, *cells = ("".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code")
    own = """RECORDINGS, SONG, SINGER, CONSENT, MINUTES = "my takes", "song.wav", "Ada O'Day", "Ada: yes.", 0.1"""
    (tmp_path / "cells.json").write_text(json.dumps([settings, own, *cells]))
    write(tmp_path / "my takes/take.wav", phrase(1, 8, "alto"))
    write(tmp_path / "song.wav", song := phrase(0))  # around B2, an octave below the take
    venv, places = borrowing_venv(tmp_path / "venv"), {"PYTHONPATH": "", "IPYTHONDIR": tmp_path / "ipython"}
    finish(start([venv / "bin/python", "-c", RUN_CELLS, "cells.json"], tmp_path, **places), timeout=600)
    assert any(venv.glob("lib/*/site-packages/melisma/app/static/compare.js"))
    assert pitch_accuracy(song, soundfile.read(tmp_path / "converted.wav", dtype="float32")[0], 12) > 0.9
    unpack_voice(tmp_path / "voice.zip", tmp_path / "home")
    assert Voice.load(tmp_path / "home").singers == ["Ada O'Day"]
    assert "Ada: yes." in (tmp_path / "home/README.md").read_text()
