"""Who is answered, and which voices they are offered."""

import shutil

import pytest
from helpers import ROOT
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from melisma.app.hosts import KnownHostsOnly
from melisma.app.library import Library

RELEASED = ROOT / "tests/compat/released/run"


@pytest.mark.parametrize(
    ("listening_on", "names", "answered", "refused"),
    [
        (
            "127.0.0.1",
            [],
            ["localhost:7860", "127.0.0.1", "[::1]:7860", "LOCALHOST."],
            ["localhost.a.example", "", "["],
        ),
        ("::1", [], ["[::1]:7860", "localhost"], ["192.0.2.1"]),
        ("192.0.2.1", [], ["192.0.2.1:7860"], ["localhost", "192.0.2.2"]),
        ("0.0.0.0", [], ["192.0.2.1:7860", "[2001:db8::1]", "localhost"], ["192.0.2.1.a.example"]),
        ("127.0.0.1", ["https://Bühne.example/x"], ["xn--bhne-0ra.example", "localhost"], ["a.xn--bhne-0ra.example"]),
    ],
)
def test_only_the_names_that_it_was_started_for_are_answered(listening_on, names, answered, refused):
    client = TestClient(KnownHostsOnly(PlainTextResponse("page"), listening_on, names))
    hosts = [*answered, *refused, "other.example"]
    assert [host for host in hosts if client.get("/", headers={"host": host}).text == "page"] == answered


@pytest.mark.parametrize(
    ("options", "can_manage", "offered"),
    [
        ([], True, ["./runs/private", "./runs/public", Library.REFERENCE]),
        (["--host", "::1", "--convert-only"], False, ["./runs/private", "./runs/public", Library.REFERENCE]),
        (["--host", "0.0.0.0"], False, [Library.REFERENCE]),
        (["--allow-host", "studio.example"], False, [Library.REFERENCE]),
        (["--host", "0.0.0.0", "runs/public"], False, ["named/runs/public"]),
        (["--host", "0.0.0.0", "--manage", "runs/public"], True, ["named/runs/public", Library.REFERENCE]),
    ],
)
def test_others_get_only_the_voices_that_were_named(cli, tmp_path, monkeypatch, options, can_manage, offered):
    for name in ("private", "public"):
        shutil.copytree(RELEASED, tmp_path / "runs" / name)
    monkeypatch.chdir(tmp_path)
    served = []
    monkeypatch.setattr("melisma.app.serve", lambda *arguments: served.extend(arguments[5:7]))
    cli("app", *options)
    library, manages = served
    assert (manages, list(library.entries())) == (can_manage, offered)
    if can_manage:
        cli("export-voice", RELEASED, "-o", "a.zip")
        assert library.add(tmp_path / "a.zip") in library.entries()
