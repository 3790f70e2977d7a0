"""A voice's model card."""

import contextlib
import html
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from melisma.config import CardConfig
from melisma.data.singers import Singer, note_range
from melisma.errors import NotUnicodeError
from melisma.io.console import log
from melisma.io.text import as_text, read_text, write_text

FILE_NAME = "README.md"
MAX_BYTES = 1 << 20
ORIGIN = "Built on"
BLANK = vars(CardConfig())
ITEM = r"^- {}: *(.*(?:\n +\S.*)*)"  # of a list, after its label and with its indented lines
START, END = "<!-- singers: rewritten when the voice is saved -->", "<!-- end of singers -->"
TEMPLATE = """---
library_name: melisma
pipeline_tag: audio-to-audio
tags:
- singing-voice-conversion
---

# A Melisma voice

- Licence: {licence}
- Consent: {consent}{origins}

{singers}

Sing a dry solo vocal in this voice:

    melisma convert THIS_FOLDER song.wav -o converted.wav

Use it only as its singers have agreed, and say that what it makes is a converted voice.
"""


def start_card(
    folder: Path,
    singers: Sequence[Singer],
    card: CardConfig,
    origin: Path | None = None,
    origin_singers: Sequence[Singer] | None = None,
    is_next_round: bool = False,
) -> None:
    """Write a voice's first card, with what it owes to the voice in `origin`, or without singers to the base there.

    If it `is_next_round` of that same voice, it owes only what that did.
    """
    if (folder / FILE_NAME).is_file():
        return
    terms, origins, old = vars(card), [], _read_card(origin) if origin else ""
    if origin and origin_singers is None:  # the voice's terms are its own
        origins = [_base_credit(old)]
    elif origin_singers and (_terms(old) != BLANK or _origins(old)):
        inherited, known = _terms(old), ", ".join(singer.name for singer in origin_singers)
        origins = [f"a voice of {known}. Licence: {inherited['licence']}. Consent: {inherited['consent']}."]
        origins = list(dict.fromkeys(origins * (not is_next_round) + _origins(old)))
        if (added := singers[len(origin_singers) :]) and inherited["consent"] != BLANK["consent"]:  # not theirs to give
            inherited["consent"] += f" (for {known}; {BLANK['consent']} for {', '.join(s.name for s in added)})"
        terms = inherited | _stated(card)
    lines = "".join(f"\n- {ORIGIN}: {as_text(each)}" for each in origins)
    fields = {name: as_text(value) for name, value in terms.items()}
    write_text(folder / FILE_NAME, TEMPLATE.format(**fields, origins=lines, singers=_table(singers)))


def write_card(folder: Path, singers: Sequence[Singer], card: CardConfig, holdings: str = "") -> None:
    """Write the card, or bring an existing one up to date without touching what its owner wrote."""
    start_card(folder, singers, card)
    restate_terms(folder, _stated(card))
    with contextlib.suppress(NotUnicodeError):  # its bytes matter more than its table
        text = read_text(folder / FILE_NAME)
        table = _table(singers, holdings)
        if (updated := re.sub(f"{START}.*?{END}", lambda _: table, text, count=1, flags=re.S)) != text:
            write_text(folder / FILE_NAME, updated)


def credit_base(folder: Path, base: Path) -> None:
    """Add the base model in that folder to what a voice's card says it is built on."""
    with contextlib.suppress(NotUnicodeError):
        text, credit = read_text(folder / FILE_NAME), _base_credit(_read_card(base))
        if credit not in _origins(text):
            terms = re.search(ITEM.format("Consent"), text, re.M)
            end = terms.end() if terms else len(text.rstrip())
            write_text(folder / FILE_NAME, f"{text[:end]}\n- {ORIGIN}: {as_text(credit)}{text[end:]}")


def restate_terms(folder: Path, terms: Mapping[str, str]) -> None:
    """Replace the licence or the consent, if there is a card."""
    if not terms or not (folder / FILE_NAME).is_file():
        return
    text = read_text(folder / FILE_NAME)
    for name, value in terms.items():
        found, line = re.search(ITEM.format(name.capitalize()), text, re.M), f"- {name.capitalize()}: {as_text(value)}"
        text = text[: found.start()] + line + text[found.end() :] if found else f"{text.rstrip()}\n\n{line}\n"
    write_text(folder / FILE_NAME, text)


def check_readable(folder: Path) -> None:
    _read_card(folder, "strict")


def card_terms(folder: Path) -> dict[str, Any]:
    """Its `licence`, its `consent`, and what it is `built_on`."""
    if "\ufffd" in (text := _read_card(folder)):
        log.warning(f"{folder / FILE_NAME} is not Unicode, so some of its letters are missing here. Save it as UTF-8.")
    return {**_terms(text), "built_on": _origins(text)}


def _base_credit(card: str) -> str:
    return f"a base model, trained on {next(iter(_items(card, 'Data')), 'data that its card does not state')}"


def _table(singers: Sequence[Singer], holdings: str = "") -> str:
    rows = [f"| {as_text(s.name)} | {s.minutes:.1f} | {note_range(s)} |" for s in singers]
    table = "\n".join(["| singer | minutes of training audio | range |", "|---|---|---|", *rows])
    return "\n\n".join(filter(None, [START, table, holdings, END]))


def _stated(card: CardConfig) -> dict[str, str]:
    return {name: value for name, value in vars(card).items() if value != BLANK[name]}


def _read_card(folder: Path, errors: str = "replace") -> str:
    path = folder / FILE_NAME
    return read_text(path, errors) if path.is_file() and path.stat().st_size <= MAX_BYTES else ""


def _terms(text: str) -> dict[str, str]:
    return {name: next(iter(_items(text, name.capitalize())), blank) for name, blank in BLANK.items()}


def _origins(text: str) -> list[str]:
    return list(dict.fromkeys(_items(text, ORIGIN)))


def _items(text: str, label: str) -> list[str]:
    """What follows `- label:` in a list, with its indented lines, as plain text."""
    return [" ".join(html.unescape(item).split()) for item in re.findall(ITEM.format(label), text, re.M)]
