"""The page's tabs, and its one public endpoint. Users' text goes only where it is shown as plain text."""

from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np

from melisma.app.controls import NOBODY, blend, voice_settings
from melisma.app.converter import Converter, Decorator, Limits
from melisma.app.converting import QUEUED, ConvertTab
from melisma.app.library import Library
from melisma.app.making import MakeTab
from melisma.app.managing import VoicesTab
from melisma.app.messages import CONSENT, errors_shown, in_page_words, refusal
from melisma.app.uploads import UploadsOnly
from melisma.formats.voice import read_voice_config

QUEUE_LENGTH = 32
SHIFTS = [("auto octave", "auto"), *((f"{n:+d} semitones" if n else "none", n) for n in range(-24, 25))]
CSS = """
.gradio-container .main { max-width: 62rem !important; margin-inline: auto !important; }
.gradio-container .main.app { padding-inline: min(2rem, 3vw) !important; }
.line { margin: .15rem 0 !important; overflow-wrap: anywhere; }
.line.title { font-weight: 600; font-size: 1.1rem; }
.line.quiet { color: var(--body-text-color-subdued) !important; }
.line.warning { background: #e6a70022; border-left: 4px solid #e6a700; padding: .4rem .8rem; }
.column:has(> #stale .warning) .result { opacity: .55; }
#octave { min-width: 14rem !important; }
progress { width: 100%; }
#status:has(.progress-level) { position: fixed !important; inset: auto 0 0; height: 4rem; z-index: 9; }
"""


def build_studio(
    library: Library, limits: Limits, folder: Path, can_manage: bool, on_gpu: Decorator | None = None
) -> gr.Blocks:
    """Unless it `can_manage`, it has no event that trains, packs or imports.

    `on_gpu` wraps a conversion, for a host that lends a GPU call by call.
    """
    private = {"api_visibility": "private", "show_progress": "hidden"}
    with UploadsOnly(title="Melisma", analytics_enabled=False) as page:
        gr.Markdown(f"# Melisma\n**{CONSENT}**")
        with gr.Tab("Convert") as converting_tab:
            converting = ConvertTab(library, limits, folder, on_gpu)
        if can_manage:
            with gr.Tab("Make a voice"):
                making = MakeTab(library, folder)
            page.load(making.listing, None, making.job, **private)
        with gr.Tab("Voices") as voices_tab:
            voices = VoicesTab(library, folder, can_manage)
        _add_endpoint(library, limits, folder, on_gpu)

        def listing(chosen: str | None) -> Any:
            names = list(library.folders())
            return gr.update(choices=names, value=chosen if chosen in names else names[0])

        for tab, choice in ((converting_tab, converting.voice), (voices_tab, voices.voice)):
            page.load(lambda: listing(None), None, choice, **private)
            tab.select(listing, choice, choice, preprocess=False, **private)
        voices_tab.select(voices.describe, voices.voice, voices.card, **private)
    return page.queue(max_size=QUEUE_LENGTH)


def _add_endpoint(library: Library, limits: Limits, folder: Path, on_gpu: Decorator | None) -> None:
    """`/convert`, for programs. It sings in the first voice, if that has singers."""
    name = next(iter(library.folders()))
    if (config := read_voice_config(library.folder(name))).model.is_base:
        return
    own = voice_settings(config)

    def convert(
        song: str | None,
        singer: str = own["singer"]["value"],
        shift: int | str = "auto",
        steps: int = config.sampling.steps,
        blend_with: str = NOBODY,
        blend_share: float = 0.5,
        progress: gr.Progress = gr.Progress(),  # noqa: B008  (Gradio finds it by this default)
    ) -> tuple[str, np.ndarray, str]:
        """Sing a recording in this voice. Returns the audio, a picture of it and notes on it."""
        if not song:
            raise refusal("Upload or record a song first.")
        with errors_shown(folder):
            converter, choice = Converter(library.voice(name), limits, folder), blend(singer, blend_with, blend_share)
            result = converter(Path(song), choice, shift, steps, lambda share: progress(share, "Converting"))
        return str(result.audio), result.picture, in_page_words(result.notes)

    with gr.Column(visible=False):
        inputs = [
            gr.Audio(type="filepath"),
            gr.Dropdown(**own["singer"]),
            gr.Dropdown(SHIFTS, value="auto"),
            gr.Slider(step=1, **own["steps"]),
            gr.Dropdown(**own["blend_with"]),
            gr.Slider(0, 1, 0.5),
        ]
        outputs = [gr.Audio(), gr.Image(format="png"), gr.Textbox()]
        gr.Button().click(on_gpu(convert) if on_gpu else convert, inputs, outputs, api_name="convert", **QUEUED)
