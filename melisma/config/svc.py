"""The diffusion model, and how it is sampled."""

from dataclasses import dataclass, replace
from typing import Literal

from melisma.config.fields import TINY, within
from melisma.errors import MelismaError

Sampler = Literal["ddim", "ddpm", "pndm", "dpm"]


@dataclass(frozen=True)
class PriorEncoderConfig:
    """Continuous inputs and the harmonic template, ending in a prior mel."""

    width: int = within(192, 4, 4096)
    blocks: int = within(4, 0, 128)
    kernel: int = within(7, 1, 63)
    content_dropout: float = within(0.2, 0, 0.9)  # in training, so that the timbre is taken from the singer
    loud_band_weight: float = within(1.0, 0, 100)  # the losses' extra weight on each frame's loud bands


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
class ReferenceEncoderConfig:
    """A base model has this in place of a row for each singer."""

    width: int = within(0, 0, 4096)  # zero leaves it out
    heads: int = within(8, 1, 64)
    dropout: float = within(
        0.1, 0, 1
    )  # the share of items trained as the average singer, which guidance needs without a memory


@dataclass(frozen=True)
class MemoryConfig:
    """What a singer's spectrum is like for each kind of sound, and the layers that read it."""

    slots: int = within(2048, 1, 4096)  # for each singer
    reads: int = within(2, 1, 8)
    blocks: int = within(2, 1, 128)  # after the last read; the others have one each
    key_width: int = within(64, 2, 1024)
    description_width: int = within(48, 1, 1024)


@dataclass(frozen=True)
class DryerConfig:
    """Estimates how much of each frame is reverb or noise. It learns from `data.spoilt_share`."""

    width: int = within(96, 0, 4096)  # zero leaves it out
    blocks: int = within(3, 1, 128)
    kernel: int = within(15, 1, 63)


@dataclass(frozen=True)
class DictionConfig:
    """Gives a conversion back its words. It learns from `train.conversion.content`."""

    width: int = within(0, 0, 4096)  # zero leaves it out, and the voice then takes Melisma's
    blocks: int = within(2, 1, 128)
    kernel: int = within(5, 1, 63)


@dataclass(frozen=True)
class MannerConfig:
    """A diffusion model of the pitch around the notes. A base model has none."""

    width: int = within(48, 0, 1024)  # zero leaves it out, and the voice then takes Melisma's
    blocks: int = within(3, 1, 128)
    kernel: int = within(15, 1, 63)


@dataclass(frozen=True)
class GatedDenoiserConfig:
    width: int = within(128, 4, 4096)
    blocks: int = within(3, 1, 128)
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
    """The first four are those of `diffusers.DDPMScheduler`. A flow takes only the first."""

    num_train_timesteps: int = within(1000, 10, 10_000)
    beta_schedule: Literal["squaredcos_cap_v2", "linear", "scaled_linear"] = "squaredcos_cap_v2"
    beta_start: float = within(1e-4, TINY, 0.999)
    beta_end: float = within(0.02, TINY, 0.999)
    sampling: Literal["residual", "clamped"] = "residual"  # see models/objectives/ddpm.py


@dataclass(frozen=True)
class ModelConfig:
    """`encoder` and `denoiser` each name the section that applies. Tables have no memory, dryer or manner."""

    encoder: Literal["prior", "tables"] = "prior"
    denoiser: str = "gated"  # or dilated; see DENOISERS
    scaling: Literal["residual", "min_max", "none"] = "residual"
    prior: PriorEncoderConfig = PriorEncoderConfig()
    tables: TableEncoderConfig = TableEncoderConfig()
    gated: GatedDenoiserConfig = GatedDenoiserConfig()
    dilated: DilatedDenoiserConfig = DilatedDenoiserConfig()
    schedule: ScheduleConfig = ScheduleConfig()
    reference: ReferenceEncoderConfig = ReferenceEncoderConfig()
    memory: MemoryConfig = MemoryConfig()
    dryer: DryerConfig = DryerConfig()
    diction: DictionConfig = DictionConfig()
    manner: MannerConfig = MannerConfig()
    objective: str = "ddpm"  # or flow; see OBJECTIVES

    def __post_init__(self) -> None:
        if self.is_base and self.encoder != "prior":
            raise MelismaError("model.reference needs model.encoder=prior.")
        if (self.scaling == "residual") != (self.encoder == "prior"):
            raise MelismaError("model.scaling=residual and model.encoder=prior need each other. Set both or neither.")

    @property
    def is_base(self) -> bool:
        return self.reference.width > 0

    @property
    def has_manner(self) -> bool:
        return self.manner.width > 0 and self.encoder == "prior" and not self.is_base


@dataclass(frozen=True)
class SamplingConfig:
    """What a voice does unless a conversion says otherwise."""

    sampler: Sampler = "ddim"
    steps: int = within(1, 0, 10_000)
    temperature: float = within(0.0, 0, 2)  # scales the starting noise
    guidance: float = within(0.3, 0, 2)  # leans on the singer's memory; at 0.5 a trained voice flutters
    centring: float = within(0.0, 0, 1)  # moves the song's mean content to the singer's
    contrast: float = within(0.3, 0, 2)  # deepens the envelope's changes over time, after sampling

    def plain(self) -> "SamplingConfig":
        """For rebuilding a singer's own recording, which needs no pushing towards them, and no detail made up."""
        return replace(self, guidance=0, centring=0, temperature=0)
