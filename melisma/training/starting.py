"""What a run starts from: the base model, scratch, or weights that the user named."""

import dataclasses
from dataclasses import replace
from pathlib import Path

from melisma.config import Config, FeatureConfig, ModelConfig
from melisma.config.loader import configure, read_tree
from melisma.config.trees import Tree, flatten
from melisma.errors import MelismaError
from melisma.formats.hub import means_hub
from melisma.formats.voice import BASE, BASE_FOLDER, is_voice, read_voice_config
from melisma.io.console import log
from melisma.io.ownership import is_run
from melisma.io.paths import real_path
from melisma.training.finetuning import warn_of_ignored

SCRATCH = "scratch"
OWN_WEIGHTS = ("voice", "vocoder", "recognizer", "checkpoints")  # within a run
FREE_OF_THE_BASE = ("features.pitch.", "model.prior.content_dropout")  # settings that shape none of its weights


def stored_settings(run: Path) -> Tree:
    return read_tree(run / "config.json") if is_run(run) and (run / "config.json").is_file() else {}


def has_begun(run: Path) -> bool:
    return any(run.glob("checkpoints/step-*")) and bool(stored_settings(run))


def with_starting_weights(config: Config, run: Path) -> Config:
    """Settle `train.init_from`. A run that has begun keeps to what it began from."""
    named, is_a_voice = _checked(config.train.init_from, run), config.trainer == "diffusion"
    earlier = run if has_begun(run) else _run_of(config.train.resume_from)
    stored = stored_settings(earlier) if earlier else {}
    began = stored.get("train", {}).get("init_from") or SCRATCH
    if earlier == run or (began == BASE and not named):
        named = _as_begun(run, named, began)
    elif is_a_voice and not named and not config.train.resume_from:
        named = _default_start(config)
    if is_a_voice and named == began == BASE:  # the base that it began from may have been replaced since
        config = _with_stored_model(config, configure(stored))
    return replace(config, train=replace(config.train, init_from=named if is_a_voice or named != SCRATCH else None))


def _checked(named: str | None, run: Path) -> str | None:
    """A folder as an absolute path. One that is called base or scratch is meant only if it holds weights."""
    if not named or not (path := Path(named).expanduser()).exists():
        return named
    if named in {BASE, SCRATCH} and not (is_voice(path) or is_run(path) or (path / "config.json").exists()):
        return named
    start, home = real_path(path), real_path(run)
    if start == home and named in {BASE, SCRATCH}:  # --from scratch --out scratch
        return named
    if start == home or any(start.is_relative_to(home / name) for name in OWN_WEIGHTS):
        raise MelismaError(
            f"A run cannot be fine-tuned from itself, and {path} is part of {run}.\n"
            "Leave out --from to go on with it, or choose another --out."
        )
    return str(path.absolute())


def _run_of(checkpoint: str | None) -> Path | None:
    path = Path(checkpoint or "").expanduser().absolute()
    return next(filter(has_begun, [path, *path.parents][:3]), None) if checkpoint else None


def _as_begun(run: Path, named: str | None, began: str) -> str | None:
    is_there = began in {BASE, SCRATCH} or Path(began).exists() or means_hub(began)
    if named is None:
        return began if is_there and _weights_folder(began) != real_path(run) else None
    if is_there and _weights_folder(began) != _weights_folder(named):
        raise MelismaError(
            f"{run} has already begun, from {began}, so it cannot start from {named}.\n"
            "Choose another --out, or leave out --from to go on with it."
        )
    return named


def _weights_folder(name: str) -> Path:
    """A run and the voice in it are one starting point."""
    path = Path(name) if name in {BASE, SCRATCH} else real_path(Path(name))
    return path.parent if path.name in OWN_WEIGHTS else path


def _default_start(config: Config) -> str:
    """The base, unless the config asks for features or a model that are neither the base's nor the defaults."""
    if config.model.is_base:
        return SCRATCH

    def settings(features: FeatureConfig, model: ModelConfig) -> Tree:
        return dict(flatten({"features": dataclasses.asdict(features), "model": dataclasses.asdict(model)}))

    base = read_voice_config(BASE_FOLDER)
    default, own = settings(FeatureConfig(), ModelConfig()), settings(base.features, base.model)
    asked = settings(config.features, config.model).items()
    misfits = [key for key, value in asked if value != default.get(key) and value != own.get(key)]
    if misfits := [key for key in misfits if not key.startswith(FREE_OF_THE_BASE)]:
        log.info(f"Training from scratch, since the base model does not fit {', '.join(misfits[:3])}.")
    return SCRATCH if misfits else BASE


def _with_stored_model(config: Config, stored: Config) -> Config:
    prior = replace(stored.model.prior, content_dropout=config.model.prior.content_dropout)
    features = replace(stored.features, pitch=config.features.pitch)
    return warn_of_ignored(config, replace(config, features=features, model=replace(stored.model, prior=prior)))
