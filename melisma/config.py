"""Every setting, typed and frozen, with its default. `configfile` fills them from files and overrides."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from melisma.errors import MelismaError

Sampler = Literal["ddim", "ddpm", "pndm", "dpm"]
Device = Literal["auto", "cpu", "cuda", "mps"]

TINY = 1e-12  # the lower bound of a setting that must be above zero


def within(default: Any, low: float, high: float = math.inf) -> Any:
    """A field whose value the loader holds between `low` and `high`, both included."""
    return field(default=default, metadata={"range": (low, high)})


@dataclass(frozen=True)
class MelConfig:
    """The defaults are BigVGAN v2's. Sizes are in samples, frequencies in Hz."""

    sample_rate: int = within(44_100, 8_000, 96_000)
    fft_size: int = within(2048, 64, 16_384)
    window_size: int | None = within(None, 64, 16_384)  # the FFT size if not given
    hop: int = within(512, 32, 4096)
    bands: int = within(128, 8, 512)
    low_hz: float = within(0.0, 0)
    high_hz: float | None = within(None, 1000)  # half the sample rate if not given

    def __post_init__(self) -> None:
        if not 2 * self.hop <= (self.window_size or self.fft_size) <= self.fft_size or (self.fft_size - self.hop) % 2:
            raise MelismaError("The mel needs 2 * hop <= window_size <= fft_size, and an even fft_size - hop.")
        if not self.low_hz < (self.high_hz or self.sample_rate / 2) <= self.sample_rate / 2:
            raise MelismaError("The mel needs low_hz < high_hz <= half the sample_rate.")

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop


@dataclass(frozen=True)
class ContentConfig:
    """One pretrained speech encoder."""

    model: str = "openai/whisper-base"  # a hub id or a folder
    revision: str | None = None  # a hub commit; filled in when the model is first fetched
    layer: int | None = within(None, 1, 64)  # counted from 1; the last if not given
    projection: bool = False  # apply ContentVec's `final_proj`
    pad_to_30s: bool = False  # feed Whisper 30 s whatever the length, as its authors do
    alignment: Literal["linear", "box"] = "linear"  # how encoder frames become mel frames


@dataclass(frozen=True)
class PitchConfig:
    tracker: Literal["swift", "praat", "praat_uncentred"] = "swift"  # the last runs early, as Amphion's does
    low_hz: float = within(47.0, 20, 1000)
    high_hz: float = within(2093.0, 200, 4000)

    def __post_init__(self) -> None:
        if self.high_hz < 2 * self.low_hz:
            raise MelismaError("The pitch range, from low_hz to high_hz, must span at least an octave.")


@dataclass(frozen=True)
class FeatureConfig:
    mel: MelConfig = MelConfig()
    content: tuple[ContentConfig, ...] = (ContentConfig(layer=2),)  # later layers lose words; see docs/figures.md
    pitch: PitchConfig = PitchConfig()
    level: float | None = within(0.1, 1e-3, 1)  # the active RMS that audio is brought to; null leaves it alone

    def __post_init__(self) -> None:
        if not 1 <= len(self.content) <= 8:
            raise MelismaError("features.content must list from one to eight encoders.")


@dataclass(frozen=True)
class PriorEncoderConfig:
    """Continuous inputs and the harmonic template, ending in a prior mel."""

    width: int = within(128, 4, 4096)
    blocks: int = within(1, 0, 128)
    kernel: int = within(7, 1, 63)
    content_dropout: float = within(0.3, 0, 0.9)
    emphasis: float = within(1.0, 0, 100)  # how much the losses favour each frame's loud bands; 0 counts all alike


@dataclass(frozen=True)
class TableEncoderConfig:
    """Amphion's encoder: quantised pitch and loudness looked up in tables, and no prior. Zero leaves a part out."""

    merge: Literal["add", "concat"] = "add"
    content_width: int = within(384, 1, 8192)
    pitch_width: int = within(384, 0, 8192)
    loudness_width: int = within(384, 0, 8192)
    singer_width: int = within(384, 0, 8192)
    pitch_bins: int = within(256, 3, 4096)
    loudness_bins: int = within(256, 0, 4096)  # zero: a linear layer on the raw energy
    voicing: bool = True

    def __post_init__(self) -> None:
        widths = {self.content_width, self.pitch_width, self.loudness_width, self.singer_width} - {0}
        if self.merge == "add" and len(widths) > 1:
            raise MelismaError("Parts merged by 'add' must have one width. Make them equal, or use 'concat'.")


@dataclass(frozen=True)
class GatedDenoiserConfig:
    width: int = within(128, 4, 4096)
    blocks: int = within(6, 1, 128)
    kernel: int = within(7, 1, 63)


@dataclass(frozen=True)
class DilatedDenoiserConfig:
    """Amphion's bidirectional dilated convolutions, and the step encoder that goes with them."""

    width: int = within(512, 1, 4096)
    blocks: int = within(40, 1, 256)
    kernel: int = within(3, 1, 63)
    dilation_cycle: int = within(4, 1, 12)
    step_sinusoids: int = within(128, 2, 8192)
    step_width: int = within(512, 1, 8192)
    step_layers: int = within(2, 1, 32)
    step_activation: Literal["silu", "relu", "gelu"] = "silu"
    step_max_period: float = within(10_000.0, 1)

    def __post_init__(self) -> None:
        if self.kernel % 2 == 0:
            raise MelismaError("The dilated denoiser's kernel must be odd.")


@dataclass(frozen=True)
class ScheduleConfig:
    """The first four are handed to `diffusers.DDPMScheduler` under the same names."""

    num_train_timesteps: int = within(1000, 10, 10_000)
    beta_schedule: Literal["squaredcos_cap_v2", "linear", "scaled_linear"] = "squaredcos_cap_v2"
    beta_start: float = within(1e-4, TINY, 0.999)
    beta_end: float = within(0.02, TINY, 0.999)
    sampling: Literal["residual", "clamped"] = "residual"  # see models/svc/sampling.py


@dataclass(frozen=True)
class ModelConfig:
    """`encoder` and `denoiser` each name the section below them that applies."""

    encoder: Literal["prior", "tables"] = "prior"
    denoiser: Literal["gated", "dilated"] = "gated"
    scaling: Literal["residual", "min_max", "none"] = "residual"
    prior: PriorEncoderConfig = PriorEncoderConfig()
    tables: TableEncoderConfig = TableEncoderConfig()
    gated: GatedDenoiserConfig = GatedDenoiserConfig()
    dilated: DilatedDenoiserConfig = DilatedDenoiserConfig()
    schedule: ScheduleConfig = ScheduleConfig()

    def __post_init__(self) -> None:
        if (self.scaling == "residual") != (self.encoder == "prior"):
            raise MelismaError("model.scaling=residual and model.encoder=prior need each other. Set both or neither.")


@dataclass(frozen=True)
class SamplingConfig:
    """What a voice does unless a conversion says otherwise."""

    sampler: Sampler = "ddim"
    steps: int = within(4, 0, 10_000)
    temperature: float = within(0.3, 0, 2)  # scales the starting noise
    guidance: float = within(0.25, 0, 2)  # pushes the prior away from that of the voice's average singer


@dataclass(frozen=True)
class VocoderConfig:
    name: Literal["weightless"] = "weightless"
    rounds: int = within(0, 0, 256)  # of phase refinement


@dataclass(frozen=True)
class DataConfig:
    recordings: str | None = None  # the built-in singers if neither this nor `collections` is given
    singer: str | None = None  # take the whole tree for one singer of this name
    collections: dict[str, str] = field(default_factory=dict)  # name: folder, giving singers <name>_<singer>
    valid_sets: dict[str, str] = field(default_factory=dict)  # name: folder, laid out like the recordings
    valid_share: float = within(0.05, 0, 0.5)  # of each singer, held out as the set "heldout"
    slice_seconds: float = within(10.0, 1, 30)
    crop_frames: int = within(64, 4, 8192)
    disguise: float = within(1.5, 0, 4)  # how far a crop's content may be moved towards another singer's; 0 is off
    online: bool = False  # extract features in each step instead of caching them


@dataclass(frozen=True)
class OptimizerConfig:
    """AdamW, with a linear warm-up."""

    learning_rate: float = within(2.5e-3, TINY, 10)
    beta1: float = within(0.9, 0, 0.9999)
    beta2: float = within(0.98, 0, 0.99999)
    weight_decay: float = within(0.2, 0, 10)
    warmup_steps: int = within(100, 0)
    final_share: float = within(0.02, 0, 1)  # of the learning rate, reached along a cosine; 1 keeps it constant
    clip_norm: float | None = within(1.0, TINY)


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
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"  # auto: the launcher's --mixed_precision, or fp32
    loader_threads: int | None = within(None, 0, 64)  # that load batches ahead; none on a CPU and two on a GPU if null
    compile: bool = False
    gradient_checkpointing: bool = False
    init_from: str | None = None  # a voice to fine-tune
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


@dataclass(frozen=True)
class Config:
    trainer: Literal["diffusion"] = "diffusion"
    seed: int = within(0, 0, 2**63 - 1)
    run: RunConfig = RunConfig()
    data: DataConfig = DataConfig()
    features: FeatureConfig = FeatureConfig()
    model: ModelConfig = ModelConfig()
    sampling: SamplingConfig = SamplingConfig()
    vocoder: VocoderConfig = VocoderConfig()
    train: TrainConfig = TrainConfig()
    preview: PreviewConfig = PreviewConfig()
    card: CardConfig = CardConfig()
