"""What the content, room, acoustic and synthesis stages do with a window, as networks that can be traced."""

import torch
from torch import Tensor, nn

from melisma.audio.melody import Melody
from melisma.config.conversion import MIX_KEYS, Settings
from melisma.dsp.mel import MelTransform, live_bands
from melisma.dsp.pulse import pulse_train
from melisma.errors import MelismaError
from melisma.features.encoders import WhisperSpeechEncoder
from melisma.features.extractor import features_of, loudness
from melisma.formats.onnx import Graph, LiveGraph
from melisma.inference.analysis import MIN_FRAMES
from melisma.inference.postprocessing import Shaping, postprocess_mel
from melisma.inference.request import Request
from melisma.inference.voice import Voice
from melisma.models.svc.generator import MelGenerator
from melisma.models.vocoders.harmonic import HarmonicSynthesiser
from melisma.models.vocoders.source_filter import Excitation, SourceFilter
from melisma.models.vocoders.weightless import Sources, WeightlessVocoder
from melisma.modules.dryer import Dryer
from melisma.modules.inputs import ModelInputs
from melisma.modules.whisper import HOP, MAX_SAMPLES, encode

EXAMPLE_FRAMES = 50


class ContentGraph(nn.Module):
    def __init__(self, network: WhisperSpeechEncoder) -> None:
        super().__init__()
        self.network = network

    def forward(self, speech: Tensor) -> Tensor:
        """Whisper's frames at 16 kHz, [F, 320], to their content [F, C]."""
        log_mel = self.network.log_mel
        decades = log_mel.decades(speech.flatten())
        return self.network.finished(encode(self.network.encoder, log_mel.scaled(decades, decades.max())[None]))[0]


class RoomGraph(nn.Module):
    def __init__(self, transform: MelTransform, dryer: Dryer) -> None:
        super().__init__()
        self.transform, self.dryer = transform, dryer

    def forward(self, audio: Tensor, content: Tensor) -> Tensor:
        """To the singer's shares [T, 2]."""
        return self.dryer.shares(content, loudness(self.transform(audio.flatten())))


class AcousticGraph(nn.Module):
    bandwidths: Tensor

    def __init__(self, voice: Voice, request: Request) -> None:
        super().__init__()
        self.transform, self.generator = voice.extractor.mel, MelGenerator(voice.model, request.sampling)
        self.shaping = Shaping.of(request)
        self.register_buffer("bandwidths", torch.tensor([float(each.bandwidth_hz) for each in voice.config.singers]))

    def forward(
        self,
        audio: Tensor,
        content: Tensor,
        pitch: Tensor,
        voiced: Tensor,
        rest: Tensor,
        singer: Tensor,
        breath: Tensor,
        noise: Tensor,
    ) -> Tensor:
        """To the log-mel [T, M]. docs/onnx.md has the shapes."""
        mel = self.transform.config
        clip = features_of(audio.flatten(), Melody(pitch, voiced), content, self.transform, breath.flatten())
        shaping = self.shaping._replace(bandwidth_hz=(top := (self.bandwidths * (singer > 0)).max()))
        inputs = ModelInputs.of_clip(clip, live_bands(mel, top), self.generator.model.singer(singer[None]))
        return postprocess_mel(self.generator(inputs, noise[None])[0], clip, rest, shaping, mel)


class SynthesisGraph(nn.Module):
    def __init__(self, vocoder: WeightlessVocoder) -> None:
        super().__init__()
        self.vocoder, self.filter = vocoder, SourceFilter(vocoder)

    def forward(
        self,
        mel: Tensor,
        shifted: Tensor,
        pitch: Tensor,
        voiced: Tensor,
        rest: Tensor,
        ratio: Tensor,
        bandwidth: Tensor,
        breath: Tensor,
    ) -> Tensor:
        """To audio [T, hop]."""
        source = Excitation(self.vocoder.transform.stft(shifted.flatten()), rest, bandwidth, True, ratio)
        return _synthesized(self.filter, mel, Melody(pitch, voiced), source, breath)


class HarmonicGraph(nn.Module):
    def __init__(self, vocoder: WeightlessVocoder) -> None:
        super().__init__()
        self.vocoder, self.synthesiser = vocoder, HarmonicSynthesiser(vocoder)

    def forward(
        self,
        mel: Tensor,
        shifted: Tensor,
        pitch: Tensor,
        voiced: Tensor,
        rest: Tensor,
        ratio: Tensor,
        bandwidth: Tensor,
        breath: Tensor,
        dry: Tensor,
        phase: Tensor,
    ) -> Tensor:
        """To audio [T, hop]."""
        source = Excitation(self.vocoder.transform.stft(shifted.flatten()), rest, bandwidth, True, ratio, dry)
        return _synthesized(self.synthesiser, mel, Melody(pitch, voiced), source, breath, phase)


def _synthesized(
    synthesiser: HarmonicSynthesiser | SourceFilter,
    mel: Tensor,
    melody: Melody,
    source: Excitation,
    breath: Tensor,
    phase: float | Tensor = 0.0,
) -> Tensor:
    """Audio [T, hop]. The two graphs spell out their own arguments, since those are their inputs in ONNX."""
    transform = synthesiser.transform
    pulses = transform.stft(pulse_train(melody.pitch, transform.config, phase))
    spectrum = synthesiser.spectrum(mel, melody, Sources(pulses, transform.stft(breath.flatten()), breath), source)
    return transform.istft(spectrum).view_as(breath)


def conversion_graphs(voice: Voice, request: Request) -> dict[str, Graph]:
    """With the request's settings built in. The singer stays an input."""
    if reason := voice.unusual_features():
        raise MelismaError(f"This voice cannot be exported, since {reason}. Train one with the default features.")
    if request.sampling.sampler == "ddpm" and request.sampling.steps:
        raise MelismaError("DDPM draws noise on the way, so it cannot be exported. Use --sampler ddim.")
    network, mel = voice.extractor.encoders[0].network, voice.config.features.mel
    assert isinstance(network, WhisperSpeechEncoder)
    frames = torch.export.Dim("frames", min=MIN_FRAMES)

    def inputs(**shapes: tuple[int, ...]) -> dict[str, Tensor]:
        return {
            name: torch.ones(shape, dtype=torch.bool if name == "voiced" else None) for name, shape in shapes.items()
        }

    curve, audio, bands = (EXAMPLE_FRAMES,), (EXAMPLE_FRAMES, mel.hop), (EXAMPLE_FRAMES, mel.bands)
    shared = inputs(pitch=curve, voiced=curve, rest=curve, breath=audio)
    acoustic = inputs(audio=audio, content=(*curve, network.width), singer=(len(voice.singers),), noise=bands)
    synthesis, vocoder = shared | inputs(mel=bands, shifted=audio, ratio=curve, bandwidth=()), WeightlessVocoder(mel, 0)
    speech_frames = torch.export.Dim("speech_frames", min=2, max=MAX_SAMPLES // HOP)
    graphs = {
        "content": Graph(ContentGraph(network), inputs(speech=(*curve, HOP)), "content", speech_frames),
        "acoustic": Graph(AcousticGraph(voice, request), shared | acoustic, "mel", frames, ("singer",)),
        "synthesis": Graph(SynthesisGraph(vocoder), synthesis, "audio", frames, ("bandwidth",)),
    }
    if dryer := voice.model.dryer:
        heard = inputs(audio=audio, content=(*curve, network.width))
        graphs["room"] = Graph(RoomGraph(voice.extractor.mel, dryer), heard, "room", frames)
    if voice.model.memories:
        synthesis = synthesis | inputs(dry=curve, phase=())
        graphs["harmonic"] = Graph(HarmonicGraph(vocoder), synthesis, "audio", frames, ("bandwidth", "phase"))
    return graphs


def live_graph(voice: Voice, settings: Settings) -> LiveGraph:
    """The step of `Voice.stream`. It takes the source's waveform unless every singer has a memory."""
    given = {key: value for key, value in vars(voice.compiler.economical(settings)).items() if key not in MIX_KEYS}
    requests = [voice.request(**given | {"singer": name}) for name in voice.singers]
    excitation = min(requests, key=lambda request: request.has_memory).live_excitation
    step = voice.compiler.step(requests[0], excitation)
    singers, block = [step.singer(request) for request in requests], step.timing.frames * step.timing.mel.hop
    return LiveGraph(step.graph, singers, excitation, block, step.timing.late)
