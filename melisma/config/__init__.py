"""Every setting, typed and frozen, with its default. `loader` fills them from files and overrides."""

from dataclasses import dataclass
from typing import Literal

from melisma.config.features import ContentConfig, FeatureConfig, MelConfig, PitchConfig
from melisma.config.fields import TINY, within
from melisma.config.recognizer import HeadConfig, LanguageModelConfig, RecognizerConfig, SpecAugmentConfig
from melisma.config.svc import (
    DilatedDenoiserConfig,
    GatedDenoiserConfig,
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
