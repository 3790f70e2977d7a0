"""`bin/setup.sh` and `bin/test.sh`, with stand-ins for the system's programs."""

import shutil
import sys

import pytest
from helpers import ROOT, finish, start

# It answers the version check as the given Python would, and makes an environment whose pip ends as $PIP_STATUS says.
PYTHON = """
case $1 in
  -c) exec {real} -c "import sys; sys.version_info = {version}; $2" ;;
  --version) echo "Python {version}" ;;
  -m) mkdir -p .venv/bin; cp "$0" .venv/bin/python
      printf '#!/bin/sh\\nexit $PIP_STATUS' >.venv/bin/pip; chmod +x .venv/bin/pip ;;
esac
"""


@pytest.fixture
def setup(tmp_path):
    (tmp_path / "bin").mkdir()
    for name in ("bin/setup.sh", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path / name)

    def run(version=(3, 12, 0), system="Linux", machine="x86_64", macos="15.1", pip=0, succeeds=False):
        programs = {
            "python": PYTHON.format(real=sys.executable, version=version),
            "uname": f'[ "$1" = -s ] && echo {system} || echo {machine}',
            "sw_vers": f"echo {macos}",
        }
        for name, script in programs.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}")
            (tmp_path / "bin" / name).chmod(0o755)
        environment = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "PYTHON": tmp_path / "bin/python", "PIP_STATUS": pip}
        return finish(start([tmp_path / "bin/setup.sh"], **environment), succeeds)

    return run


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        ({"version": (3, 10, 9)}, "Found: Python (3, 10, 9)"),
        ({"version": (3, 15, 0)}, "wheels for no later one"),
        ({"system": "Darwin"}, "Intel Mac"),
        ({"system": "Darwin", "machine": "arm64", "macos": "13.6"}, "macOS 14 or later"),
        ({"pip": 1}, "Installing failed"),
    ],
)
def test_a_failure_is_explained_and_leaves_nothing_in_the_way(setup, tmp_path, system, cause):
    assert cause in setup(**system)
    assert not (tmp_path / ".venv").exists()
    assert "Installing" in setup(system="Darwin", machine="arm64", succeeds=True)


def test_an_environment_that_once_worked_is_never_deleted(setup, tmp_path):
    setup(succeeds=True)
    assert setup(pip=1, succeeds=True) == ""
    (tmp_path / "constraints.txt").write_text("")
    assert "Installing failed" in setup(pip=1)
    assert (tmp_path / ".venv/bin/pip").exists()


@pytest.mark.parametrize(("has_packages", "ci"), [(True, "true"), (False, ""), (False, "true")])
def test_the_test_command_installs_what_it_can_and_names_the_rest(has_packages, ci, tmp_path):
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / "bin").mkdir()
    shutil.copy(ROOT / "bin/test.sh", tmp_path / "bin")
    installing = f'for name in "$@"; do : >"{programs}/$name"; chmod +x "{programs}/$name"; done'
    scripts = dict.fromkeys(["ruff", "mypy", "../../bin/setup.sh"], "") | {
        "id": "echo 0",
        "apt-get": installing if has_packages else "echo no mirror; exit 100",
        "playwright": "echo pages of errors; exit 1",
        "pytest": 'echo "tests ran, no browser: $MELISMA_NO_BROWSER."',
    }
    for name, script in scripts.items():
        (programs / name).write_text(f"#!/bin/sh\n{script}")
        (programs / name).chmod(0o755)
    for name in ("bash", "env", "dirname", "chmod"):
        (programs / name).symlink_to(shutil.which(name))
    process = start([tmp_path / "bin/test.sh"], PATH=programs, CI=ci, MELISMA_NO_BROWSER="")
    ran, _, ending = finish(process, succeeds=has_packages or not ci).partition("tests ran")
    assert "errors" not in ran
    assert ending.startswith(", no browser: ." if has_packages else ", no browser: 1.")
    assert ("install chromium" in ending, "install pulseaudio" in ending) == (not has_packages,) * 2
