"""Between the values of the page's controls and the options of `Voice.convert_file`, both ways."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from melisma.config.conversion import Settings, split_harmony
from melisma.errors import MelismaError
from melisma.formats.labels import Label
from melisma.formats.voice import VoiceConfig
from melisma.inference.request import singer_shares
from melisma.io.console import counted
from melisma.models.objectives import step_range
from melisma.music.harmony import NAMES, Interval
from melisma.music.tuning import Tuning, parse_key

MAX_STEPS = 50  # so that one visitor cannot hold the queue for long
NOBODY = OFF = ""
FILES = ("reference", "pitch", "backing", "harmony_line")
OF_THE_SONG = ("backing", "pitch", "harmony_line", "sections", "key")  # which suit one song, and no other
USUAL_STEPS = (2, -2, 5, -5, 4, -3, 7, -7)  # of a harmony, which are offered first
INTERVALS = {
    Interval(steps): NAMES[abs(steps)] + ("-above" if steps > 0 else "-below") * bool(steps)
    for steps in (*USUAL_STEPS, *range(1 - len(NAMES), len(NAMES)))
}
RARE = {
    "steps": "Diffusion steps",
    "guidance": "Guidance",
    "diction": "Diction",
    "temperature": "Temperature",
    "centring": "Centring",
    "contrast": "Contrast",
    "sharpen": "Sharpening",
    "seed": "Seed",
    "rate": "Sample rate, in Hz",
    "gate_db": "Gate, in dBFS",
}
# As in `Settings`.
PLAIN = ("manner", "vibrato", "formant", "separate", "vocal_db", "reverb", "keep_backing", "double", "excitation")
TUNINGS = {"auto": "the song's own key", "chromatic": "the nearest semitone"}
OCTAVES = {1: "an octave up", 0: "as it is", -1: "an octave down", 2: "two octaves up", -2: "two octaves down"}
DEFAULTS: dict[str, Any] = {
    **{name: getattr(Settings, name) for name in PLAIN},
    **dict.fromkeys([*RARE, "key", "tune", "sampler", "sections", "blend_with"], OFF),
    "shift": 0,
    "octave": True,
    "shared": False,
    "strength": 80,
    "harmony": [],
    "gate": False,
    "blend_share": 50,
}
BLANK = DEFAULTS | dict.fromkeys(FILES)
# What a result's label says of each setting that is not at its default.
LABELS = {
    "reference": "like the clip {.name}",
    "pitch": "melody from {.name}",
    "manner": "manner {:g}",
    "vibrato": "vibrato {:g}",
    "formant": "formant {:+g}",
    "backing": "over {.name}",
    "separate": "separated",
    "vocal_db": "vocal {:+g} dB",
    "reverb": "reverb {:g}",
    "keep_backing": "backing in its own key",
    "gate": "rests silenced",
    "excitation": "{} excitation",
    "sampler": "the {} sampler",
    **{name: f"{name} {{}}" for name in RARE},
    "steps": "diffusion steps: {}",
    "rate": "at {} Hz",
}


def step_limits(config: VoiceConfig) -> tuple[int, int]:
    allowed = step_range(config.model, config.sampling.sampler)
    return allowed[0], min(max(MAX_STEPS, config.sampling.steps), allowed[-1])


def blend(singer: str, other: str, share: float) -> str | dict[str, float]:
    return {singer: 1 - share, other: share} if other and other != singer else singer


def fitted(values: Mapping[str, Any], config: VoiceConfig | None) -> dict[str, Any]:
    """The values that name a singer, without the singers whom this voice lacks. With no voice, they wait for one."""
    if not config:
        return {name: values.get(name) or BLANK.get(name, NOBODY) for name in ("singer", "blend_with", "harmony")}
    names = [singer.name for singer in config.singers]
    others = names if names[1:] else []
    parts = [part if part.partition(":")[2] in others else part.partition(":")[0] for part in values["harmony"]]
    return {
        "singer": values["singer"] if values.get("singer") in names else names[0],
        "blend_with": values["blend_with"] if values["blend_with"] in others else NOBODY,
        "harmony": list(dict.fromkeys(parts)),
    }


def in_batch(shown: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """The values for a further song, from those of the song on show and its `own`, if it has any.

    Takes of one song share that song's backing and melody, unless they have their own.
    """
    lent = {name: shown[name] if shown["shared"] else BLANK[name] for name in OF_THE_SONG}
    kept = {name: own[name] for name in OF_THE_SONG if own.get(name)}
    return {**shown, **lent, **kept, "separate": own.get("separate", shown["separate"])}


def options_of(values: Mapping[str, Any], config: VoiceConfig) -> dict[str, Any]:
    """All but the sections, which are text on the page and a file in a conversion."""
    shift, is_base = values["shift"] or 0, config.model.is_base
    rare = {name: _number(values[name], label) for name, label in RARE.items() if (values[name] or "").strip()}
    if rare.get("steps", 0) > (most := step_limits(config)[1]):
        raise MelismaError(f"This page takes at most {most} diffusion steps.")
    options = {
        "singer": None if is_base else blend(values["singer"], values["blend_with"], values["blend_share"] / 100),
        "shift": f"{'shared' if values['shared'] else 'auto'}{shift:+g}" if values["octave"] else shift,
        "tune": values["tune"] and f"{values['tune']}:{values['strength'] / 100:g}",
        "harmony": [*values["harmony"], *map(str, filter(None, [values["harmony_line"]]))],
        "gate": rare.pop("gate_db", "auto" if values["gate"] else None),
        "reference": values["reference"] if is_base else None,
        **{name: values[name] for name in ("key", "sampler", "pitch", "backing")},
        **{name: values[name] for name in PLAIN if values[name] != DEFAULTS[name]},
    }
    return {name: value for name, value in (options | rare).items() if value not in (None, OFF, [])}


def values_of(preset: Mapping[str, Any], config: VoiceConfig) -> tuple[dict[str, Any], list[str]]:
    """The controls' values for a preset, and what of it they cannot hold."""
    settings, names = Settings.of(preset), [singer.name for singer in config.singers]
    values = DEFAULTS | {name: getattr(settings, name) for name in PLAIN}
    values |= {name: str(preset[name]) for name in [*RARE, "sampler"] if name in preset}
    values |= {"shift": settings.offset, "octave": settings.is_shift_automatic, "shared": settings.is_shift_shared}
    values |= {
        "gate": settings.gate is not None,
        "gate_db": OFF if settings.gate in {None, "auto"} else str(settings.gate),
    }
    values |= {"key": str(parse_key(settings.key) or OFF).replace("chromatic", OFF), "harmony": []}
    left_out = ["its sections"] * bool(settings.sections)
    if settings.tune:
        tuning = Tuning.parse(settings.tune)
        values |= {"tune": str(tuning.key or "auto"), "strength": 100 * tuning.strength}
    for part, is_file, singer in map(split_harmony, settings.harmony):
        if is_file or (singer and singer not in names):
            left_out.append(f"the harmony {Path(part).name}{f' by {Path(singer).name}' * bool(singer)}")
        else:
            values["harmony"].append(INTERVALS[Interval.parse(part)] + f":{singer}" * bool(singer and names[1:]))
    shares: list[tuple[float, str]] = []
    with contextlib.suppress(MelismaError):
        pairs = zip(singer_shares(settings.singer, config.singers).tolist(), names, strict=True)
        shares = sorted((each for each in pairs if each[0]), reverse=True)
    if settings.singer and len(shares) in {1, 2}:
        values["singer"] = shares[0][1]
        values |= {"blend_with": shares[1][1], "blend_share": round(100 * shares[1][0], 2)} if shares[1:] else {}
    elif settings.singer:
        left_out.append(f"the singer {settings.singer}")
    return values, left_out


def in_words(options: Mapping[str, Any], labels: Sequence[Label] = ()) -> str:
    words = [f"in {options['key']}".replace("-", " ")] if "key" in options else []
    if "tune" in options:
        tuning = Tuning.parse(options["tune"])
        target = TUNINGS.get(str(tuning.key or "auto"), str(tuning.key).replace("-", " "))
        words.append(f"tuned {tuning.strength:.0%} to {target}")
    words += [f"harmony: {harmony_in_words(part)}" for part in options.get("harmony", ())]
    words += [counted(options["double"], "double")] if "double" in options else []
    words += ["in sections"] * bool(labels)
    words += [label.format(options[name]) for name, label in LABELS.items() if name in options]
    return ", ".join(words) or "default settings"


def harmony_in_words(text: str) -> str:
    part, is_file, singer = split_harmony(text)
    return (Path(part).name if is_file else part.replace("-", " ")) + f", by {singer}" * bool(singer)


def _number(text: str, label: str) -> float:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    raise MelismaError(f"“{label}” must be a number or empty, not {text.strip()}.")
