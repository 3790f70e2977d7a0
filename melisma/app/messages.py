"""Melisma's messages as a page shows them: as plain text, with its own controls in place of flags and paths."""

import errno
import html
import re
from pathlib import Path

from melisma.errors import AudioError, DownloadError, MelismaError

CONSENT = "Train only on voices that you have the right to use, and say that what you publish is a converted voice."
MISTAKES = (MelismaError, OSError)  # which get a sentence; any other error is a bug
CONTROLS = {
    "add --separate": "tick “It is a full song”",
    "Leave out that or --backing": "Untick that, or remove the backing track",
    "give its vocal with --backing": "upload its vocal and its backing",
    "--separate": "“It is a full song”",
    "--gate auto silences the rests": "In a song, you can tick “Silence the rests”",
    "--gate auto": "“Silence the rests”",
    "--reverb": "“Reverb”",
    "--keep-backing": "“Keep the backing's key”",
    "--reference": "reference",
    " with --singer": "",
    "Leave --diction out": "Leave “Diction” empty",
    "For the singer's, add --vocoder weightless.": "Set “Excitation” to automatic.",
    "For the source's, add --vocoder weightless.": "Set “Excitation” to automatic.",
    "use --tune chromatic": "use “Tune to”",
}


def in_page_words(text: str, *homes: Path) -> str:
    """The files under the `homes` keep only their names."""
    for flag, control in CONTROLS.items():
        text = text.replace(flag, control)
    for home in homes:
        text = re.sub(rf"{re.escape(str(home))}[/\\](?:[^/\\\n:]*[/\\])*", "", text)
    return text


def sentence(error: Exception, *homes: Path) -> str:
    if isinstance(error, AudioError):
        return in_page_words(f"Cannot use {Path(error.name).name}: {error.reason}.", *homes)
    if isinstance(error, DownloadError):
        return f"{error.name} could not be downloaded, since {error.reason}. Check the connection, and try again."
    if isinstance(error, FileNotFoundError):
        return "A file that this needs is no longer there. It may have been removed on another page."
    if isinstance(error, OSError):
        remedy = "Check the space on the disk." if error.errno in {errno.ENOSPC, errno.EDQUOT} else "Check the disk."
        return f"A file could not be read or written: {error.strerror or error}. {remedy}"
    return in_page_words(" ".join(str(error).splitlines()), *homes)


def paragraphs(text: str, kind: str = "") -> str:
    """For `gr.HTML`."""
    return "".join(f'<p class="line {kind}">{html.escape(line)}</p>' for line in text.splitlines())


def warning(text: str) -> str:
    return f'<div role="alert">{paragraphs(text, "warning")}</div>' if text else ""
