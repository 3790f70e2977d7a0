"""What a voice's folder says of it, without loading its networks."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from melisma.dsp.scales import note_name
from melisma.formats.card import card_terms
from melisma.formats.provenance import read_provenance
from melisma.formats.voice import locate_voice, named_checkpoint, read_voice_config, voice_files
from melisma.io.console import counted, duration_text


def voice_info(voice: str | Path) -> dict[str, Any]:
    """As plain data. What the voice does not record is None."""
    voice_files(folder := locate_voice(voice))
    config, provenance = read_voice_config(folder), read_provenance(folder, named_checkpoint(voice))
    singers = []
    for singer in () if config.model.is_base else config.singers:
        data = provenance.singers.get(singer.name) if provenance else None
        notes = {edge: note_name(getattr(singer, f"{edge}_hz")) for edge in ("low", "median", "high")}
        singers.append(asdict(singer) | notes | {"files": data and data.files, "is_speech": data and data.is_speech})
    training = provenance and {
        key: value for key, value in vars(provenance).items() if key not in {"singers", "warnings", "needed_steps"}
    }
    parts = {"encoders": [each.model for each in config.features.content], "vocoder": config.vocoder.name}
    parts |= {"holds": config.holdings, "warnings": list(provenance.warnings if provenance else ())}
    return {"is_base": config.model.is_base, "singers": singers, "training": training, **parts, **card_terms(folder)}


def info_text(info: dict[str, Any]) -> str:
    count, training = len(info["singers"]), info["training"]
    lines = [f"A voice with {counted(count, 'singer')}."]
    if info["is_base"]:
        lines = ["A base model. It has no singer of its own, and sings as any --reference clip."]
    for singer in info["singers"]:
        kind = {None: "audio", True: "speech", False: "singing"}[singer["is_speech"]]
        files = f" in {counted(singer['files'], 'file')}" if singer["files"] else ""
        lines.append(
            f"  {singer['name']}: {singer['low']} to {singer['high']}, mostly around {singer['median']}; "
            f"from {duration_text(60 * singer['minutes'])} of {kind}{files}, "
            f"up to {singer['bandwidth_hz'] / 1000:.1f} kHz"
        )
    lines.append(info["holds"])
    how = training and f"{counted(training['steps'], 'step')} in {duration_text(60 * training['minutes'])}"
    before = f", which had {counted(training['earlier_steps'], 'step')}" if how and training["earlier_steps"] else ""
    lines.append(f"Training: {how}, from {training['started_from']}{before}" if how else "Training: not recorded")
    lines += [f"Warning: {text}" for text in info["warnings"]]
    lines.append(f"Content encoder: {', '.join(info['encoders'])}. Vocoder: {info['vocoder']}")
    lines += [f"Licence: {info['licence']}", f"Consent: {info['consent']}"]
    return "\n".join([*lines, *(f"Built on {origin}" for origin in info["built_on"])])
