"""The page's layout. Names and the card go only into components that show plain text."""

import html
from pathlib import Path

import gradio as gr
import numpy as np

from melisma.app.converter import Converter, Decorator
from melisma.app.uploads import UploadsOnly
from melisma.data.synthetic import write_example
from melisma.errors import AudioError, MelismaError
from melisma.formats.card import summarise_card
from melisma.models.svc.sampling import step_range

MAX_STEPS = 50  # so that one visitor cannot hold the queue for long
QUEUE_LENGTH = 32
SHIFTS = [("auto octave", "auto"), *((f"{n:+d} semitones" if n else "none", n) for n in range(-24, 25))]
NOBODY = ""


def build_page(converter: Converter, on_gpu: Decorator | None = None) -> gr.Blocks:
    """`on_gpu` wraps the conversion, for a host that lends a GPU call by call."""
    voice, limits = converter.voice, converter.limits
    singers, own_steps = voice.singers, voice.config.sampling.steps
    allowed = step_range(voice.config.model, voice.config.sampling.sampler)
    most_steps = min(max(MAX_STEPS, own_steps), allowed[-1])

    example = converter.folder / "example" / "synthesised-phrase.wav"

    def convert(
        song: str | None,
        singer: str = singers[0],
        shift: int | str = "auto",
        steps: int = own_steps,
        blend_with: str = NOBODY,
        blend_share: float = 0.5,
        progress: gr.Progress = gr.Progress(),  # noqa: B008  (Gradio finds it by this default)
    ) -> tuple[str, np.ndarray, str]:
        """Sing a recording in this voice. Returns the audio, a picture of it and notes on it."""
        if not song:
            raise gr.Error("Upload or record a song first.", print_exception=False)
        blend = {singer: 1 - blend_share, blend_with: blend_share} if blend_with and blend_with != singer else singer
        try:
            result = converter(Path(song), blend, shift, steps, lambda share: progress(share, "Converting"))
        except MelismaError as error:
            message = f"Cannot use that file: {error.reason}." if isinstance(error, AudioError) else str(error)
            raise gr.Error(html.escape(message), print_exception=False) from None
        return str(result.audio), result.picture, result.notes

    convert = on_gpu(convert) if on_gpu else convert
    with UploadsOnly(title="Melisma", analytics_enabled=False) as page:
        gr.Markdown(
            "# Melisma\nGive it a dry solo vocal, with no backing or reverb, and it sings it back in this voice. "
            f"Up to {limits.max_minutes:g} minutes and {limits.max_megabytes:g} MB."
        )
        with gr.Row(equal_height=True):
            song = gr.Audio(
                label="Source", type="filepath", sources=["upload", "microphone"], buttons=[], elem_id="source"
            )
            result = gr.Audio(label="Converted", interactive=False, buttons=["download"], elem_id="result")
        with gr.Row():
            singer = gr.Dropdown(singers, value=singers[0], label="Singer")
            shift = gr.Dropdown(SHIFTS, value="auto", label="Shift")
            steps = gr.Slider(allowed[0], most_steps, own_steps, step=1, label="Quality (steps)")
        with gr.Row(visible=len(singers) > 1):
            other = gr.Dropdown(
                [("nobody", NOBODY), *((name, name) for name in singers)], value=NOBODY, label="Blend with"
            )
            share = gr.Slider(0, 1, 0.5, step=0.05, label="That singer's share")
        with gr.Row():
            button = gr.Button("Convert", variant="primary", scale=3)
            try_example = gr.Button("Try an example", scale=1)
        notes = gr.Textbox(label="Notes", interactive=False, elem_id="notes")
        picture = gr.Image(
            label="Spectrograms and pitch",
            show_label=False,
            interactive=False,
            format="png",
            buttons=[],
            elem_id="picture",
        )
        gr.Textbox(
            summarise_card(voice.folder, voice.config.singers),
            label="About this voice",
            interactive=False,
            max_lines=30,
            elem_id="card",
        )
        inputs, outputs = [song, singer, shift, steps, other, share], [result, picture, notes]
        queued = {"concurrency_limit": 1, "concurrency_id": "convert", "show_progress_on": result}
        button.click(convert, inputs, outputs, api_name="convert", **queued)
        loaded = try_example.click(lambda: str(write_example(example)), None, song, api_visibility="private")
        loaded.then(convert, inputs, outputs, api_visibility="private", **queued)
    return page.queue(max_size=QUEUE_LENGTH)
