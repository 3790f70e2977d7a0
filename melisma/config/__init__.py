"""Every setting, typed and frozen, with its default. `loader` fills them from files and overrides."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from melisma.config.features import ContentConfig, FeatureConfig, MelConfig, PitchConfig
from melisma.config.fields import TINY, within
from melisma.config.recognizer import HeadConfig, LanguageModelConfig, RecognizerConfig, SpecAugmentConfig
from melisma.config.svc import (
    DictionConfig,
    DilatedDenoiserConfig,
    DryerConfig,
    GatedDenoiserConfig,
    MannerConfig,
    MemoryConfig,
    ModelConfig,
    PriorEncoderConfig,
    ReferenceEncoderConfig,
    Sampler,
    SamplingConfig,
    ScheduleConfig,
    TableEncoderConfig,
)
from melisma.config.training import (
    CardConfig,
    ConversionLossConfig,
    DataConfig,
    Device,
    OptimizerConfig,
    PreviewConfig,
    RunConfig,
    TrainConfig,
)
from melisma.config.vocoder import (
    WEIGHTLESS,
    BigVGANConfig,
    DiscriminatorConfig,
    RefinerConfig,
    VocoderConfig,
    VocoderTrainingConfig,
    WaveRNNConfig,
)


@dataclass(frozen=True)
class Config:
    trainer: Literal["diffusion", "vocoder", "recognizer"] = "diffusion"
    seed: int = within(0, 0, 2**63 - 1)
    run: RunConfig = RunConfig()
    data: DataConfig = DataConfig()
    features: FeatureConfig = FeatureConfig()
    model: ModelConfig = ModelConfig()
    sampling: SamplingConfig = SamplingConfig()
    vocoder: VocoderConfig = VocoderConfig()
    vocoder_training: VocoderTrainingConfig = VocoderTrainingConfig()
    recognizer: RecognizerConfig = RecognizerConfig()
    train: TrainConfig = TrainConfig()
    preview: PreviewConfig = PreviewConfig()
    card: CardConfig = CardConfig()
    # No setting: those that `load_config` was given, which tells a value that was typed from an equal default.
    given: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)


def as_tree(config: Config) -> dict[str, Any]:
    return {key: value for key, value in asdict(config).items() if key != "given"}
