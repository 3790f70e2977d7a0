"""Telling the user what their recordings hold, and what would make a better voice."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from melisma.data.clips import Clip, Take
from melisma.data.corpus import HELD_OUT, Corpus, by_singer
from melisma.data.singers import Singer, note_range
from melisma.data.statistics import BINS_PER_SEMITONE, pitch_histogram
from melisma.dsp.scales import note_name, to_hz
from melisma.features.check import ADVICE, SEVERE
from melisma.features.check import CLIPPED_SHARE as CLIPPED_SHARE
from melisma.io.console import duration_text, log
from melisma.io.pages import figure_url, write_page
from melisma.io.text import write_json

LEAST_SECONDS, ENOUGH_SECONDS = 20.0, 150.0
ENOUGH_SEMITONES = 12
DULL_HZ = 14_000.0
LARGE_HELD_OUT_SHARE = 0.25
MAX_SINGERS_SHOWN, MAX_NOTES_SHOWN = 24, 50  # on the console, and in pictures


@dataclass(frozen=True)
class SingerReport:
    """Times are in seconds."""

    name: str
    files: int
    found: float
    kept: float
    dropped: float
    held_out: float
    range: str
    bandwidth: str
    advice: list[str]


@dataclass(frozen=True)
class FileNote:
    kind: str
    file: str
    detail: str

    def __str__(self) -> str:
        return f"{self.kind.capitalize()}: {self.file}: {self.detail}."


def report_data(corpus: Corpus, folder: Path) -> None:
    """Log the report, and write it to `data_report.html` and `data_report.json`."""
    trained, held_out = {singer.name: singer for singer in corpus.singers}, defaultdict[str, float](float)
    for clip in corpus.valid.get(HELD_OUT, []):
        held_out[clip.singer] += clip.seconds
    groups = by_singer(corpus.takes).items()
    singers = [_singer_report(name, takes, trained.get(name), held_out[name]) for name, takes in groups]
    notes = list(file_notes(corpus.takes))
    notes.sort(key=lambda note: note.kind == "band-limited")  # a whole collection may be, and would hide the rest
    log.info(verdict := _verdict(singers, notes))
    for singer in singers[:MAX_SINGERS_SHOWN]:
        minutes = ", ".join(f"{getattr(singer, part) / 60:.2f} {part}" for part in ("found", "kept", "dropped"))
        log.info(f"{singer.name}: {singer.files} files; minutes {minutes}; {singer.range}; up to {singer.bandwidth}")
        for line in singer.advice:
            log.info(f"  {line}")
    for note in notes[:MAX_NOTES_SHOWN]:
        log.warning(str(note))
    if len(singers) > MAX_SINGERS_SHOWN or len(notes) > MAX_NOTES_SHOWN:
        log.info(f"That is the start of {len(singers)} singers and {len(notes)} notes on files. The report has all.")
    shown = set(list(corpus.train)[:MAX_SINGERS_SHOWN])
    pictures = [_range_picture(corpus.train[s.name]) if s.name in shown else None for s in singers]
    write_page(
        folder / "data_report.html", "data.html", singers=singers, notes=notes, pictures=pictures, verdict=verdict
    )
    listed = {"singers": [dataclasses.asdict(s) for s in singers], "files": [dataclasses.asdict(n) for n in notes]}
    write_json(folder / "data_report.json", {"format_version": 1, "verdict": verdict, **listed})
    log.info(f"The data report is in {folder / 'data_report.html'}")


def too_little(seconds: float, singer: str = "") -> str:
    return (
        f"Too little singing{f' by {singer}' * bool(singer)}: {duration_text(seconds)}. "
        f"A voice needs at least {LEAST_SECONDS:.0f} s, and a few minutes give a closer one."
    )


def spoilt_files(notes: Iterable[FileNote]) -> set[str]:
    """Those with instruments, other voices or reverb."""
    return {note.file for note in notes if note.kind in {*SEVERE, "reverb", "duet"}}


def _verdict(singers: Sequence[SingerReport], notes: Sequence[FileNote]) -> str:
    """What the recordings are good for, and the next thing to do."""
    files, least = sum(singer.files for singer in singers), min(singers, key=lambda singer: singer.kept)
    if spoilt := spoilt_files(notes):
        return (
            f"These recordings need work: {len(spoilt)} of {files} have instruments, other voices or reverb, which the "
            "voice will learn too. Replace or remove the files named below, and train again."
        )
    if least.kept < LEAST_SECONDS:
        return (
            f"These recordings are too short: {least.name} has {duration_text(least.kept)}. Add half a minute or more."
        )
    if flawed := {note.file for note in notes if note.kind not in {"track", "duplicate"}}:
        return f"These recordings will do, though {len(flawed)} of {files} have flaws. Train, and mend any you hear."
    more = f" For a closer voice, add more of {least.name}." * (least.kept < ENOUGH_SECONDS)
    return f"These recordings are good to train on. Train, and then convert a song.{more}"


def _singer_report(name: str, takes: list[Take], singer: Singer | None, held_out: float) -> SingerReport:
    found = sum(take.summary.seconds for take in takes)
    kept = sum(clip.seconds for take in takes for clip in take.clips)
    times = (found, kept, max(found - kept, 0), held_out)
    if singer is None:
        return SingerReport(name, len(takes), *times, "no notes", "0 kHz", ["No file can be used, so not trained."])
    notes = note_range(singer)
    advice = list(_advice(singer, takes, kept, held_out))
    return SingerReport(name, len(takes), *times, notes, f"{singer.bandwidth_hz / 1000:.1f} kHz", advice)


def _advice(singer: Singer, takes: list[Take], kept: float, held_out: float) -> Iterator[str]:
    top = singer.bandwidth_hz
    if kept < ENOUGH_SECONDS:
        yield f"Only {duration_text(kept)} of singing. Three minutes or more give a closer voice."
    if kept < ENOUGH_SECONDS or 12 * np.log2(singer.high_hz / singer.low_hz) < ENOUGH_SEMITONES:
        low, high = note_name(singer.low_hz), note_name(singer.high_hz)
        yield f"Hardly any notes above {high} or below {low}. Add higher and lower singing if your songs need it."
    if top < min(DULL_HZ, 0.45 * takes[0].mel.sample_rate):
        yield f"The recordings stop at {top / 1000:.1f} kHz, so songs lend the top. Use the originals if you have them."
    if duller := sum(bool(take.clips) and take.summary.bandwidth_hz < 0.8 * top for take in takes):
        yield f"{duller} of the files stop well below {top / 1000:.1f} kHz. The top is learnt from the others alone."
    if held_out > LARGE_HELD_OUT_SHARE * kept:
        yield f"{held_out / kept:.0%} is held out to judge training. Add more audio, or set data.valid_share=0."


def file_notes(takes: Sequence[Take]) -> Iterator[FileNote]:
    owners: dict[str, Take] = {}
    for take in takes:
        name, summary = take.recording.name, take.summary
        if summary.problem:
            yield FileNote("skipped", name, summary.problem)
            continue
        if take.duplicate_of:
            yield FileNote("duplicate", name, f"the same audio as {take.duplicate_of}, so it is used once")
            continue
        if (first := owners.setdefault(summary.digest, take)) is not take:
            yield FileNote("duplicate", name, f"the same audio as {first.recording.name}; remove the wrong singer's")
        if summary.clipped_share > CLIPPED_SHARE:
            yield FileNote(
                "clipped",
                name,
                f"{summary.clipped_share:.2%} of its samples; the voice may learn the rasp. {ADVICE['clipping']}",
            )
        said = {"clipping", *["harmony"] * summary.is_duet}
        yield from (FileNote(kind, name, words) for kind, words in summary.problems if kind not in said)
        if summary.note:
            yield FileNote("track", name, summary.note)
        if summary.is_duet:
            yield FileNote("duet", name, "two singers are panned apart in it; the voice will learn both as one")


def _range_picture(clips: list[Clip]) -> str:
    from matplotlib.figure import Figure

    fine = np.roll(pitch_histogram(clips), BINS_PER_SEMITONE // 2)
    seconds = fine.reshape(-1, BINS_PER_SEMITONE).sum(1) / clips[0].take.mel.frame_rate
    figure = Figure(figsize=(9, 1.9), layout="tight")
    axes = figure.subplots()
    axes.bar(np.arange(30, 97), seconds[30:97], color="#5b5bd6")
    axes.set_xticks(range(36, 97, 6), [note_name(hz) for hz in to_hz(np.arange(36, 97, 6))])
    axes.set_ylabel("seconds")
    axes.spines[["top", "right"]].set_visible(False)
    return figure_url(figure)
