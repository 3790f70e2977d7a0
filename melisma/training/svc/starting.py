"""What a voice starts from, and the settings that are chosen to suit that."""

from dataclasses import asdict, dataclass

import numpy as np

from melisma.config import Config, ReferenceEncoderConfig, as_tree
from melisma.config.layers import overlaid
from melisma.config.trees import Tree, flatten
from melisma.errors import MelismaError
from melisma.formats.card import check_readable
from melisma.formats.hub import BASE
from melisma.formats.provenance import read_provenance
from melisma.formats.vocoder import VOCODER_PLACE
from melisma.formats.voice import (
    BASE_FOLDER,
    Bundle,
    VoiceConfig,
    is_voice,
    load_bundle,
    locate_voice,
    read_voice_config,
)
from melisma.training.places import SCRATCH, is_there
from melisma.training.resolution import Resolution
from melisma.training.svc.upgrading import DISGUISE, SAMPLING, lacks_memory, upgraded_settings

FROM_BASE, FROM_VOICE = "the base model", "another voice"  # as a voice's provenance spells them
RECIPE = {"data": DISGUISE, "sampling": SAMPLING | {"steps": 1, "centring": 0.0}}
UPGRADE = "The voice has no memory of its singers yet, so it gets one"
MIN_MINUTES, MAX_MINUTES, MINUTES_PER_MINUTE = 1.0, 10.0, 0.5
# From little audio to plenty. Hard tuning gives a closer voice, and on little audio forgets the sounds that it lacks.
AUDIO_MINUTES, LR_RATIOS = (3.0, 15.0), (0.5, 1.0)
LOSS_SETTINGS = ("content_dropout", "loud_band_weight")  # of the prior, which shape none of its weights


@dataclass(frozen=True)
class Start:
    origin: str = SCRATCH  # or FROM_BASE or FROM_VOICE
    # The weights to start from. A run that has begun has its checkpoint, and takes only the singers, the encoders
    # and the vocoder from here: from its own voice, so that it does not depend on the one that it began from.
    bundle: Bundle | None = None
    is_own: bool = False
    is_upgrade: bool = False  # those weights lack the memory that this run gives them


def find_start(resolution: Resolution) -> Start:
    """Also settles `train.init_from`, and what follows from it."""
    start = _with_memory(resolution, _named_start(resolution))
    if not resolution.earlier and resolution.config.model.memory.slots is None:
        resolution.settle({"model": {"memory": {"slots": 0}}})  # only a run of an earlier release has none stored
    return start


def _with_memory(resolution: Resolution, start: Start) -> Start:
    """A voice is upgraded when a new run builds on it, and a run of an earlier release when a limit is raised."""
    home, slots = resolution.earlier, resolution.config.model.memory.slots
    if home and is_voice(home) and lacks_memory(read_voice_config(locate_voice(home))):
        is_raised = any(key.startswith("train.max_") for key in resolution.changed())
        bundle = load_bundle(home) if slots or (slots is None and is_raised) else None
    else:
        bundle = start.bundle if not home and slots != 0 else None
    if bundle is None or not lacks_memory(bundle.config) or resolution.config.model.is_base:
        return start
    if not slots or not home:
        resolution.upgrade(UPGRADE, upgraded_settings(bundle.config))
    return Start(start.origin, bundle, is_own=bool(home), is_upgrade=True)


def _named_start(resolution: Resolution) -> Start:
    named = resolution.config.train.init_from
    if resolution.earlier or resolution.config.train.resume_from:
        resolution.settle({"train": {"init_from": named or SCRATCH}})
        return _resumed(resolution, named or SCRATCH)
    if named is None:
        return _default(resolution)
    if named == SCRATCH:
        resolution.settle({}, "Training from scratch, where the default sizes are smaller than the base model's.")
        return Start()
    if named == BASE:
        resolution.settle({}, "Starting from the base model.")
    return _built_on(resolution, load_bundle(BASE_FOLDER if named == BASE else named))


def choose_tuning_strength(resolution: Resolution, audio_minutes: float) -> None:
    """How hard a base model is tuned, unless the user has set `train.base_lr_ratio`."""
    if resolution.config.train.base_lr_ratio is None:
        ratio = round(float(np.interp(audio_minutes, AUDIO_MINUTES, LR_RATIOS)), 2)
        resolution.choose(
            f"For tuning a base model on {audio_minutes:.1f} minutes of audio", {"train": {"base_lr_ratio": ratio}}
        )


def tuning_minutes(audio_minutes: float) -> float:
    """How long a base model is tuned for, unless the user sets a limit."""
    return min(max(round(MINUTES_PER_MINUTE * audio_minutes), MIN_MINUTES), MAX_MINUTES)


def _default(resolution: Resolution) -> Start:
    """The base. Settings that its weights do not fit take random ones, and change nothing else."""
    model = resolution.config.model
    if model.is_base or model.encoder != "prior":
        resolution.settle(
            {"train": {"init_from": SCRATCH}}, "Training from scratch: the base is another kind of model."
        )
        return Start()
    base = load_bundle(BASE_FOLDER)
    _choose_as_for(resolution, base.config)
    if misfits := _misfits(resolution.config, _sizes(base.config)):
        note = (
            f"Training from scratch, since the base model does not fit {', '.join(misfits[:3])}. The other settings "
            "stay those of a run from the base. To start two runs alike, give both --from scratch."
        )
        if any(key.startswith("features.") for key in misfits):
            resolution.choose("The base's dryer needs its features", {"model": {"dryer": {"width": 0}}})
        resolution.settle({"train": {"init_from": SCRATCH}}, note)
        return Start()
    resolution.settle({"train": {"init_from": BASE}}, "Starting from the base model. --from scratch trains without it.")
    return Start(FROM_BASE, base)


def _built_on(resolution: Resolution, bundle: Bundle) -> Start:
    check_readable(bundle.folder)  # its terms pass to the new voice
    voice = bundle.config
    if voice.model.is_base:
        _choose_as_for(resolution, voice)
    else:
        own = {"features": asdict(voice.features), "model": asdict(voice.model), "sampling": asdict(voice.sampling)}
        vocoder = {} if resolution.is_stated("vocoder.name") else asdict(bundle.vocoder())
        resolution.choose("From the voice that it starts from", own | {"vocoder": vocoder})
    resolution.hold_to_weights(_sizes(voice))
    return Start(FROM_BASE if voice.model.is_base else FROM_VOICE, bundle)


def _choose_as_for(resolution: Resolution, base: VoiceConfig) -> None:
    resolution.choose("The base model's sizes", _sizes(base) | {"features": asdict(base.features)})
    resolution.choose("What suits a voice on the base model", RECIPE)


def _resumed(resolution: Resolution, began: str) -> Start:
    if began == SCRATCH:
        return Start()
    if resolution.earlier and resolution.is_stated("train.init_from"):  # it ignores again what it ignored at first
        resolution.hold_to_weights(_sizes(overlaid(Config(), resolution.stored), began == BASE))
    if began == BASE:
        return Start(FROM_BASE)
    home = resolution.earlier
    if not (home and is_voice(home)):
        if not is_there(began):
            raise MelismaError(f"This run needs its own voice or {began}, and both are gone. Put one of them back.")
        bundle = load_bundle(began)
        return Start(FROM_BASE if bundle.config.model.is_base else FROM_VOICE, bundle)
    own = load_bundle(home)
    if own.config.vocoder.name == VOCODER_PLACE and not is_there(resolution.config.vocoder.name):
        resolution.settle({"vocoder": asdict(own.vocoder())})
    provenance = read_provenance(own.folder)
    return Start(FROM_BASE if provenance and provenance.started_from == FROM_BASE else FROM_VOICE, own, is_own=True)


def _sizes(made_with: VoiceConfig | Config, any_pitch: bool = False) -> Tree:
    """The settings that shape a model's weights. A voice has a row for each singer where a base has a reference."""
    features, model = asdict(made_with.features), asdict(made_with.model)
    if any_pitch or made_with.model.is_base:
        del features["pitch"]
    if not made_with.model.memory.slots:  # it may yet be given one
        del model["memory"], model["dryer"]
    prior = {key: value for key, value in model["prior"].items() if key not in LOSS_SETTINGS}
    return {"features": features, "model": model | {"prior": prior, "reference": asdict(ReferenceEncoderConfig())}}


def _misfits(config: Config, sizes: Tree) -> list[str]:
    asked, fitting = (dict(flatten(as_tree(each))) for each in (config, overlaid(config, sizes)))
    return [key for key in asked | fitting if asked.get(key) != fitting.get(key) and not key.endswith(".revision")]
