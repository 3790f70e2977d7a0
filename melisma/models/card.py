"""A voice's model card."""

import html
import re
from collections.abc import Sequence
from pathlib import Path

import librosa

from melisma.config import CardConfig
from melisma.records import Singer
from melisma.storage import read_text, write_text

FILE_NAME = "README.md"
MAX_BYTES = 1 << 20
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


def summarise_card(folder: Path, singers: Sequence[Singer]) -> str:
    """A card's licence and consent, and its singers, as plain text."""
    path = folder / FILE_NAME
    text = read_text(path) if path.is_file() and path.stat().st_size <= MAX_BYTES else ""
    lines = []
    for name, blank in vars(CardConfig()).items():
        found = re.search(f"^- {name.capitalize()}: *(.*(?:\n +\\S.*)*)", text, re.M)
        lines.append(f"{name.capitalize()}: {' '.join(html.unescape(found[1]).split()) if found else blank}")
    lines += [f"{s.name}: {s.minutes:.1f} minutes of training audio, {note_range(s)}" for s in singers]
    return "\n".join(lines)


def note_range(singer: Singer) -> str:
    return f"{note_name(singer.low_hz)} to {note_name(singer.high_hz)}"


def note_name(hz: float) -> str:
    return str(librosa.hz_to_note(hz, unicode=False))


def as_text(words: str) -> str:
    """Words that Markdown will show as they are."""
    return re.sub(
        r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", lambda sign: f"&#{ord(sign[0])};", " ".join(words.split())
    )
