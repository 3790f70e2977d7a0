"""The tab that makes a voice, and the takes that a voice is made of."""

import functools
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from melisma.app.controls import note, separate_control
from melisma.app.messages import MISTAKES, in_page_words, paragraphs, warning
from melisma.app.studio import PRIVATE, QUIET, Studio, step
from melisma.config import CardConfig
from melisma.data.report import LEAST_SECONDS, too_little
from melisma.errors import MelismaError
from melisma.features.check import Problem
from melisma.inference.checking import check, check_lines, sounding_seconds

MAX_NAME, MAX_TERMS = 80, 1000  # characters
FEWEST_SECONDS = 5.0  # from which a training is started at all
CHECKED_TAKES = 1024


@functools.lru_cache(CHECKED_TAKES)
def _examined(take: Path, changed: int) -> tuple[list[Problem], float]:
    return check(take)[take], sounding_seconds(take)


def examined(take: Path) -> tuple[list[Problem], float]:
    """What the check finds in it, and the seconds that it is not silent for."""
    return _examined(take, take.stat().st_mtime_ns)


def usable_seconds(takes: Sequence[Path]) -> float:
    """It refuses too few."""
    if (seconds := sum(examined(take)[1] for take in takes)) < FEWEST_SECONDS:
        raise MelismaError(too_little(seconds) if takes else "Upload or record some singing first.")
    return seconds


def one_line(text: str | None, most: int) -> str:
    return " ".join((text or "").split())[:most]


class Takes:
    """Files of any type, since Melisma reads more than a browser calls audio. A recording joins them."""

    def __init__(self, studio: Studio, name: str, next_step: str, is_whole: bool) -> None:
        """If they are the `whole` of a voice's takes, it also says whether they are enough."""
        self.studio, self._next_step, self._is_whole = studio, next_step, is_whole
        self.files = gr.File(label="Takes", file_count="multiple", height=150, elem_id=name)
        with gr.Accordion("Or record one", open=False):
            recording = gr.Audio(show_label=False, type="filepath", sources=["microphone"], buttons=[])
        self.note = note(name)
        recording.stop_recording(self.add, [self.files, recording], [self.files, recording], **QUIET)
        self.files.change(self.findings, self.files, self.note, trigger_mode="always_last", **QUIET)

    def add(self, files: list[str] | None, recording: str | None) -> tuple[list[str] | None, None]:
        if not recording:
            return files, None
        (home := self.studio.scratch / secrets.token_hex(20)).mkdir()
        return [*(files or []), str(shutil.copy(recording, home / f"recording {len(files or []) + 1}.wav"))], None

    def findings(self, files: list[str] | None) -> str:
        if not (takes := list(map(Path, files or []))):
            return ""
        verdict, *problems = check_lines({take: examined(take)[0] for take in takes}, self._next_step)
        is_short = self._is_whole and (seconds := sum(examined(take)[1] for take in takes)) < LEAST_SECONDS
        first = warning(too_little(seconds)) if is_short else paragraphs(verdict)
        return first + warning(in_page_words("\n".join(problems), self.studio.scratch))


class MakeTab:
    def __init__(self, studio: Studio) -> None:
        self.studio = studio
        with gr.Row():
            with gr.Column(min_width=320):
                step(1, "Takes")
                gr.Markdown("Half a minute of one singer, dry and alone, is enough. A few minutes give a closer voice.")
                self.takes = Takes(studio, "recordings", "Give the singer's name, and press Train.", is_whole=True)
            with gr.Column(min_width=320):
                step(2, "Singer")
                name = gr.Textbox(label="Singer's name", max_length=MAX_NAME)
                asked = "Who is singing, and what have they agreed to?"
                consent = gr.Textbox(label="Consent", info=asked, max_length=MAX_TERMS)
                licence = gr.Textbox(label="Licence", placeholder="such as: private use only", max_length=MAX_TERMS)
                with gr.Accordion("More", open=False):
                    self._more = [minutes_control(), separate_control()]
                self._button, self.note = gr.Button("Train", variant="primary"), note("making")
        self._statement = [self.takes.files, name, licence, consent]

    def listen(self, started: gr.State) -> None:
        """`started` gets the key of each new voice."""
        outputs = [started, self.note, *self._statement]
        self._button.click(self.train, [*self._statement, *self._more], outputs, show_progress_on=self.note, **PRIVATE)

    def train(
        self, files: list[str] | None, name: str, licence: str, consent: str, minutes: float, separate: bool
    ) -> tuple[Any, ...]:
        name, licence, consent = one_line(name, MAX_NAME), one_line(licence, MAX_TERMS), one_line(consent, MAX_TERMS)
        settings = {
            "data": {"singer": name, "separate": separate},
            "card": {"licence": licence or CardConfig.licence, "consent": consent},
            "train": {"max_minutes": minutes or None},
        }
        try:
            usable_seconds(takes := list(map(Path, files or [])))
            if not name or not consent:
                raise MelismaError("Give the singer's name, and say what they have consented to.")
            key = self.studio.library.train(takes, settings)
        except MISTAKES as error:
            return gr.skip(), self.studio.warning(error), *[gr.skip()] * len(self._statement)
        return (key, secrets.token_hex()), "", None, "", "", ""  # the next voice has its own singer and consent


def minutes_control() -> gr.Slider:
    return gr.Slider(0, 60, 0, step=0.5, label="Minutes to train", info="0 goes by the amount of audio")
