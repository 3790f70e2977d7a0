import shutil

import pytest
from make_released import RELEASED, write_recordings
from make_second_release import SECOND


@pytest.fixture
def second(tmp_path, monkeypatch):
    return working_copy(SECOND, tmp_path / "second", monkeypatch)


@pytest.fixture
def third(tmp_path, monkeypatch):
    return working_copy(RELEASED / "c82451b", tmp_path / "third", monkeypatch)


def working_copy(stored, folder, monkeypatch):
    """Of what a release stored, as the working folder."""
    monkeypatch.chdir(shutil.copytree(stored, folder))
    shutil.copytree(RELEASED / "whisper", "whisper")
    write_recordings(folder / "recordings")
    return folder
