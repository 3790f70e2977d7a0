"""Which vocoder a voice uses, the neural ones' sizes, and how two of them are trained."""

from dataclasses import dataclass
from typing import Literal

from melisma.config.fields import within
from melisma.config.training import OptimizerConfig
from melisma.errors import MelismaError

WEIGHTLESS = "weightless"


@dataclass(frozen=True)
class VocoderConfig:
    name: str = WEIGHTLESS  # or a neural vocoder's folder or hub id
    rounds: int = within(0, 0, 256)  # of the weightless vocoder's phase refinement
    revision: str | None = None  # a hub commit; filled in when the vocoder is first fetched


@dataclass(frozen=True)
class RefinerConfig:
    """The GAN's generator."""

    rounds: int = within(4, 0, 64)  # that the weightless vocoder makes first
    width: int = within(16, 2, 1024)
    blocks: int = within(4, 1, 32)


@dataclass(frozen=True)
class DiscriminatorConfig:
    """The GAN's discriminators, and the weights of their losses beside the mel loss."""

    width: int = within(8, 1, 256)
    frames: int = within(8, 1, 8192)  # of their input, from the middle of each crop
    adversarial_weight: float = within(0.01, 0)
    feature_weight: float = within(0.02, 0)
    optimizer: OptimizerConfig = OptimizerConfig(1e-3, 0.8, 0.99, weight_decay=0.01, min_lr_ratio=0.1, clip_norm=10)


@dataclass(frozen=True)
class WaveRNNConfig:
    mode: Literal["raw", "mol"] = "mol"  # mu-law classes, or a discretised mixture of logistics
    bits: int = within(9, 4, 12)  # of the classes
    mixtures: int = within(10, 1, 64)
    width: int = within(128, 4, 4096)
    layers: int = within(1, 1, 4)
    target: int | None = within(8000, 64)  # samples that each fold contributes; null generates in one piece
    overlap: int = within(1000, 2, 100_000)  # samples that neighbouring folds share

    def __post_init__(self) -> None:
        if self.target is not None and self.target < self.overlap:
            raise MelismaError("WaveRNN's target must be at least its overlap.")


@dataclass(frozen=True)
class BigVGANConfig:
    """Read from the published `config.json`, under its names."""

    upsample_initial_channel: int
    upsample_rates: tuple[int, ...]
    upsample_kernel_sizes: tuple[int, ...]
    resblock: Literal["1", "2"]
    resblock_kernel_sizes: tuple[int, ...]
    resblock_dilation_sizes: tuple[tuple[int, ...], ...]
    activation: Literal["snake", "snakebeta"]
    snake_logscale: bool
    use_bias_at_final: bool = True
    use_tanh_at_final: bool = True

    def __post_init__(self) -> None:
        rates, kernels, dilations = self.upsample_rates, self.resblock_kernel_sizes, self.resblock_dilation_sizes
        lists = (rates, self.upsample_kernel_sizes, kernels, *dilations)
        if not all(0 < len(sizes) <= 8 and all(0 < size <= 64 for size in sizes) for sizes in lists):
            raise MelismaError("BigVGAN's lists must each hold one to eight sizes, from 1 to 64.")
        if len(rates) != len(self.upsample_kernel_sizes) or len(kernels) != len(dilations):
            raise MelismaError("BigVGAN needs a kernel size for each rate, and dilations for each kernel size.")
        spare = [kernel - rate for kernel, rate in zip(self.upsample_kernel_sizes, rates, strict=True)]
        if any(size < 0 or size % 2 for size in [*spare, *(kernel - 1 for kernel in kernels)]):
            raise MelismaError("BigVGAN needs odd block kernels, and each other kernel an even amount over its rate.")
        if not 2 ** len(rates) <= self.upsample_initial_channel <= 2**14:
            raise MelismaError("BigVGAN's upsample_initial_channel is too small for its stages, or over 16384.")


@dataclass(frozen=True)
class VocoderTrainingConfig:
    """`kind` names the section that applies. The GAN's is trained against `discriminators`."""

    kind: Literal["gan", "wavernn"] = "gan"
    gan: RefinerConfig = RefinerConfig()
    discriminators: DiscriminatorConfig = DiscriminatorConfig()
    wavernn: WaveRNNConfig = WaveRNNConfig()
    voice: str | None = None  # also learn to make the real audio from the mels that this voice generates
    generated_share: float = within(0.5, 0, 1)  # of the crops, if there is a voice
