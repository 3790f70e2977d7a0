"""A voice's model card."""

import html
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from melisma.config import CardConfig
from melisma.data.singers import Singer, note_range
from melisma.io.text import as_text, read_text, write_text

FILE_NAME = "README.md"
MAX_BYTES = 1 << 20
ORIGIN = "Built on"
START, END = "<!-- singers: rewritten when the voice is saved -->", "<!-- end of singers -->"
TEMPLATE = """---
library_name: melisma
pipeline_tag: audio-to-audio
tags:
- singing-voice-conversion
---

# A Melisma voice

- Licence: {licence}
- Consent: {consent}

{singers}

Sing a dry solo vocal in this voice:

    melisma convert THIS_FOLDER song.wav -o converted.wav

Use it only as its singers have agreed, and say that what it makes is a converted voice.
"""


def write_card(folder: Path, singers: Sequence[Singer], card: CardConfig) -> None:
    """Write the card, or bring an existing one up to date without touching what its owner wrote."""
    path = folder / FILE_NAME
    rows = [f"| {as_text(s.name)} | {s.minutes:.1f} | {note_range(s)} |" for s in singers]
    table = "\n".join([START, "", "| singer | minutes of training audio | range |", "|---|---|---|", *rows, "", END])
    blank = CardConfig()
    text = read_text(path) if path.is_file() else TEMPLATE.format(**vars(blank), singers=f"{START}{END}")
    text = re.sub(f"{START}.*?{END}", lambda _: table, text, count=1, flags=re.S)
    for name, value in vars(card).items():
        if value != getattr(blank, name):
            line = re.compile(f"^- {name.capitalize()}: .*$", re.M)
            text = line.sub(f"- {name.capitalize()}: {as_text(value)}", text, count=1)
    write_text(path, text)


def inherit_terms(folder: Path, singers: Sequence[Singer], base: Path, base_singers: Sequence[Singer]) -> None:
    """Bring the licence and consent of the voice that was fine-tuned into the new one's card, once."""
    text, old, blank = read_text(folder / FILE_NAME), _read_card(base), CardConfig()
    terms, earlier = _terms(old), _origins(old)
    if _origins(text) or (terms == vars(blank) and not earlier):
        return
    known = ", ".join(singer.name for singer in base_singers)
    origins = [f"a voice of {known}. Licence: {terms['licence']}. Consent: {terms['consent']}.", *earlier]
    if (added := singers[len(base_singers) :]) and terms["consent"] != blank.consent:  # it was not theirs to give
        terms["consent"] += f" (for {known}; {blank.consent} for {', '.join(singer.name for singer in added)})"
    for name, value in terms.items():
        label = f"- {name.capitalize()}: "
        text = text.replace(f"{label}{getattr(blank, name)}\n", f"{label}{as_text(value)}\n", 1)
    _write_with_origins(folder, text, origins)


def credit_base(folder: Path, base: Path) -> None:
    """Name a base model's data in the card of a voice that was built on it, once. The voice's terms are its own."""
    if not _origins(text := read_text(folder / FILE_NAME)):
        data = next(iter(_items(_read_card(base), "Data")), "data that its card does not state")
        _write_with_origins(folder, text, [f"a base model, trained on {data}"])


def _write_with_origins(folder: Path, text: str, origins: Sequence[str]) -> None:
    lines = "".join(f"- {ORIGIN}: {as_text(origin)}\n" for origin in origins)
    place = text.find(START) if START in text else len(text)
    write_text(folder / FILE_NAME, f"{text[:place].rstrip()}\n{lines}\n{text[place:]}")


def card_terms(folder: Path) -> dict[str, Any]:
    """Its `licence`, its `consent`, and what it is `built_on`."""
    return {**_terms(text := _read_card(folder)), "built_on": _origins(text)}


def _read_card(folder: Path) -> str:
    path = folder / FILE_NAME
    return read_text(path) if path.is_file() and path.stat().st_size <= MAX_BYTES else ""


def _terms(text: str) -> dict[str, str]:
    return {name: next(iter(_items(text, name.capitalize())), blank) for name, blank in vars(CardConfig()).items()}


def _origins(text: str) -> list[str]:
    return _items(text, ORIGIN)


def _items(text: str, label: str) -> list[str]:
    """What follows `- label:` in a list, with its indented lines, as plain text."""
    return [
        " ".join(html.unescape(item).split()) for item in re.findall(f"^- {label}: *(.*(?:\n +\\S.*)*)", text, re.M)
    ]
