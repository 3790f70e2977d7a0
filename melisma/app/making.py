"""The tab that makes a voice."""

import secrets

import gradio as gr

from melisma.app.controls import note, separate_control
from melisma.app.messages import MISTAKES
from melisma.app.studio import IN_TURN, Studio, Updates, step
from melisma.app.takes import TakesBox, usable_seconds
from melisma.config import CardConfig
from melisma.errors import MelismaError
from melisma.formats.title import MAX_LENGTH as MAX_NAME

MAX_TERMS = 1000  # characters
NEW = ""  # in place of a voice's key


class MakeTab:
    def __init__(self, studio: Studio) -> None:
        self.studio = studio
        self.started = gr.State()  # gets the key of each new voice
        with gr.Row():
            with gr.Column(min_width=320):
                step(1, "Takes")
                gr.Markdown("Half a minute of one singer, dry and alone, is enough. A few minutes give a closer voice.")
                next_step = "Give the singer's name, and press Train."
                self.takes = TakesBox(studio, "recordings", gr.Textbox(NEW, visible=False), next_step)
            with gr.Column(min_width=320):
                step(2, "Singer")
                name, consent = gr.Textbox(label="Singer's name", max_length=MAX_NAME), consent_control("Consent")
                licence = gr.Textbox(label="Licence", placeholder="such as: private use only", max_length=MAX_TERMS)
                with gr.Accordion("More", open=False):
                    more = [minutes_control(), separate_control()]
                button, self.note = gr.Button("Train", variant="primary"), note("making")
        self._statement = [name, licence, consent]
        outputs = [self.started, self.note, *self._statement, *self.takes.outputs]
        waiting = {"show_progress": "full", "show_progress_on": self.note}
        button.click(self.train, [*self._statement, *more, self.takes.insists], outputs, **IN_TURN | waiting)

    def load(self, request: gr.Request) -> Updates:
        return self.takes.show(NEW, request)

    def train(
        self, name: str, licence: str, consent: str, minutes: float, separate: bool, insists: bool, request: gr.Request
    ) -> Updates:
        name, licence, consent = one_line(name, MAX_NAME), one_line(licence, MAX_TERMS), one_line(consent, MAX_TERMS)
        settings = {
            "data": {"singer": name, "separate": separate},
            "card": {"licence": licence or CardConfig.licence, "consent": consent},
            "train": {"max_minutes": minutes or None},
        }
        waiting = self.takes.waiting(NEW, request)
        try:
            usable_seconds(takes := waiting.to_train_on(insists, separate))
            if not name or not consent:
                raise MelismaError("Give the singer's name, and say what they have consented to.")
            key = self.studio.library.train(takes, settings)
        except MISTAKES as error:
            return {self.note: self.studio.warning(error)}
        waiting.discard(takes)
        blank = dict.fromkeys([self.note, *self._statement], "")  # the next voice has its own singer and consent
        return blank | self.load(request) | {self.started: (key, secrets.token_hex())}


def one_line(text: str | None, most: int) -> str:
    return " ".join((text or "").split())[:most]


def consent_control(label: str) -> gr.Textbox:
    return gr.Textbox(label=label, info="Who is singing, and what have they agreed to?", max_length=MAX_TERMS)


def minutes_control() -> gr.Slider:
    return gr.Slider(0, 60, 0, step=0.5, label="Minutes to train", info="0 goes by the amount of audio")
