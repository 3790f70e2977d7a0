"""The controls of a conversion, and the keywords of `Voice.convert_file` that they stand for."""

import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gradio as gr

from melisma.audio.writing import OUTPUT_SUFFIXES
from melisma.config import ModelConfig, SamplingConfig
from melisma.config.conversion import MAX_SHIFT
from melisma.formats.voice import VoiceConfig
from melisma.models.objectives import step_range
from melisma.music.keys import NAMES

MAX_STEPS = 50  # so that one visitor cannot hold the queue for long
NOBODY = OFF = ""
KEYS = [f"{name}-{scale}" for name in NAMES for scale in ("major", "minor")]
# What a result's label says of each setting that is not at its default.
LABELS = {
    "tune": "tuned to {}",
    "pitch": "melody from {.name}",
    "formant": "formant {:+g}",
    "backing": "over {.name}",
    "separate": "separated",
    "vocal_db": "vocal {:+g} dB",
    "reverb": "reverb {:g}",
    "keep_backing": "backing in its own key",
    "gate": "rests silenced",
    "excitation": "{} excitation",
    "steps": "{} steps",
}


def step_limits(model: ModelConfig, sampling: SamplingConfig) -> tuple[int, int]:
    allowed = step_range(model, sampling.sampler)
    return allowed[0], min(max(MAX_STEPS, sampling.steps), allowed[-1])


def voice_settings(config: VoiceConfig) -> dict[str, dict[str, Any]]:
    """Of the controls that depend on the voice."""
    names, is_base = [singer.name for singer in config.singers], config.model.is_base
    least, most = step_limits(config.model, config.sampling)
    others = [("nobody", NOBODY), *((name, name) for name in names)]
    return {
        "singer": {"choices": names, "value": names[0], "visible": len(names) > 1},
        "reference": {"visible": is_base},
        "blend_with": {"choices": others, "value": NOBODY, "visible": len(names) > 1},
        "blend_share": {"visible": len(names) > 1},
        "steps": {"minimum": least, "maximum": most, "value": config.sampling.steps},
    }


def common_controls(own: Mapping[str, Any]) -> dict[str, Any]:
    controls = {
        "reference": gr.File(
            label="Reference clip: about 20 s of the voice", height=130, elem_id="reference", **own["reference"]
        )
    }
    with gr.Row():
        controls["singer"] = gr.Dropdown(label="Singer", info="of this voice", **own["singer"])
        controls["shift"] = gr.Number(0, label="Shift", info="in semitones", minimum=-MAX_SHIFT, maximum=MAX_SHIFT)
        controls["octave"] = gr.Checkbox(
            True, label="Automatic octave", elem_id="octave", info="into the singer's range, before the shift"
        )
    return controls


def folded_controls(own: Mapping[str, Any]) -> dict[str, Any]:
    controls: dict[str, Any] = {}
    with gr.Tab("Melody"):
        keys = [
            ("off", OFF),
            ("the song's own key", "auto"),
            ("the nearest semitone", "chromatic"),
            *((k, k) for k in KEYS),
        ]
        controls["key"] = gr.Dropdown(keys, value=OFF, label="Tune to")
        controls["strength"] = gr.Slider(0, 100, 80, step=5, label="Strength of the tuning, in percent")
        controls["shared"] = gr.Checkbox(label="The files are takes of one song, and share their octave")
        controls["pitch"] = gr.File(label="Another melody, as a pitch curve (CSV) or MIDI", height=130)
    with gr.Tab("Mix"):
        controls["backing"] = gr.File(label="Backing track", height=130, elem_id="backing")
        controls["separate"] = separate_control()
        controls["vocal_db"] = gr.Slider(-12, 12, 0, step=0.5, label="Vocal level, in dB")
        controls["reverb"] = gr.Slider(0, 1, 0, step=0.05, label="Reverb")
        controls["keep_backing"] = gr.Checkbox(label="Keep the backing's key")
        controls["gate"] = gr.Checkbox(label="Silence the rests")
        controls["suffix"] = gr.Radio([(each[1:], each) for each in OUTPUT_SUFFIXES], value=".wav", label="Format")
    with gr.Tab("Sound"):
        controls["blend_with"] = gr.Dropdown(label="Blend with", **own["blend_with"])
        controls["blend_share"] = gr.Slider(0, 100, 50, step=5, label="Their share, in percent", **own["blend_share"])
        controls["formant"] = gr.Slider(-6, 6, 0, step=0.5, label="Formant, in semitones")
        kinds = [
            ("automatic", OFF),
            ("the singer's own", "singer"),
            ("the song's own sound", "source"),
            ("clean pulses", "pulses"),
        ]
        controls["excitation"] = gr.Radio(kinds, value=OFF, label="Excitation")
        controls["steps"] = gr.Slider(step=1, label="Diffusion steps", **own["steps"])
        controls["preset"] = gr.File(label="A preset, in place of the settings on this page", height=130)
    return controls


def separate_control() -> gr.Checkbox:
    has_extra = importlib.util.find_spec("demucs") is not None
    info = "its vocal is separated first, which is slow" if has_extra else 'needs: pip install ".[separate]"'
    return gr.Checkbox(label="It is a full song", info=info, interactive=has_extra)


def blend(singer: str, other: str, share: float) -> str | dict[str, float]:
    return {singer: 1 - share, other: share} if other and other != singer else singer


def keywords(values: Mapping[str, Any], config: VoiceConfig) -> dict[str, Any]:
    """From the controls' values, by their names."""
    shift, is_base = values["shift"] or 0, config.model.is_base
    files = {name: Path(values[name]) for name in ("pitch", "backing", *["reference"] * is_base) if values[name]}
    return files | {
        "singer": None if is_base else blend(values["singer"], values["blend_with"], values["blend_share"] / 100),
        "shift": f"{'shared' if values['shared'] else 'auto'}{shift:+g}" if values["octave"] else shift,
        "tune": values["key"] and f"{values['key']}:{values['strength'] / 100:g}",
        "gate": "auto" if values["gate"] else None,
        "excitation": values["excitation"] or None,
        "steps": None if values["steps"] == config.sampling.steps else values["steps"],
        **{name: values[name] for name in ("formant", "separate", "vocal_db", "reverb", "keep_backing")},
    }


def settings_label(settings: Mapping[str, Any]) -> str:
    shown = [name for name in LABELS if settings.get(name) or (name == "steps" and settings.get(name) == 0)]
    return ", ".join(LABELS[name].format(settings[name]) for name in shown) or "default settings"
