"""The page's tabs, and its one public endpoint. Users' text goes only where it is shown as plain text."""

import html
import secrets
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from matplotlib.image import imread

from melisma.app.controls import note
from melisma.app.converter import Converter, Decorator
from melisma.app.converting import ConvertTab
from melisma.app.entries import Entry
from melisma.app.making import MakeTab
from melisma.app.managing import VoicesTab
from melisma.app.media import RUNNING
from melisma.app.messages import CONSENT, MISTAKES, in_page_words
from melisma.app.options import MAX_STEPS, NOBODY, blend
from melisma.app.songs import Shelf, Song
from melisma.app.studio import IN_TURN, QUEUED, QUIET, Studio, Updates
from melisma.app.uploads import UploadsOnly
from melisma.errors import MelismaError

STATIC = Path(__file__).parent / "static"
QUEUE_LENGTH, POLL_SECONDS = 32, 1.5
SCRIPTS = ("studio.js", "compare.js", "phrases.js")
SHIFTS = [("auto octave", "auto"), *((f"{n:+d} semitones" if n else "none", n) for n in range(-24, 25))]
MASTHEAD = f'<header class="masthead"><h1>Melisma</h1><p class="line quiet">{CONSENT}</p></header>'
CONNECTION = (
    '<p id="connection" class="line warning" role="alert" data-address="{address}" data-answer="{answer}" hidden>'
    "The studio is not running. This page comes back by itself when it is.</p>"
)


def build_page(studio: Studio, on_gpu: Decorator | None = None) -> gr.Blocks:
    """Unless the studio `can_manage`, it has no event that trains, changes, packs or imports a voice.

    `on_gpu` wraps a conversion, for a host that lends a GPU call by call.
    """
    with UploadsOnly(title="Melisma", analytics_enabled=False) as page:
        _add_endpoint(studio, on_gpu)  # first, or an event of the page would take its name
        gr.HTML(MASTHEAD + CONNECTION.format(address=RUNNING, answer=studio.views.media.token(RUNNING)))
        banner, timer = note("training-elsewhere"), gr.Timer(POLL_SECONDS, active=studio.can_manage)
        with gr.Tabs() as tabs:
            with gr.Tab("Songs") as songs_tab:
                songs = ConvertTab(studio, on_gpu)
            with gr.Tab("Voices", id="voices") as voices_tab:
                voices = VoicesTab(studio, on_gpu)
            if studio.can_manage:
                with gr.Tab("Make a voice"):
                    making = MakeTab(studio)

                def follow(started: tuple[str, str], request: gr.Request) -> Updates:
                    return voices.show(started[0], request) | {tabs: gr.Tabs(selected="voices")}

                def watch_voices(seen: dict[str, str]) -> Updates:
                    return voices.watch(seen) | {banner: voices.banner()}

                making.started.change(follow, making.started, [tabs, *voices.outputs], **IN_TURN)
                page.load(making.load, None, making.takes.outputs, **IN_TURN)
                timer.tick(watch_voices, voices.seen, [banner, *voices.watched], **IN_TURN)
                watched = [songs.voice, songs.shown_voice, songs.voice_note, *songs.results.watched]
                timer.tick(songs.watch, [songs.visit, songs.shown_voice], watched, **QUIET)
        page.load(songs.load, songs.visit, songs.outputs, **QUIET)
        songs_tab.select(songs.revisit, songs.shown_voice, songs.outputs, **QUIET)
        voices_tab.select(voices.revisit, voices.shown, voices.outputs, **IN_TURN)
        page.unload(studio.leave)
    return page.queue(max_size=QUEUE_LENGTH, default_concurrency_limit=4)


def looks() -> dict[str, Any]:
    """For `launch`. Nothing is fetched from elsewhere, not even a font."""
    fonts = {"font": ["system-ui", "sans-serif"], "font_mono": ["ui-monospace", "monospace"]}
    theme = gr.themes.Default(primary_hue="indigo", neutral_hue="slate", radius_size="lg", **fonts).set(
        body_background_fill="*neutral_50",
        block_background_fill="white",
        button_primary_background_fill="*primary_600",
        button_primary_background_fill_hover="*primary_700",
        body_text_color_subdued="*neutral_500",
    )
    script = f'<script type="module">{"".join((STATIC / name).read_text("utf-8") for name in SCRIPTS)}</script>'
    return {"theme": theme, "css": (STATIC / "studio.css").read_text("utf-8"), "head": script}


def _add_endpoint(studio: Studio, on_gpu: Decorator | None) -> None:
    """`/convert`, for programs. It sings in whichever voice with singers is the first by then."""

    def first_voice() -> Entry:
        for entry in studio.library.singing().values():
            if not entry.config().model.is_base:
                return entry
        raise MelismaError("This studio has no trained voice. Make or import one first.")

    def convert(
        song: str | None,
        singer: str = NOBODY,
        shift: int | str = "auto",
        steps: int | None = None,
        blend_with: str = NOBODY,
        blend_share: float = 0.5,
        progress: gr.Progress = gr.Progress(),  # noqa: B008  (Gradio finds it by this default)
    ) -> tuple[str, np.ndarray, str]:
        """Sing a recording in this voice. Returns the audio, a picture of it and notes on it."""
        try:
            if not song:
                raise MelismaError("Upload a song first.")
            shelf = Shelf(studio.scratch / secrets.token_hex(20))
            added = Song(shelf.folder / shelf.add(Path(song), studio.limits.max_minutes))
            entry, folder = first_voice(), added.new_result()
            options = {
                "singer": blend(singer or entry.singers[0], blend_with, blend_share),
                "shift": shift,
                "steps": steps,
            }
            converter = Converter(studio.library.voice(entry.key), studio.limits)
            result = converter(added, folder, options, lambda share: progress(share, "Converting"))
        except MISTAKES as error:
            raise gr.Error(html.escape(studio.sentence(error)), print_exception=False) from None
        notes = in_page_words("\n".join([*result.remarks, *result.warnings]))
        return str(folder / result.tracks[0].file), imread(folder / result.picture)[..., :3], notes

    with gr.Column(visible=False):
        inputs = [
            gr.Audio(type="filepath"),
            gr.Textbox(NOBODY),
            gr.Dropdown(SHIFTS, value="auto"),
            gr.Number(None, precision=0, minimum=0, maximum=MAX_STEPS),
            gr.Textbox(NOBODY),
            gr.Slider(0, 1, 0.5),
        ]
        outputs = [gr.Audio(), gr.Image(format="png"), gr.Textbox()]
        gr.Button().click(on_gpu(convert) if on_gpu else convert, inputs, outputs, api_name="convert", **QUEUED)
