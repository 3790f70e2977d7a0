"""Where published data sets keep their recordings, and whose each is. Singers are named as in Amphion."""

import re
from collections.abc import Sequence
from pathlib import Path

from melisma.errors import MelismaError
from melisma.io.text import read_text

# A pattern for a file's path within the set, with * for part of one name, and the singer that its groups make.
# What does not match is left out: Opencpop's whole songs repeat its segments, and PJS also holds speech and noise.
LAYOUTS = {
    "coco": ("*/*", "coco"),
    "csd": ("(?:english|korean)/wav/(en|kr)*", r"Female1_\1"),
    "kising": ("(?:clean/)?[0-9]*/*", "female1"),
    "librilight": ("(?:small|medium|large)/(*)/*/*", r"\1"),
    "libritts": ("(?:train|dev|test)-*/(*)/*/*", r"\1"),
    "lijian": ("utterances/*/*", "lijian"),
    "ljspeech": ("wavs/*", "female1"),
    "m4singer": ("([^/#]+)#*/*", r"\1"),
    "nus48e": ("(*)/(read|sing)/*", r"\1_\2"),
    "opencpop": ("segments/wavs/*", "female1"),
    "opensinger": ("(*)Raw/([^/_]+)_*/*", r"\1_\2"),
    "opera": ("(?:monophonic/)?(?:chinese|western)/(*)/*", r"\1"),
    "pjs": ("(?:PJS_corpus*/)?pjs*/pjs*_song.wav", "male1"),
    "popbutfy": ("(?:data/)?(*)#singing#*/*", r"\1"),
    "popcs": ("(?:popcs/)?popcs-*/*_wf0.wav", "female1"),
    "svcc": ("Data/(*)/*", r"\1"),
    "svcceval": ("Data/(*)/*", r"\1"),
    "vctk": ("wav48_silence_trimmed/(*)/*", r"\1"),
    "vocalist": ("*/(*)/*/*", r"\1"),
}
VCTK_SPEAKERS = "speaker-info.txt"


def singers_by_layout(layout: str, folder: Path, files: Sequence[Path]) -> dict[Path, str]:
    """The singer of each file that belongs to the set."""
    if layout not in LAYOUTS:
        raise MelismaError(f"There is no layout {layout}. Choose from: {', '.join(LAYOUTS)}.")
    pattern, singer = LAYOUTS[layout]
    matches = (
        (file, re.fullmatch(pattern.replace("*", "[^/]*"), file.relative_to(folder).as_posix())) for file in files
    )
    singers = {file: match.expand(singer) for file, match in matches if match}
    if not singers:
        raise MelismaError(
            f"{folder} is not laid out as {layout} is published. Name the data set's own folder.\n"
            "If it has a folder for each singer, list it in use_custom_dataset, or take it out of data.layouts."
        )
    names = _vctk_names(folder / VCTK_SPEAKERS) if layout == "vctk" else {}
    return {file: names.get(singer, singer) for file, singer in singers.items()}


def _vctk_names(table: Path) -> dict[str, str]:
    rows = re.findall(r"^(\w+)\s+\d+\s+([FM])\s", read_text(table, "replace"), re.M) if table.is_file() else []
    return {speaker: f"{'female' if gender == 'F' else 'male'}_{speaker}" for speaker, gender in rows}
