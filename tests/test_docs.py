"""The docs name only what exists, and their examples run."""

import importlib
import re

from helpers import RATE, ROOT, phrase

API = (ROOT / "docs/api.md").read_text(encoding="utf-8")


def test_the_public_names_are_where_the_docs_say():
    rows = re.findall(r"^\| `(melisma[\w.]*)` \|(.*?)\|", API, re.M)
    names = [(module, name) for module, listed in rows for name in re.findall(r"`(\w+)`", listed)]
    assert len(names) > 30
    assert [pair for pair in names if pair[1] not in dir(importlib.import_module(pair[0]))] == []


def test_the_example_of_the_model_alone_runs(voice):
    names = {"voice": voice, "samples": phrase(seconds=1)}
    exec(re.findall(r"```python\n(.*?)```", API, re.S)[1].replace('"ada"', '"alto"'), names)
    assert names["mel"].shape == (1, RATE // 512, 128)


def test_every_link_leads_somewhere():
    for page in (
        ROOT / "README.md",
        *ROOT.glob("docs/*.md"),
        *ROOT.glob("egs/[abclnrtv]*/*.md"),
        ROOT / "egs/svc/README.md",
    ):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            assert (page.parent / file).exists(), (page, file)
            text = (page.parent / file if file else page).read_text(encoding="utf-8") if anchor else ""
            titles = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in re.findall("#+ (.*)", text)]
            assert not anchor or anchor in titles, (page, anchor)
