"""What a voice starts from, and the settings that are chosen to suit that."""

from dataclasses import asdict, dataclass

import numpy as np

from melisma.config import Config, ReferenceEncoderConfig, as_tree
from melisma.config.layers import overlaid
from melisma.config.trees import Tree, flatten, merge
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
    read_voice_config,
)
from melisma.training.places import SCRATCH, is_there
from melisma.training.resolution import Resolution
from melisma.training.svc.finetuning import APART, DIFFUSION_SETTINGS, hears_as_the_base, lacks_memory

FROM_BASE, FROM_VOICE = "the base model", "another voice"  # as a voice's provenance spells them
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


def find_start(resolution: Resolution) -> Start:
    """Also settles `train.init_from`, and what follows from it."""
    start = _named_start(resolution)
    config = resolution.config
    is_settled = resolution.earlier and not lacks_memory(overlaid(Config(), resolution.stored).model)
    if is_settled or config.model.is_base or (start.bundle and start.bundle.model.dryer):
        return start
    if hears_as_the_base(config.features):
        content = asdict(read_voice_config(BASE_FOLDER).features)["content"]
        resolution.choose("The base's dryer needs its features", {"features": {"content": content}})
    else:
        resolution.choose("The base's dryer needs its features", {"model": {"dryer": {"width": 0}}})
    return start


def _named_start(resolution: Resolution) -> Start:
    named = resolution.config.train.init_from
    if resolution.earlier or resolution.config.train.resume_from:
        resolution.settle({"train": {"init_from": named or SCRATCH}})
        return _resumed(resolution, named or SCRATCH)
    if named is None:
        return _default(resolution)
    if named == SCRATCH:
        resolution.settle({}, "Training from scratch.")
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
    if misfits := _misfits(resolution.config, _sizes(base.config)):
        note = f"Training from scratch, since the base model does not fit {', '.join(misfits[:3])}."
        resolution.settle({"train": {"init_from": SCRATCH}}, note)
        return Start()
    resolution.settle({"train": {"init_from": BASE}}, "Starting from the base model. --from scratch trains without it.")
    return _built_on(resolution, base)


def _built_on(resolution: Resolution, bundle: Bundle) -> Start:
    check_readable(bundle.folder)  # its terms pass to the new voice
    voice = bundle.config
    sizes = _sizes(voice, stays_a_base=resolution.config.model.is_base)
    own = merge({"features": asdict(voice.features), "model": asdict(voice.model)}, sizes)
    if not voice.model.is_base:
        own |= {"sampling": asdict(voice.sampling)}
        own |= {} if resolution.is_stated("vocoder.name") else {"vocoder": asdict(bundle.vocoder())}
    if not voice.model.has_manner and not resolution.config.model.is_base:  # it gets Melisma's
        del own["model"]["manner"]
    if lacks_memory(voice.model):  # it gets one, and what suits that
        del own["model"]["memory"], own["model"]["dryer"]
        own.pop("sampling", None)
    resolution.choose("From the weights that it starts from", own)
    resolution.hold_to_weights(sizes)
    return Start(FROM_BASE if voice.model.is_base else FROM_VOICE, bundle)


def _resumed(resolution: Resolution, began: str) -> Start:
    if began == SCRATCH:
        return Start()
    if resolution.earlier and resolution.is_stated("train.init_from"):  # it ignores again what it ignored at first
        resolution.hold_to_weights(_sizes(overlaid(Config(), resolution.stored), began == BASE, stays_a_base=True))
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


def _sizes(made_with: VoiceConfig | Config, any_pitch: bool = False, stays_a_base: bool = False) -> Tree:
    """The settings that shape a model's encoder. A voice has a row for each singer where a base has a reference."""
    features = asdict(made_with.features)
    model = {key: value for key, value in asdict(made_with.model).items() if key not in (*DIFFUSION_SETTINGS, *APART)}
    if any_pitch or made_with.model.is_base:
        del features["pitch"]
    if lacks_memory(made_with.model):
        del model["memory"], model["dryer"]
    prior = {key: value for key, value in model["prior"].items() if key not in LOSS_SETTINGS}
    reference = model["reference"] if stays_a_base else asdict(ReferenceEncoderConfig())
    return {"features": features, "model": model | {"prior": prior, "reference": reference}}


def _misfits(config: Config, sizes: Tree) -> list[str]:
    asked, fitting = (dict(flatten(as_tree(each))) for each in (config, overlaid(config, sizes)))
    return [key for key in asked | fitting if asked.get(key) != fitting.get(key) and not key.endswith(".revision")]
