"""The controls of a conversion, by name. options.py says what their values stand for."""

import importlib.util
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, get_args

import gradio as gr

from melisma.app.options import BLANK, DEFAULTS, INTERVALS, NOBODY, OFF, RARE, TUNINGS, harmony_in_words
from melisma.config.conversion import MAX_DOUBLES, MAX_HARMONIES, split_harmony
from melisma.config.svc import Sampler
from melisma.formats.voice import VoiceConfig
from melisma.music.keys import NAMES, SCALES

KEYS = [f"{name}-{scale}" for scale in SCALES if scale != "chromatic" for name in NAMES]
FILE_HEIGHT = 100


def voice_settings(config: VoiceConfig | None, values: Mapping[str, Any] = BLANK) -> dict[str, dict[str, Any]]:
    """Of the controls that depend on the voice. While none is chosen, they keep the singers of their `values`."""
    named = [values.get("singer"), values["blend_with"], *(split_harmony(part)[2] for part in values["harmony"])]
    names = (
        [singer.name for singer in config.singers] if config else list(dict.fromkeys(filter(None, named))) or [NOBODY]
    )
    others, has_several = [("nobody", NOBODY), *((name, name) for name in names)], len(names) > 1
    parts = [f"{part}:{name}" for name in names * (has_several or not config) if name for part in INTERVALS.values()]
    return {
        "singer": {"choices": names, "value": names[0], "visible": has_several},
        "reference": {"visible": bool(config and config.model.is_base)},
        "blend_with": {"choices": others, "value": NOBODY, "visible": has_several},
        "blend_share": {"visible": has_several},
        "harmony": {"choices": [(harmony_in_words(part), part) for part in [*INTERVALS.values(), *parts]]},
        "sections": {"visible": has_several, "placeholder": f"0 12.5 {names[0]}\n12.5 30 {names[-1]}"},
    }


def asking_html(name: str) -> gr.HTML:
    """Its buttons can `ask` for what they have in data-wish. See static/studio.js."""
    listener = "element.addEventListener('melisma-wish', (event) => trigger('ask', event.detail));"
    return gr.HTML(elem_id=name, js_on_load=listener)


def note(name: str) -> gr.HTML:
    """A place for a sentence on the control above it."""
    return gr.HTML(elem_id=f"{name}-note", elem_classes="note")


class Controls(dict[str, Any]):
    """`notes` has the place beside each file, for what is wrong with it."""

    def __init__(self, own: Mapping[str, Any]) -> None:
        self._own, self.notes = own, dict[str, gr.HTML]()
        self.panels: dict[gr.Accordion, tuple[str, list[str]]] = {}  # each folded one's title and controls

    @contextmanager
    def panel(self, title: str) -> Iterator[None]:
        before = len(self)
        with gr.Accordion(title, open=False) as panel:
            yield
        self.panels[panel] = title, [name for name in list(self)[before:] if name in BLANK and name != "strength"]

    def panel_titles(self, values: Mapping[str, Any]) -> dict[gr.Accordion, Any]:
        """Each says how many of its controls are on."""
        titles = {}
        for panel, (title, names) in self.panels.items():
            count = sum((values[name] or None) != (BLANK[name] or None) for name in names)
            titles[panel] = gr.update(label=f"{title} · {count} on" if count else title)
        return titles

    def add(self, name: str, kind: Any, label: str, **settings: Any) -> None:
        usual = {"value": DEFAULTS[name]} if name in DEFAULTS else {}
        self[name] = kind(label=label, elem_id=name, **usual | settings | self._own.get(name, {}))

    def add_file(self, name: str, label: str) -> None:
        self.add(name, gr.File, label, height=FILE_HEIGHT)
        self.notes[name] = note(name)

    def add_slider(self, name: str, label: str, least: float, most: float, step: float) -> None:
        self.add(name, gr.Slider, label, minimum=least, maximum=most, step=step)

    def add_common(self) -> None:
        self.add_file("reference", "Reference clip: about 20 s of the voice")
        with gr.Row():
            self.add("singer", gr.Dropdown, "Singer", min_width=120)
            self.add("blend_with", gr.Dropdown, "Blend with", min_width=120)
        self.add_slider("blend_share", "Their share, in percent", 0, 100, 1)
        with gr.Row():
            self.add("shift", gr.Number, "Shift", info="in semitones", min_width=100)
            self.add("octave", gr.Checkbox, "Automatic octave", info="into the singer's range, before the shift")

    def add_folded(self) -> None:
        keys = [(key, key) for key in KEYS]
        with self.panel("Key, tuning and harmonies"):
            self.add("key", gr.Dropdown, "The song's key", choices=[("find it", OFF), *keys], info="before any shift")
            targets = [("off", OFF), *((words, name) for name, words in TUNINGS.items()), *keys]
            self.add("tune", gr.Dropdown, "Tune to", choices=targets)
            self.add_slider("strength", "Strength of the tuning, in percent", 0, 100, 1)
            self.add("harmony", gr.Dropdown, "Harmonies", multiselect=True, max_choices=MAX_HARMONIES)
            self.add_slider("double", "Doubles", 0, MAX_DOUBLES, 1)
            who = "a line for each: its start and end in seconds, and who sings. Audacity's labels can be pasted."
            self.add("sections", gr.Textbox, "Sections", lines=3, info=who)
            self.notes["sections"] = note("sections")
            self.add_file("harmony_line", "A harmony, as MIDI")
            self.add_file("pitch", "Another melody, as a pitch curve (CSV) or MIDI")
        with self.panel("Backing and mix"):
            self.add_file("backing", "Backing track")
            self["separate"] = separate_control()
            self.add("keep_backing", gr.Checkbox, "Keep the backing's key")
            self.add("gate", gr.Checkbox, "Silence the rests")
            self.add_slider("vocal_db", "Vocal level, in dB", -40, 20, 0.5)
            self.add_slider("reverb", "Reverb", 0, 1, 0.05)
        with self.panel("Sound and presets"):
            self.add_file("preset", "Fill the controls from a preset")
            self.add_slider("manner", "Manner: from the song's scoops and vibrato to the singer's", 0, 1, 0.05)
            self.add_slider("vibrato", "Depth of the vibrato", 0, 3, 0.05)
            self.add_slider("formant", "Formant, in semitones", -12, 12, 0.5)
            kinds = {"automatic": "auto", "the singer's own": "singer", "the song's own": "source", "pulses": "pulses"}
            self.add("excitation", gr.Radio, "Excitation", choices=list(kinds.items()))
            self.add("shared", gr.Checkbox, "The songs are takes of one, and share their octave")
            with self.panel("Rare settings"), gr.Row():
                samplers = [("as usual", OFF), *((each, each) for each in get_args(Sampler))]
                self.add("sampler", gr.Dropdown, "Sampler", choices=samplers, min_width=140)
                for name, label in RARE.items():
                    self.add(name, gr.Textbox, label, placeholder="as usual", min_width=140, max_lines=1)


def separate_control() -> gr.Checkbox:
    has_extra = importlib.util.find_spec("demucs") is not None
    info = "its vocal is separated first, which is slow" if has_extra else 'needs: pip install ".[separate]"'
    return gr.Checkbox(label="It is a full song", info=info, interactive=has_extra)
