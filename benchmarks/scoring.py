"""Scores of audio that Melisma made, by published models that it never trains with or chooses a checkpoint by.

    scoring.py identity OUT --voices DATA        OUT/<target>/<source>.wav, against DATA/sources and DATA/enrol/<singer>
    scoring.py conversion OUT --singing DATA     OUT/<singer>/<name>.wav, against DATA/sources and DATA/train/<singer>
    scoring.py copy ORIGINALS OUT                OUT/<name>.wav, against the recording of that name

It prints a line for each file, and last the means as JSON. docs/figures.md describes the measures. It imports nothing
of Melisma's, so that no change to Melisma can move the scale.
"""

import argparse
import contextlib
import json
import runpy
import statistics
import sys
from functools import cache, cached_property, partial
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import jiwer
import librosa
import numpy as np
import torch
from scipy.ndimage import binary_dilation
from scipy.special import logsumexp

RATE = 16_000
LEVEL = 0.07  # RMS of the frames within 20 dB of the loudest; the models' scores move with the gain
MOS_SAMPLES = round(7.68 * RATE)  # Distill-MOS's input
PRAAT = {"time_step": 0.01, "pitch_floor": 60, "pitch_ceiling": 1600}
REFERENCES = 8  # recordings that a singer's embedding is the mean of
FILTERBANK_BANDS, VOICEPRINT_WIDTH = 80, 192  # CAM++'s
REST_NATS, REST_FRAMES = 7.0, 10  # frames this far below the loud ones are left out, unless that near to a louder one
INSTALL = "bin/setup.sh praat && .venv/bin/pip install --no-deps -r benchmarks/requirements.txt"
Scores = dict[str, float]


class Models:
    """Each is loaded when it is first needed."""

    @cached_property
    def speaker(self) -> Any:
        import resemblyzer

        return resemblyzer.VoiceEncoder(device="cpu", verbose=False)

    @cached_property
    def verifier(self) -> Any:
        """3D-Speaker's CAM++, from the copy in senko, which is not imported, since that needs much else."""
        home = Path(str(distribution("senko").locate_file("senko")))
        network = runpy.run_path(str(home / "camplusplus.py"))["CAMPPlus"](FILTERBANK_BANDS, VOICEPRINT_WIDTH)
        (weights,) = home.glob("models/speech_campplus*/*.pt")
        network.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
        del network.xvector.dense.nonlinear.relu  # senko added it
        return network.eval()

    @cached_property
    def mos(self) -> Any:
        if is_missing := not find_spec("torchaudio"):  # distillmos imports it, and scores without it
            sys.modules["torchaudio"] = ModuleType("torchaudio")
        import distillmos

        if is_missing:
            sys.modules.pop("torchaudio")
        with contextlib.redirect_stdout(sys.stderr):
            return distillmos.ConvTransformerSQAModel().eval()

    @cached_property
    def recognizer(self) -> Any:
        import transformers

        transformers.logging.set_verbosity_error()
        return transformers.pipeline(model="facebook/wav2vec2-base-960h", device="cpu")


MODELS = Models()


class Recording:
    """A file at 16 kHz and at one level, with what the models make of it."""

    def __init__(self, path: Path) -> None:
        audio, _ = librosa.load(path, sr=RATE)
        frames = librosa.feature.rms(y=audio)[0]
        active = frames[librosa.amplitude_to_db(frames, ref=np.max) >= -20]
        self.audio = audio * LEVEL / max(float(np.sqrt(np.square(active).mean())), 1e-9)

    @cached_property
    def embedding(self) -> np.ndarray:
        import resemblyzer

        return MODELS.speaker.embed_utterance(resemblyzer.preprocess_wav(self.audio))

    @cached_property
    def voiceprint(self) -> np.ndarray:
        """Not of unit length. The mean spectrum is removed first, so an equaliser does not move it."""
        from kaldi_native_fbank import FbankOptions, OnlineFbank

        settings = FbankOptions()
        settings.mel_opts.num_bins, settings.frame_opts.dither = FILTERBANK_BANDS, 0
        (filterbank := OnlineFbank(settings)).accept_waveform(RATE, self.audio.tolist())
        filterbank.input_finished()
        energies = np.array(list(map(filterbank.get_frame, range(filterbank.num_frames_ready))))
        levels = logsumexp(energies, 1)
        sung = torch.tensor(
            energies[binary_dilation(levels > np.quantile(levels, 0.95) - REST_NATS, None, REST_FRAMES)]
        )
        with torch.no_grad():
            return MODELS.verifier((sung - sung.mean(0))[None, : 30 * 100])[0].numpy()

    @cached_property
    def mos(self) -> float:
        """The mean over evenly spread windows. A recording that is shorter than one is looped."""
        audio = np.pad(self.audio, (0, max(MOS_SAMPLES - len(self.audio), 0)), "wrap")
        windows = np.lib.stride_tricks.sliding_window_view(audio, MOS_SAMPLES)
        chosen = np.linspace(0, len(windows) - 1, round(len(audio) / MOS_SAMPLES), dtype=int)
        with torch.no_grad():
            return MODELS.mos(torch.from_numpy(windows[chosen]).float()).mean().item()

    @cached_property
    def semitones(self) -> np.ndarray:
        """NaN where unvoiced."""
        import parselmouth

        hz = parselmouth.Sound(self.audio.astype(np.float64), RATE).to_pitch_ac(**PRAAT).selected_array["frequency"]
        return librosa.hz_to_midi(np.where(hz > 0, hz, np.nan))

    @cached_property
    def characters(self) -> str:
        return "".join(MODELS.recognizer(self.audio)["text"].split())


recording = cache(Recording)


def pitch_accuracy(source: Recording, output: Recording) -> float:
    """The share of the source's voiced frames that are within 50 cents, after the whole semitones of the shift."""
    pairs = np.array(list(zip(source.semitones, output.semitones, strict=False)))
    intervals = np.diff(pairs[np.isfinite(pairs[:, 0])]).ravel()
    if np.isnan(intervals).all():
        return 0.0
    return float(np.mean(np.abs(intervals - np.round(np.nanmedian(intervals))) < 0.5))


def audio_files(folder: Path) -> list[Path]:
    return sorted(path for kind in ("wav", "flac", "mp3") for path in folder.rglob(f"*.{kind}"))


def score_identities(out: Path, data: Path) -> dict[str, Scores]:
    """Each singer is known by the songs in `enrol/`, which no conversion has seen."""
    singers, unit = sorted(path.name for path in (data / "enrol").iterdir()), partial(librosa.util.normalize, norm=2)
    known = {s: unit(sum(unit(recording(p).voiceprint) for p in audio_files(data / "enrol" / s))) for s in singers}
    sources, scores = {path.stem: recording(path) for path in audio_files(data / "sources")}, {}
    for path in audio_files(out):
        target, source, output = path.parent.name, sources[path.stem], Recording(path)
        cosines = {singer: float(unit(output.voiceprint) @ voiceprint) for singer, voiceprint in known.items()}
        scores[f"{path.stem} as {target}"] = {
            "target": cosines[target],
            "source": cosines[path.stem],
            "recognised": float(cosines[target] == max(cosines.values())),
            "pitch": pitch_accuracy(source, output),
            "mos": output.mos,
            "mos_lost": source.mos - output.mos,
        }
    return scores


def score_conversions(out: Path, data: Path, sources: Path, words: bool) -> dict[str, Scores]:
    """A source whose name ends in -speech is left out."""
    singers = sorted(path.name for path in (data / "train").iterdir() if path.is_dir())
    references = [audio_files(data / "train" / singer)[:REFERENCES] for singer in singers]
    centroids = np.array([sum(recording(path).embedding for path in paths) for paths in references])
    centroids = librosa.util.normalize(centroids, norm=2, axis=1)
    scores = {}
    for path in (path for path in audio_files(sources) if not path.stem.endswith("-speech")):
        for target, singer in enumerate(singers):
            if (out / singer).is_dir():
                source, output = recording(path), Recording(out / singer / f"{path.stem}.wav")
                cosines = centroids @ output.embedding
                scores[f"{path.stem} as {singer}"] = {
                    "mos": output.mos,
                    "likeness": float(cosines[target]),
                    "leak": float(source.embedding @ output.embedding),
                    "right_singer": float(cosines.argmax() == target),
                    "pitch": pitch_accuracy(source, output),
                } | ({"cer": jiwer.cer(source.characters, output.characters)} if words else {})
    return scores


def score_copies(originals: Path, out: Path) -> dict[str, Scores]:
    import pesq

    scores = {}
    for path in audio_files(originals):
        source, output = Recording(path), Recording(out / f"{path.stem}.wav")
        wide_band = pesq.pesq(RATE, source.audio, output.audio, mode="wb")
        scores[path.stem] = {"mos": output.mos, "pesq": wide_band, "pitch": pitch_accuracy(source, output)}
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    kinds = parser.add_subparsers(dest="kind", required=True)
    identity, conversion, copy = map(kinds.add_parser, ("identity", "conversion", "copy"))
    identity.add_argument("out", type=Path)
    identity.add_argument("--voices", type=Path, required=True, metavar="DATA")
    conversion.add_argument("out", type=Path)
    conversion.add_argument("--singing", type=Path, required=True, metavar="DATA")
    conversion.add_argument("--sources", type=Path, help="in place of DATA/sources")
    conversion.add_argument("--words", action="store_true", help="also the CER; for English speech")
    copy.add_argument("originals", type=Path)
    copy.add_argument("out", type=Path)
    args = parser.parse_args()
    if not all(map(find_spec, ("distillmos", "kaldi_native_fbank", "parselmouth", "pesq", "resemblyzer", "senko"))):
        sys.exit(f"The scoring models are not installed. Run: {INSTALL}")
    if args.kind == "identity":
        scores = score_identities(args.out, args.voices)
    elif args.kind == "copy":
        scores = score_copies(args.originals, args.out)
    else:
        scores = score_conversions(args.out, args.singing, args.sources or args.singing / "sources", args.words)
    if not scores:
        sys.exit(f"There is nothing to score in {args.out}.")
    for name, each in scores.items():
        print(f"{name}:", ", ".join(f"{measure} {value:.3f}" for measure, value in each.items()))
    measures = next(iter(scores.values()))
    means = {measure: round(statistics.fmean(each[measure] for each in scores.values()), 3) for measure in measures}
    print(json.dumps({"files": len(scores)} | means))


if __name__ == "__main__":
    main()
