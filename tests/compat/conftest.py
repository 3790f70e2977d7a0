import shutil

import pytest
from make_released import RELEASED, write_recordings
from make_second_release import SECOND


@pytest.fixture
def second(tmp_path, monkeypatch):
    """A copy of what the second release stored, as the working folder."""
    monkeypatch.chdir(folder := shutil.copytree(SECOND, tmp_path / "second"))
    shutil.copytree(RELEASED / "whisper", "whisper")
    write_recordings(folder / "recordings")
    return folder
