"""WaveRNN (Kalchbrenner et al., 2018): a GRU that draws the audio sample by sample."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from melisma.audio.melody import Melody
from melisma.config import MelConfig, WaveRNNConfig
from melisma.dsp.mel import LOG_FLOOR
from melisma.dsp.seeds import SeedUse, noise_at
from melisma.models.vocoders.distributions import Distribution, LogisticMixture, MuLawClasses, mu_law
from melisma.models.vocoders.interface import NeuralVocoder, Position
from melisma.modules.parts import CENTRE_HZ

TAPS = 5  # past samples at each step: the last two, and three around one period ago
GAIN = 8.0  # brings levelled audio near unit spread
INPUT_CLASSES = 256


class WaveRNN(NeuralVocoder):
    """It is also fed the waveform one pitch period ago, as LPCNet is, which holds a small network to the pitch."""

    kind = "wavernn"
    config: WaveRNNConfig
    context_frames = 8

    def __init__(self, mel: MelConfig, config: WaveRNNConfig) -> None:
        super().__init__(mel, config)
        width = config.width
        self.distribution: Distribution = (
            MuLawClasses(config.bits) if config.mode == "raw" else LogisticMixture(config.mixtures)
        )
        self.frames = nn.Sequential(
            nn.Conv1d(mel.bands + 2, width, 3, padding=1), nn.SiLU(), nn.Conv1d(width, width, 3, padding=1)
        )
        self.input = nn.Linear(2 * TAPS, width, bias=False)
        self.gru = nn.GRU(width, width, config.layers, batch_first=True)
        self.output = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, self.distribution.size))

    def sources(self, pitch: Tensor, position: Position) -> Tensor:
        """[2, T * hop], evenly between 0 and 1."""
        length = len(pitch) * self.mel.hop
        normal = noise_at(position.seed, SeedUse.VOCODER, 2 * position.frame * self.mel.hop, 2 * length)
        return torch.special.ndtr(torch.from_numpy(normal)).view(length, 2).T.to(self.device)

    def synthesize(self, mel: Tensor, melody: Melody, sources: Tensor) -> Tensor:
        length, target, overlap = len(mel) * self.mel.hop, self.config.target, self.config.overlap
        places = torch.arange(length, device=self.device)
        if target is None or length <= target + overlap:
            return self.generate(mel, melody, places[None], sources.T)[0]
        return unfold(self.generate(mel, melody, fold(places, target, overlap), sources.T), overlap, length)

    def teacher_forced(self, mel: Tensor, melody: Melody, audio: Tensor, start: int, stop: int) -> Tensor:
        """The outputs [B, stop - start, size] for those samples of `audio` [B, T * hop], each given the real past."""
        places = torch.arange(start, stop, device=audio.device)
        past = places[:, None] - self._lags(melody.pitch)[:, places // self.mel.hop]
        taps = audio.gather(1, past.clamp(min=0).flatten(1)).view_as(past) * (past >= 0)
        return self._outputs(taps, self._between(self._condition(mel, melody), places))[0]

    @torch.no_grad()
    def generate(self, mel: Tensor, melody: Melody, places: Tensor, uniform: Tensor) -> Tensor:
        """The samples at `places` [folds, steps] of one clip, each row starting from silence."""
        melody = melody[None].to(self.device)
        condition, lags = self._condition(mel[None], melody)[0], self._lags(melody.pitch)[0]
        lead, state = int(lags.max()), None
        audio = mel.new_zeros(len(places), lead + places.shape[1])
        for now, place in enumerate(places.T, lead):
            taps = audio.gather(1, now - lags[place // self.mel.hop])
            outputs, state = self._outputs(taps[:, None], self._between(condition, place)[:, None], state)
            audio[:, now] = self.distribution.draw(outputs[:, 0], audio[:, now - 1], uniform[place])
        return audio[:, lead:]

    def _condition(self, mel: Tensor, melody: Melody) -> Tensor:
        """[B, T, width]"""
        curves = torch.stack([(melody.pitch / CENTRE_HZ).log2(), melody.voiced.float()], -1)
        return self.frames(torch.cat([1 - 2 * mel / LOG_FLOOR, curves], -1).mT).mT.float()

    def _between(self, condition: Tensor, places: Tensor) -> Tensor:
        """Frames [..., T, width], interpolated at the samples `places`."""
        frame = ((places + 0.5) / self.mel.hop - 0.5).clamp(0, condition.shape[-2] - 1)
        before, after = (condition.index_select(-2, index.long()) for index in (frame.floor(), frame.ceil()))
        return torch.lerp(before, after, frame.frac()[:, None])

    def _lags(self, pitch: Tensor) -> Tensor:
        """[B, T, TAPS]: how many samples back each tap lies."""
        period = (self.mel.sample_rate / pitch).round().long().clamp(min=2)
        one = torch.ones_like(period)
        return torch.stack([one, 2 * one, period - 1, period, period + 1], -1)

    def _outputs(self, taps: Tensor, condition: Tensor, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        hidden = self.input(torch.cat([GAIN * taps, 2 * mu_law(taps, INPUT_CLASSES)], -1)) + condition
        with torch.autocast(hidden.device.type, enabled=False):  # rounding errors would pile up along the samples
            remembered, state = self.gru(hidden, state)
        return self.output(F.silu(hidden) + remembered).float(), state


def fold(signal: Tensor, target: int, overlap: int) -> Tensor:
    """[samples] to [folds, overlap + target], a fold starting every `target` samples. The last value fills the end."""
    count = max(-(-(len(signal) - overlap) // target), 1)
    places = target * torch.arange(count)[:, None] + torch.arange(overlap + target)
    return signal[places.clamp(max=len(signal) - 1).to(signal.device)]


def unfold(folds: Tensor, overlap: int, length: int) -> Tensor:
    """The inverse of `fold`. A fold warms up unheard in the first half of an overlap, and fades in over the second."""
    target, fade = folds.shape[1] - overlap, overlap // 2
    rise = F.pad((torch.arange(fade, device=folds.device) + 0.5) / fade, (overlap - fade, 0))
    joined = folds[:, :target].clone()
    joined[1:, :overlap] = torch.lerp(folds[:-1, target:], folds[1:, :overlap], rise)
    return torch.cat([joined.flatten(), folds[-1, target:]])[:length]
