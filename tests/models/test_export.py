"""The networks take only tensors, and one trace of each serves every length."""

import pytest
import torch
from helpers import AMPHION_MODEL, TINY_MODEL, make_model, random_batch
from torch.export import Dim, ShapesCollection, export
from torch.utils._pytree import tree_leaves

from melisma.audio.melody import Melody
from melisma.config import BigVGANConfig, MelConfig, RefinerConfig, SamplingConfig
from melisma.models.svc.generator import MelGenerator
from melisma.models.vocoders import Position
from melisma.models.vocoders.bigvgan import BigVGAN
from melisma.models.vocoders.refiner import Refiner

TRACED_FRAMES, LENGTHS = 23, (8, 37, 200, 3000)
MEL = MelConfig(8000, 256, hop=64, bands=32)


def assert_one_trace_serves(module, arguments, hop=None):
    """`arguments(frames)` are the module's. Every axis that is as long as the frames, or as their samples, is free."""
    example, shapes, frames = arguments(TRACED_FRAMES), ShapesCollection(), Dim("frames", min=8, max=100_000)
    sizes = {TRACED_FRAMES: frames} | ({TRACED_FRAMES * hop: hop * frames} if hop else {})
    for tensor in (each for each in tree_leaves(example) if each is not None):
        shapes[tensor] = {axis: sizes[size] for axis, size in enumerate(tensor.shape) if size in sizes}
    program = export(module, example, dynamic_shapes=shapes)
    assert not [node for node in program.graph.nodes if "rand" in str(node.target)]
    for length in LENGTHS:
        given = arguments(length)
        torch.testing.assert_close(program.module()(*given), module(*given), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "sampler", "steps"),
    [
        (TINY_MODEL, "ddim", 2),
        (TINY_MODEL, "dpm", 3),
        (TINY_MODEL, "ddim", 0),
        ([*TINY_MODEL, "model.objective=flow"], "ddim", 2),
        ([*AMPHION_MODEL, "model.dilated.blocks=1", "model.schedule.sampling=clamped"], "pndm", 4),
    ],
)
def test_a_voice_traces_from_features_and_noise_to_its_mel(settings, sampler, steps):
    model = make_model(settings)
    assert_one_trace_serves(
        MelGenerator(model, SamplingConfig(sampler, steps)),
        lambda frames: (random_batch([frames]).inputs(model), torch.randn(1, frames, 128)),
    )


@pytest.mark.parametrize("kind", ["gan", "bigvgan"])
def test_a_vocoder_traces_from_a_mel_and_noise_to_audio(kind):
    torch.manual_seed(0)
    big = BigVGANConfig(8, (8, 8), (16, 16), "2", (3,), ((1,),), "snake", True)
    vocoder = (Refiner(MEL, RefinerConfig(1, 4, 1)) if kind == "gan" else BigVGAN(MEL, big)).requires_grad_(False)
    for parameter in vocoder.parameters():
        parameter.normal_(0, 0.1)

    class Network(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.vocoder = vocoder

        def forward(self, mel, melody, sources):
            return self.vocoder.synthesize(mel, melody, sources)

    def arguments(frames):
        melody = Melody(torch.full((frames,), 220.0), torch.ones(frames, dtype=torch.bool))
        return torch.randn(frames, MEL.bands) - 4, melody, vocoder.sources(melody.pitch, Position())

    assert_one_trace_serves(Network(), arguments, MEL.hop)
