"""Train the speaker model of `melisma evaluate`.

python egs/timbre/train_timbre.py SPEAKERS... [-o melisma/evaluation/timbre_model]

Each of SPEAKERS has a folder for each person.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm, trange

from melisma.audio.folders import audio_files
from melisma.audio.meta import scan_and_keep
from melisma.audio.reading import open_audio
from melisma.config import FeatureConfig, PitchConfig
from melisma.dsp.mel import MelTransform
from melisma.dsp.psola import shift_pitch
from melisma.evaluation.pretrained import TIMBRE_FOLDER
from melisma.features.pitch import PitchTracker
from melisma.io.tensors import WEIGHTS, save_tensors
from melisma.models.xvector import DIMENSIONS, MEL, XVector, active_frames

MOST_SECONDS = 45  # of each person
SHIFTS = (-2, 9)  # semitones; people sing higher than they speak
BAND_SHIFTS = (-2, 0, 2)  # a voice that is moved along the mel axis counts as another person's
BATCH, FRAMES, LEARNING_RATE = 64, 160, 4e-3
MARGIN, SCALE = 0.2, 30.0  # of the additive margin softmax
NOISE_NATS, MASKED_BANDS = (-9.0, -4.5), 8


def versions_of(
    folder: Path, transform: MelTransform, tracker: PitchTracker, random: np.random.Generator
) -> list[Tensor]:
    """A person's frames, as recorded and at another pitch."""
    takes = (scan_and_keep(open_audio(file)) for file in audio_files(folder))
    audio = np.concatenate([block for take in takes for block in take.levelled(MEL.sample_rate, FeatureConfig.level)])
    audio = audio[: min(len(audio) // MEL.hop * MEL.hop, MOST_SECONDS * MEL.sample_rate)]
    melody, ratio = tracker(audio), 2 ** (random.uniform(*SHIFTS) / 12)
    shifted = shift_pitch(audio, melody.pitch.numpy(), melody.voiced.numpy(), ratio, MEL)
    return [active_frames(each, transform) for each in (audio, shifted)]


def batch_of(people: list[list[Tensor]], random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Crops with noise under them and some bands hidden, and their classes."""
    classes, crops = random.integers(len(people) * len(BAND_SHIFTS), size=BATCH), []
    for person, shift in (divmod(each, len(BAND_SHIFTS)) for each in classes):
        mel = people[person][int(random.random() < 0.3)]
        frames = (random.integers(len(mel)) + torch.arange(FRAMES)) % len(mel)
        crop = mel[frames][:, (torch.arange(MEL.bands) + BAND_SHIFTS[shift]).clamp(0, MEL.bands - 1)]
        noise = random.uniform(*NOISE_NATS) + random.normal() * torch.linspace(1, -1, MEL.bands)
        crop = torch.logaddexp(crop, noise + 0.3 * torch.randn_like(crop))
        crop[:, (low := random.integers(MEL.bands)) : low + random.integers(MASKED_BANDS)] = 0
        crops.append(crop)
    return torch.stack(crops), torch.from_numpy(classes)


def train(people: list[list[Tensor]], steps: int, random: np.random.Generator) -> XVector:
    model, centres = XVector(), torch.nn.Parameter(0.1 * torch.randn(len(people) * len(BAND_SHIFTS), DIMENSIONS))
    optimizer = torch.optim.AdamW([*model.parameters(), centres], weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, steps, pct_start=0.1)
    for _ in (bar := trange(steps, mininterval=10)):
        mel, classes = batch_of(people, random)
        cosines = model(mel) @ F.normalize(centres).T
        loss = F.cross_entropy(SCALE * (cosines - MARGIN * F.one_hot(classes, len(centres))), classes)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        bar.set_postfix(loss=loss.item(), refresh=False)
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speakers", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, default=TIMBRE_FOLDER)
    parser.add_argument("--steps", type=int, default=4000)
    args, random = parser.parse_args(), np.random.default_rng(0)
    torch.manual_seed(0)
    folders = [folder for each in args.speakers for folder in sorted(each.iterdir()) if folder.is_dir()]
    transform, tracker = MelTransform(MEL), PitchTracker(PitchConfig(), MEL)
    people = [versions_of(folder, transform, tracker, random) for folder in tqdm(folders, mininterval=10)]
    weights = train(people, args.steps, random).state_dict()
    save_tensors(args.output / WEIGHTS, {k: v.half() if v.is_floating_point() else v for k, v in weights.items()})


if __name__ == "__main__":
    main()
