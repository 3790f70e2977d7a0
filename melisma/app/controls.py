"""The controls of a conversion, by name. options.py says what their values stand for."""

import importlib.util
from collections.abc import Mapping
from typing import Any, get_args

import gradio as gr

from melisma.app.options import DEFAULTS, INTERVALS, NOBODY, OFF, RARE
from melisma.audio.writing import OUTPUT_SUFFIXES
from melisma.config.conversion import MAX_DOUBLES, MAX_HARMONIES
from melisma.config.svc import Sampler
from melisma.formats.voice import VoiceConfig
from melisma.music.keys import NAMES, SCALES

KEYS = [f"{name}-{scale}" for scale in SCALES if scale != "chromatic" for name in NAMES]
FILE_HEIGHT = 100


def voice_settings(config: VoiceConfig | None) -> dict[str, dict[str, Any]]:
    """Of the controls that depend on the voice, if one is chosen."""
    names = [singer.name for singer in config.singers] if config else [NOBODY]
    others, has_several = [("nobody", NOBODY), *((name, name) for name in names)], len(names) > 1
    parts = [(part.replace("-", " "), part) for part in INTERVALS.values()]
    parts += [(f"{words}, by {name}", f"{part}:{name}") for name in names * has_several for words, part in parts]
    return {
        "singer": {"choices": names, "value": names[0], "visible": has_several},
        "reference": {"visible": bool(config and config.model.is_base)},
        "blend_with": {"choices": others, "value": NOBODY, "visible": has_several},
        "blend_share": {"visible": has_several},
        "harmony": {"choices": parts},
        "sections": {"visible": has_several, "placeholder": f"0 12.5 {names[0]}\n12.5 30 {names[-1]}"},
    }


def note(name: str) -> gr.HTML:
    """A place for a sentence on the control above it."""
    return gr.HTML(elem_id=f"{name}-note", elem_classes="note")


class Controls(dict[str, Any]):
    """`notes` has the place beside each file, for what is wrong with it."""

    def __init__(self, own: Mapping[str, Any]) -> None:
        self._own, self.notes = own, dict[str, gr.HTML]()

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
        self.add("singer", gr.Dropdown, "Singer")
        with gr.Row():
            self.add("shift", gr.Number, "Shift", info="in semitones", min_width=100)
            self.add("octave", gr.Checkbox, "Automatic octave", info="into the singer's range, before the shift")

    def add_folded(self) -> None:
        keys = [(key, key) for key in KEYS]
        with gr.Accordion("Key, tuning and harmonies", open=False):
            self.add("key", gr.Dropdown, "The song's key", choices=[("find it", OFF), *keys], info="before any shift")
            targets = [("off", OFF), ("the song's own key", "auto"), ("the nearest semitone", "chromatic"), *keys]
            self.add("tune", gr.Dropdown, "Tune to", choices=targets)
            self.add_slider("strength", "Strength of the tuning, in percent", 0, 100, 1)
            self.add("harmony", gr.Dropdown, "Harmonies", multiselect=True, max_choices=MAX_HARMONIES)
            self.add_slider("double", "Doubles", 0, MAX_DOUBLES, 1)
            who = "a line for each: its start and end in seconds, and who sings. Audacity's labels can be pasted."
            self.add("sections", gr.Textbox, "Sections", lines=3, info=who)
            self.notes["sections"] = note("sections")
            self.add_file("harmony_line", "A harmony, as MIDI")
            self.add_file("pitch", "Another melody, as a pitch curve (CSV) or MIDI")
        with gr.Accordion("Backing and mix", open=False):
            self.add_file("backing", "Backing track")
            self["separate"] = separate_control()
            self.add("keep_backing", gr.Checkbox, "Keep the backing's key")
            self.add("gate", gr.Checkbox, "Silence the rests")
            self.add_slider("vocal_db", "Vocal level, in dB", -40, 20, 0.5)
            self.add_slider("reverb", "Reverb", 0, 1, 0.05)
            self.add("suffix", gr.Radio, "Format", choices=[(each[1:], each) for each in OUTPUT_SUFFIXES])
        with gr.Accordion("Sound and presets", open=False):
            self.add_file("preset", "Fill the controls from a preset")
            self.add("blend_with", gr.Dropdown, "Blend with")
            self.add_slider("blend_share", "Their share, in percent", 0, 100, 1)
            self.add_slider("formant", "Formant, in semitones", -12, 12, 0.5)
            kinds = {"automatic": "auto", "the singer's own": "singer", "the song's own": "source", "pulses": "pulses"}
            self.add("excitation", gr.Radio, "Excitation", choices=list(kinds.items()))
            self.add("shared", gr.Checkbox, "The songs are takes of one, and share their octave")
            with gr.Accordion("Rare settings", open=False), gr.Row():
                samplers = [("as usual", OFF), *((each, each) for each in get_args(Sampler))]
                self.add("sampler", gr.Dropdown, "Sampler", choices=samplers, min_width=140)
                for name, label in RARE.items():
                    self.add(name, gr.Textbox, label, placeholder="as usual", min_width=140, max_lines=1)


def separate_control() -> gr.Checkbox:
    has_extra = importlib.util.find_spec("demucs") is not None
    info = "its vocal is separated first, which is slow" if has_extra else 'needs: pip install ".[separate]"'
    return gr.Checkbox(label="It is a full song", info=info, interactive=has_extra)
