import shutil

import pytest
from browsing import DESKTOP, RELEASED, no_toasts, studio, visiting
from playwright.sync_api import expect


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with studio(home, tmp_path_factory.mktemp("studio") / "scratch") as (address, _):
        yield address, home


@pytest.fixture
def page(served):
    """With nothing left of the tests before."""
    shutil.rmtree(served[1] / "runs", ignore_errors=True)
    with visiting(served[0], DESKTOP) as page:
        yield page
        no_toasts(page)


@pytest.fixture
def released(served, page):
    """A voice of two singers, which has no memory, is the chosen one."""
    shutil.copytree(RELEASED, served[1] / "runs/old")
    page.reload()
    expect(page.get_by_label("Singer", exact=True)).to_have_value("alto")
