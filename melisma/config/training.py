"""What every trainer shares: the data, the optimiser, the limits and the reports."""

from dataclasses import dataclass, field
from typing import Literal

from melisma.config.fields import TINY, within

Device = Literal["auto", "cpu", "cuda", "mps"]


@dataclass(frozen=True)
class DataConfig:
    recordings: str | None = None  # the built-in singers if neither this nor `collections` is given
    singer: str | None = None  # take the whole tree for one singer of this name
    singers: dict[str, str] = field(default_factory=dict)  # first-level folder: its singer, whatever `singer` says
    collections: dict[str, str] = field(default_factory=dict)  # name: folder, giving singers <name>_<singer>
    layouts: dict[str, str] = field(default_factory=dict)  # collection: a published data set; see data/layouts.py
    valid_sets: dict[str, str] = field(default_factory=dict)  # name: folder, laid out like the recordings
    valid_share: float = within(0.05, 0, 0.5)  # of each singer, held out as the set "heldout"
    slice_seconds: float = within(10.0, 1, 30)
    crop_frames: int = within(64, 1, 8192)
    content_shift: float = within(1.5, 0, 4)  # how far a crop's content may move towards another singer's
    online: bool = False  # extract features in each step instead of caching them
    # The content is taken from audio played up to this many semitones faster or slower, so that it tells nothing of
    # the singer's throat.
    content_warp: float = within(2.5, 0, 6)
    content_disguise: bool = True  # and from audio whose pitch, formants and colour are another voice's
    content_versions: int = within(3, 1, 32)  # of each clip, if it is warped, disguised or spoilt
    spoilt_share: float = within(0.5, 0, 1)  # of the versions after the first: heard in a room, and to be sung dry
    rooms: str | None = None  # a folder with responses/ and noise/, to use beside the synthetic ones
    separate: bool = False  # the recordings are full songs, whose vocals Demucs takes out


@dataclass(frozen=True)
class OptimizerConfig:
    """AdamW, with a linear warm-up."""

    learning_rate: float = within(2.5e-3, TINY, 10)
    beta1: float = within(0.9, 0, 0.9999)
    beta2: float = within(0.98, 0, 0.99999)
    weight_decay: float = within(0.2, 0, 10)
    warmup_steps: int = within(100, 0)
    min_lr_ratio: float = within(0.02, 0, 1)  # of the learning rate, reached along a cosine; 1 keeps it constant
    clip_norm: float | None = within(1.0, TINY)


@dataclass(frozen=True)
class ConversionLossConfig:
    """The weights of two losses on each crop as another singer sings it. With both at zero, nothing is converted."""

    content: float = within(0.0, 0, 100)  # a Whisper must hear the same words; it teaches `model.diction`
    adversarial: float = within(0.0, 0, 100)  # a discriminator must take it for real singing
    whisper: str = "openai/whisper-base"

    @property
    def is_on(self) -> bool:
        return bool(self.content or self.adversarial)


@dataclass(frozen=True)
class TrainConfig:
    """A step is an optimiser step. The limits are totals over all restarts, and the first one reached ends the run."""

    max_steps: int | None = within(None, 1)
    max_epochs: int | None = within(None, 1)
    max_minutes: float | None = within(None, TINY)
    epoch_steps: int | None = within(None, 1)  # the data's size over a batch's if not given
    batch_size: int = within(24, 1)  # for each step, over all processes
    accumulate: int = within(1, 1)  # micro-batches that each process cuts its share into
    optimizer: OptimizerConfig = OptimizerConfig()
    ema_decay: float = within(0.995, 0, 0.999999)
    device: Device = "auto"
    # auto and mixed take the launcher's --mixed_precision. Without one, auto is fp32 (TF32 on CUDA) and mixed is bf16.
    precision: Literal["auto", "fp32", "bf16", "fp16", "mixed"] = "auto"
    loader_workers: int | None = within(None, 0, 64)  # processes that load batches ahead; if null, two on CUDA
    compile: bool = False
    gradient_checkpointing: bool = False
    init_from: str | None = None  # a voice, vocoder or recogniser to fine-tune
    resume_from: str | None = None  # another run's checkpoint to go on from, optimiser and all
    log_every: int = within(50, 1)
    valid_every: int = within(500, 1)
    patience: int = within(4, 1)  # validations without a better score, after which training has stopped helping
    stop_early: bool = False  # and then end the run
    save_every: int = within(1000, 1)
    save_minutes: float = within(5.0, TINY)
    keep_checkpoints: int = within(3, 1)  # the newest, beside the best
    max_skips: int = within(20, 1)  # skipped steps in a row that stop the run
    timeout_minutes: float = within(60.0, 0.1)  # that a process waits for the others
    # The share of the learning rate for the weights that a base's or a fine-tuned voice's singers have in common.
    base_lr_ratio: float | None = within(None, 0, 10)  # if null, by the amount of audio for a base, and otherwise 1
    # The share of each batch that is also sung as a fine-tuned voice's singers with no recordings, to hold them steady.
    rehearsal: float = within(0.33, 0, 1)
    conversion: ConversionLossConfig = ConversionLossConfig()


@dataclass(frozen=True)
class PreviewConfig:
    every: int = within(1000, 1)  # steps
    clips: int = within(4, 0, 256)  # from each validation set; zero turns previews off
    time_share: float = within(0.1, 0, 1)  # of the run; a preview that would take it past this is left out
    recognizer: str | None = "openai/whisper-base"  # null leaves words out
    training_batch: bool = False  # also draw a training batch as the network gets it


@dataclass(frozen=True)
class RunConfig:
    dir: str | None = None  # runs/<the recordings folder's name> if not given
    trackers: tuple[str, ...] = ()  # Accelerate trackers to use beside TensorBoard


@dataclass(frozen=True)
class CardConfig:
    """Written into the voice's README."""

    licence: str = "not stated"
    consent: str = "not stated"
