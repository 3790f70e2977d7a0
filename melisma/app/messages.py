"""Melisma's messages as a page shows them: as plain text, with its own controls in place of flags and paths."""

import html
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gradio as gr

from melisma.errors import AudioError, MelismaError

CONSENT = "Train only on voices that you have the right to use, and say that what you publish is a converted voice."
CONTROLS = {
    "add --separate": "tick “It is a full song”",
    "Leave out that or --backing": "Untick that, or remove the backing track",
    "give its vocal with --backing": "upload its vocal and its backing",
    "--separate": "“It is a full song”",
    "--gate auto": "“Silence the rests”",
    "--reverb": "“Reverb”",
    "--keep-backing": "“Keep the backing's key”",
    " with --singer": "",
}


def in_page_words(text: str, uploads: Path | None = None) -> str:
    for flag, control in CONTROLS.items():
        text = text.replace(flag, control)
    return re.sub(rf"{re.escape(str(uploads))}[/\\]\w+[/\\]", "", text) if uploads else text


def refusal(text: str) -> gr.Error:
    return gr.Error(html.escape(text), print_exception=False)


@contextmanager
def errors_shown(uploads: Path) -> Iterator[None]:
    try:
        yield
    except AudioError as error:
        raise refusal(f"Cannot use that file: {error.reason}. ({Path(error.name).name})") from None
    except (MelismaError, OSError) as error:
        raise refusal(in_page_words(str(error), uploads)) from None


def paragraphs(text: str, kind: str = "") -> str:
    """For `gr.HTML`."""
    return "".join(f'<p class="line {kind}">{html.escape(line)}</p>' for line in text.splitlines())


def warning(error: gr.Error) -> str:
    """A `refusal` as a line that stays on the page."""
    return paragraphs(html.unescape(error.message), "warning")
