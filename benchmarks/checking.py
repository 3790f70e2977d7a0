"""How often `melisma check` finds clear faults, and how often it sees them in untouched recordings.

Give it singers whom the classifier was not trained on, and another soundfont.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from harness import hardware, seconds

from melisma.audio.folders import audio_files
from melisma.audio.meta import scan_audio
from melisma.audio.reading import ArraySource, open_audio
from melisma.data.rooms import NOISE_SECONDS, Rooms, read_response, read_sound, synthetic_noise
from melisma.features.check import check_vocal
from melisma.features.pitch import PitchTracker

sys.path.append(str(Path(__file__).parent.parent / "egs/check"))
import ambience
import degrade

RATE = degrade.FEATURES.mel.sample_rate
MAIN_KINDS = {"accompaniment", "harmony", "reverb"}
REVERB_DB, NOISE_DB = 3, 10  # below the singing, for real rooms


def cases(
    audio: np.ndarray, other: np.ndarray, soundfont: Path, tracker: PitchTracker, rng: np.random.Generator
) -> Iterator[tuple[str, str, np.ndarray]]:
    """Each one's name, the kind that should be found, and its audio."""

    def added(sound: np.ndarray, low_db: float, high_db: float) -> np.ndarray:
        return degrade.added(audio, sound, rng.uniform(low_db, high_db), RATE)

    length = len(audio) / RATE
    yield "a sampled band", "accompaniment", added(degrade.sampled_band(length, RATE, soundfont, rng), 0, 12)
    yield "a synthetic band", "accompaniment", added(degrade.synthetic_band(length, RATE, rng), 0, 12)
    yield "another singer", "harmony", added(other, 0, 6)
    yield (
        "a parallel harmony",
        "harmony",
        added(degrade.harmonised(audio, rng.choice([-5, -4, 3, 4, 7]), tracker), 0, 6),
    )
    hall = ambience.room_response(rng.uniform(0.8, 2.5), RATE, rng)
    yield "reverb", "reverb", degrade.reverberated(audio, hall, rng.uniform(-3, 10))
    yield "echo", "reverb", degrade.echoed(audio, rng.uniform(0.15, 0.45), rng.uniform(4, 9), RATE, 3)
    yield "noise", "noise", added(synthetic_noise(len(audio), RATE, rng), 5, 15)
    yield "hum", "hum", added(degrade.hum(len(audio), RATE, rng), 15, 35)


def in_real_rooms(songs: list[np.ndarray], rooms: Rooms) -> Iterator[str]:
    """Every song in every room, and with every noise."""
    for kind, file in [*(("reverb", each) for each in rooms.responses), *(("noise", each) for each in rooms.noises)]:
        sound, response = read_sound(file, RATE, NOISE_SECONDS), read_response(file, RATE)
        said = []
        for song in songs:
            noisy = song + np.resize(sound, len(song)) * (song.std() / sound.std() * 10 ** (-NOISE_DB / 20))
            said.append(kinds(degrade.reverberated(song, response, REVERB_DB) if kind == "reverb" else noisy))
        counts = Counter(each for found in said for each in found & {*MAIN_KINDS, "noise"})
        yield f"{file.stem}: {kind} in {counts.pop(kind, 0)} of {len(songs)}; beside it {dict(counts)}"


def kinds(audio: np.ndarray) -> set[str]:
    return {problem.kind for problem in check_vocal(scan_audio(ArraySource(audio, RATE)))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="of dry solo singing")
    parser.add_argument("--soundfont", type=Path, required=True)
    parser.add_argument("--rooms", type=Path, help="a folder with responses/ and noise/")
    args, rng = parser.parse_args(), np.random.default_rng(1)
    files = [file for folder in args.folders for file in audio_files(folder)]
    songs = [np.concatenate(list(scan_audio(open_audio(file)).levelled(RATE, 0.05))) for file in files]
    tracker, found, named = PitchTracker(degrade.FEATURES.pitch, degrade.FEATURES.mel), Counter[str](), Counter[str]()
    for index, song in enumerate(songs):
        sung = np.flatnonzero(np.abs(other := songs[index - len(songs) // 2]) > 0.05)
        for name, kind, audio in cases(song, other[sung[0] : sung[-1]], args.soundfont, tracker, rng):
            said = kinds(audio)
            found[name], named[name] = found[name] + bool(said & {*MAIN_KINDS, kind}), named[name] + (kind in said)
    print(f"{len(files)} recordings, on {hardware()}")
    for name in found:
        print(f"{name}: named rightly in {named[name]}, and some fault in {found[name]}")
    if args.rooms:
        print(*in_real_rooms(songs, Rooms.find(args.rooms)), sep="\n")
    alarms = {
        file.name: said for file, song in zip(files, songs, strict=True) if (said := kinds(song) - {"band-limited"})
    }
    print(f"false alarms of the three main kinds: {sum(bool(each & MAIN_KINDS) for each in alarms.values())}; {alarms}")
    meta = scan_audio(ArraySource(longest := max(songs, key=len), RATE))
    print(f"checking takes {1000 * seconds(lambda: check_vocal(meta), 5) / (len(longest) / RATE):.1f} ms a second")


if __name__ == "__main__":
    main()
