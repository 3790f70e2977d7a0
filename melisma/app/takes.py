"""Takes that wait to be trained on. They lie in a folder, and the page only shows them."""

import functools
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import gradio as gr

from melisma.app.controls import note
from melisma.app.messages import MISTAKES, in_page_words, paragraphs, warning
from melisma.app.studio import IN_TURN, Studio, Updates
from melisma.config import DataConfig, FeatureConfig
from melisma.data.analysis import Analyser, Summary
from melisma.data.report import LEAST_SECONDS, too_little
from melisma.errors import MelismaError
from melisma.features.check import SEVERE
from melisma.inference.analysis import no_progress
from melisma.inference.checking import check
from melisma.io.atomic import atomic
from melisma.io.paths import file_digest, remove

FEWEST_SECONDS = 5.0  # from which a training is started at all
CHECKED_TAKES = 1024
INSIST = "Train on unfit takes too"
# What the check advises is meant for a song.
ADVICE = {
    "accompaniment": "A voice would learn them too, so use the vocal track alone",
    "harmony": "A voice would learn both, so use takes of one singer alone",
    "reverb": "A voice learns it too. Use the take from before the effect, or record closer to the microphone",
    "noise": "A voice learns it too. Record in a quieter place",
    "hum": "A voice learns it too. Check the cables and the earthing, or use an editor's hum remover",
}


class Findings:
    def __init__(self, take: Path) -> None:
        self._take = take
        self.problems = [replace(each, advice=ADVICE.get(each.kind, each.advice)) for each in check(take)[take]]

    @functools.cached_property
    def summary(self) -> Summary:
        """What a training makes of it. That takes longer than the check, so it waits until it is needed."""
        with TemporaryDirectory() as folder:
            Analyser(FeatureConfig(), DataConfig.slice_seconds, 1)(self._take, Path(folder), no_progress)
            return Summary.read(Path(folder))

    @property
    def seconds(self) -> float:
        return sum(self.summary.slices) / FeatureConfig().mel.frame_rate

    def is_unfit(self, is_separated: bool) -> bool:
        """Whether a voice would learn other sounds than its singer's from it."""
        return not is_separated and any(each.kind in SEVERE for each in self.problems)


@functools.lru_cache(CHECKED_TAKES)
def _findings(take: Path, changed: int) -> Findings:
    return Findings(take)


def findings(take: Path) -> Findings:
    return _findings(take, take.stat().st_mtime_ns)


def unusable(takes: Sequence[Path], known: Iterable[Path] = ()) -> dict[Path, str]:
    """Why a training would skip some of the takes. A voice has the `known` ones already."""
    names, reasons = {findings(take).summary.digest: take.stem[4:] for take in (known if takes else ())}, {}
    for take in takes:
        if (summary := findings(take).summary).problem:
            reasons[take] = summary.problem
        elif summary.digest in names:
            reasons[take] = f"it is the same recording as {names[summary.digest]}"
        else:
            names[summary.digest] = take.name
    return reasons


def usable_seconds(takes: Sequence[Path]) -> float:
    """It refuses too few."""
    if (seconds := sum(findings(take).seconds for take in takes)) < FEWEST_SECONDS:
        raise MelismaError(too_little(seconds) if takes else "Upload or record some singing first.")
    return seconds


class WaitingTakes:
    """Those of one voice. Each has a folder of its own, named by its bytes, so the same take waits only once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def files(self) -> list[Path]:
        return sorted(self.folder.glob("[!.]*/*"), key=lambda file: (file.stat().st_mtime_ns, file.name))

    def add(self, file: Path, name: str | None = None) -> None:
        if not (home := self._home(file)).exists():
            with atomic(home) as scratch:
                scratch.mkdir()
                shutil.copyfile(file, scratch / (name or file.name))

    def discard(self, files: Sequence[Path]) -> None:
        for file in files:
            remove(self._home(file))

    def to_train_on(self, insists: bool, is_separated: bool, known: Iterable[Path] = ()) -> list[Path]:
        """It refuses to leave them all out."""
        skipped = unusable(waiting := self.files(), known)
        sounding = [take for take in waiting if take not in skipped]
        fit = [take for take in sounding if insists or not findings(take).is_unfit(is_separated)]
        if waiting and not fit:
            remedy = f"Add others, or tick “{INSIST}”." if sounding else "Add others."
            raise MelismaError(f"Nothing was started, since none of these takes is fit to train on. {remedy}")
        return fit

    def _home(self, file: Path) -> Path:
        return self.folder / file_digest(file)[:32]


class TakesBox:
    """Files of any type, since Melisma reads more than a browser calls audio. A recording joins them."""

    def __init__(self, studio: Studio, name: str, voice: gr.Textbox, next_step: str) -> None:
        """`voice` holds the key of the voice that they wait for, which is empty for a new one."""
        self.studio, self._next_step = studio, next_step
        self.files = gr.File(label="Takes", file_count="multiple", height=220, elem_id=name)
        with gr.Accordion("Or record one", open=False):
            self._recording = gr.Audio(show_label=False, type="filepath", sources=["microphone"], buttons=[])
        self.note = note(name)
        risk = "The voice then learns the instruments and the other singers in them."
        self.insists = gr.Checkbox(label=INSIST, info=risk, visible=False)
        self.outputs = outputs = [self.files, self._recording, self.note, self.insists]
        checking = IN_TURN | {"show_progress": "minimal", "show_progress_on": self.files, "trigger_mode": "multiple"}
        self.files.upload(self.add_files, [voice, self.files], outputs, **checking)
        self._recording.stop_recording(self.add_recording, [voice, self._recording], outputs, **checking)
        self.files.delete(self.discard_one, voice, outputs, **checking)
        self.files.clear(self.discard_all, voice, outputs, **checking)

    def waiting(self, key: str, request: gr.Request) -> WaitingTakes:
        return WaitingTakes(self.studio.waiting_room(key, request))

    def show(self, key: str, request: gr.Request) -> Updates:
        takes = self.waiting(key, request).files()
        job = entry.job if (entry := self.studio.library.entries().get(key)) else None
        skipped = unusable(takes, job.takes() if job else ())
        unfit = [take for take in takes if take not in skipped and findings(take).is_unfit(bool(job and job.separates))]
        return {
            self.files: [self.studio.as_upload(take) for take in takes] or None,
            self.note: self._verdict(takes, unfit, skipped, is_whole=not key),
            self.insists: gr.update(visible=bool(unfit), value=False),
        }

    def add_files(self, key: str, files: list[str] | None, request: gr.Request) -> Updates:
        return self._add(key, dict.fromkeys(map(Path, files or [])), request)

    def add_recording(self, key: str, recording: str | None, request: gr.Request) -> Updates:
        name = f"recording {len(self.waiting(key, request).files()) + 1}.wav"
        return {self._recording: None} | self._add(key, {Path(recording): name} if recording else {}, request)

    def discard_one(self, key: str, deleted: gr.DeletedFileData, request: gr.Request) -> Updates:
        waiting = self.waiting(key, request)
        waiting.discard([take for take in waiting.files() if self.studio.as_upload(take) == deleted.file.path])
        return self.show(key, request)

    def discard_all(self, key: str, request: gr.Request) -> Updates:
        remove(self.waiting(key, request).folder)
        return self.show(key, request)

    def _add(self, key: str, named: dict[Path, str | None], request: gr.Request) -> Updates:
        try:
            for file, name in named.items():
                self.waiting(key, request).add(file, name)
        except MISTAKES as error:
            return self.show(key, request) | {self.note: self.studio.warning(error)}
        return self.show(key, request)

    def _verdict(
        self, takes: Sequence[Path], unfit: Sequence[Path], skipped: Mapping[Path, str], is_whole: bool
    ) -> str:
        """If they are the `whole` of a voice's takes, it also says whether they are enough."""
        left_out = [take for take in takes if take in unfit or take in skipped]
        seconds = sum(findings(take).seconds for take in takes if take not in left_out)
        found = {take: [skipped[take]] if take in skipped else findings(take).problems for take in takes}
        problems = [f"{take.name}: {problem}." for take, own in found.items() for problem in own]
        if left_out:
            verdict = warning(f"Unfit to train on, and so left out: {', '.join(take.name for take in left_out)}.")
            verdict += warning(too_little(seconds)) if is_whole and 0 < seconds < LEAST_SECONDS else ""
        elif takes and is_whole and seconds < LEAST_SECONDS:
            verdict = warning(too_little(seconds))
        else:
            state = "Usable, though with flaws." if problems else "Ready: nothing wrong was found."
            verdict = paragraphs(f"{state} {self._next_step}" * bool(takes))
        return verdict + warning(in_page_words("\n".join(problems)))
