"""A voice's model card."""

import re
from collections.abc import Sequence
from pathlib import Path

import librosa

from melisma.config import CardConfig
from melisma.records import Singer
from melisma.storage import read_text, write_text

FILE_NAME = "README.md"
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
    rows = [
        f"| {as_text(s.name)} | {s.minutes:.1f} | {note_name(s.low_hz)} to {note_name(s.high_hz)} |" for s in singers
    ]
    table = "\n".join([START, "", "| singer | minutes of training audio | range |", "|---|---|---|", *rows, "", END])
    blank = CardConfig()
    text = read_text(path) if path.is_file() else TEMPLATE.format(**vars(blank), singers=f"{START}{END}")
    text = re.sub(f"{START}.*?{END}", lambda _: table, text, count=1, flags=re.S)
    for name, value in vars(card).items():
        if value != getattr(blank, name):
            line = re.compile(f"^- {name.capitalize()}: .*$", re.M)
            text = line.sub(f"- {name.capitalize()}: {as_text(value)}".replace("\\", "\\\\"), text, count=1)
    write_text(path, text)


def note_name(hz: float) -> str:
    return str(librosa.hz_to_note(hz, unicode=False))


def as_text(words: str) -> str:
    """Words that Markdown will show as they are."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(words.split()))
