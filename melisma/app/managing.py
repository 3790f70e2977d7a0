"""The tab with the library of voices: each one's state, range, card, sample and takes."""

import contextlib
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
import soundfile

from melisma.app.controls import asking_html, note
from melisma.app.converter import Decorator
from melisma.app.entries import Entry
from melisma.app.making import MAX_TERMS, consent_control, minutes_control, one_line
from melisma.app.messages import MISTAKES, paragraphs, warning
from melisma.app.studio import IN_TURN, PRIVATE, QUEUED, Studio, Updates
from melisma.app.takes import TakesBox, findings, usable_seconds
from melisma.data.synthetic import write_example
from melisma.dsp.scales import to_midi
from melisma.errors import MelismaError
from melisma.formats.archive import pack_voice
from melisma.formats.info import info_text, voice_info
from melisma.formats.title import MAX_LENGTH as MAX_NAME
from melisma.formats.voice import read_voice_config
from melisma.io.console import counted, duration_text
from melisma.io.paths import remove
from melisma.io.tensors import WEIGHTS
from melisma.io.text import plain_file_name
from melisma.training.svc.starting import tuning_minutes

LEAST_SAMPLE_SECONDS = 3.0  # a preview is of what was held out, which of a few takes is less
STATES = {
    "preparing": "Preparing the takes. You may close this page: training goes on.",
    "training": "Training: {share:.0%} done, {left} left. You may close this page.",
    "stopped": "Stopped at {share:.0%}. Resume goes on from there.",
    "crashed": (
        "Crashed at {share:.0%}: its process ended without a word, as when it is killed, memory runs out or the power "
        "fails. Resume goes on from its last save."
    ),
    "failed": "Failed: {error}. Mend that and press Resume, or add other takes.",
    "finished": "{state}. Choose it under Songs.",
}


class VoicesTab:
    """Every action takes the voice that is on show, by the key in a hidden field. The list only asks for another."""

    def __init__(self, studio: Studio, on_gpu: Decorator | None) -> None:
        self.studio, self.library = studio, studio.library

        def sing(key: str, sample: Path) -> None:
            voice = self.library.voice(key)
            voice.convert_file(write_example(sample.with_name("example.wav")), sample, voice.singers[0])

        self._sing = on_gpu(sing) if on_gpu else sing
        self.shown, self.seen = gr.Textbox(visible=False), gr.State({})
        with gr.Row():
            with gr.Column(scale=1, min_width=260):
                self.voice = gr.Radio([], label="Voices", show_label=False, elem_id="voices")
                if studio.can_manage:
                    self.archive = gr.File(label="Import a voice: its .zip file", height=120, elem_id="import")
                    self.import_note = note("import")
            with gr.Column(scale=2, min_width=320):
                self.state = gr.HTML(elem_id="training")
                with gr.Row():
                    self.stop, self.resume = (gr.Button(title, visible=False) for title in ("Stop", "Resume"))
                    self.sample = gr.Button("Hear a sample", visible=False)
                self.note, self.card = note("voices"), asking_html("card")
                self.watched = [self.voice, self.state, self.stop, self.resume, self.sample, self.card, self.seen]
                self.outputs: list[Any] = [*self.watched, self.shown, self.note]
                if studio.can_manage:
                    self._lay_out_training()
                    self._lay_out_changes()
        self.voice.input(self.pick, [self.voice, self.shown], self.outputs, preprocess=False, **IN_TURN)
        self.sample.click(self.sing_sample, self.shown, self.note, show_progress_on=self.card, **QUEUED, **PRIVATE)
        if studio.can_manage:
            self._listen()

    def _lay_out_training(self) -> None:
        with gr.Accordion("Add takes and train on", open=False) as self.training_on:
            self.takes = TakesBox(self.studio, "more-takes", self.shown, "Press Train on.")
            self.singer = gr.Dropdown([], label="Whose takes they are", visible=False)
            self.consent, self.minutes = consent_control("Agreement for these takes"), minutes_control()
            self.train_button, self.train_note = gr.Button("Train on", variant="primary"), note("training-on")
        with gr.Accordion("Bring back an earlier voice", open=False, visible=False) as self.going_back:
            beside = "It comes back beside this one, with the takes that it had."
            self.earlier = gr.Radio([], label="Earlier voices", info=beside, elem_id="earlier")
            self.back_button, self.back_note = gr.Button("Bring it back"), note("earlier")
        self.outputs += [self.training_on, *self.takes.outputs, self.singer, self.consent, self.train_note]
        self.outputs += [self.going_back, self.earlier, self.back_note]

    def _lay_out_changes(self) -> None:
        with gr.Accordion("Rename, share or remove", open=False) as self.changes:
            with gr.Row(equal_height=True) as self.naming:
                kept = "for the studio and its results. The card keeps the singer's own name."
                self.title = gr.Textbox(label="Name", info=kept, max_length=MAX_NAME, scale=3)
                self.rename_button = gr.Button("Rename", scale=1, min_width=100)
            with gr.Row():
                self.pack_button, self.removal = gr.Button("Pack it as one file"), gr.Button("Remove this voice…")
            self.change_note, self.asked = note("changes"), gr.Textbox(visible=False)  # the version to remove
            with gr.Row(visible=False) as self.confirmation:
                self.remove_button, self.keep = gr.Button("Remove it for good", variant="stop"), gr.Button("Keep it")
        self.outputs += [self.archive, self.import_note, self.changes, self.naming, self.title, self.removal]
        self.outputs += [self.change_note, self.asked, self.confirmation]

    def _listen(self) -> None:
        shown, outputs = self.shown, self.outputs
        self.card.ask(self.remove_take, None, outputs, **IN_TURN)
        self.stop.click(self.stop_training, shown, outputs, **IN_TURN)
        self.resume.click(self.resume_training, shown, outputs, **IN_TURN)
        self.archive.upload(self.unpack, self.archive, outputs, **IN_TURN)
        more = [shown, self.singer, self.consent, self.minutes, self.takes.insists]
        waiting = {"show_progress": "full", "show_progress_on": self.train_note}
        self.train_button.click(self.train_on, more, outputs, **IN_TURN | waiting)
        self.back_button.click(self.bring_back, [shown, self.earlier], outputs, **IN_TURN)
        gr.on([self.rename_button.click, self.title.submit], self.rename, [shown, self.title], outputs, **IN_TURN)
        self.pack_button.click(self.pack, shown, self.change_note, show_progress_on=self.change_note, **PRIVATE)
        self.removal.click(self.ask, shown, outputs, **IN_TURN)
        self.keep.click(self.revisit, shown, outputs, **IN_TURN)
        self.remove_button.click(self.remove, [shown, self.asked], outputs, **IN_TURN)

    def show(self, key: str, request: gr.Request) -> Updates:
        """If there is none of that key, the voice that is training, or else the first."""
        entries = self.library.entries()
        entry = entries.get(key) or self.library.in_training() or next(iter(entries.values()))
        updates = self.watch({"key": entry.key}) | {self.shown: entry.key, self.note: ""}
        updates[self.voice] = gr.update(choices=self.library.choices(with_states=True), value=entry.key)
        if not self.studio.can_manage:
            return updates
        names, is_base = entry.singers, bool(entry.folder and entry.config().model.is_base)
        earlier = [(_round_label(number, voice), number) for number, voice in enumerate(entry.earlier_voices)]
        return (
            updates
            | self.takes.show(entry.key, request)
            | {
                **dict.fromkeys([self.training_on, self.changes], gr.update(visible=not is_base)),
                **dict.fromkeys([self.naming, self.removal], gr.update(visible=bool(entry.place))),
                **dict.fromkeys(
                    [self.train_note, self.back_note, self.change_note, self.import_note, self.consent], ""
                ),
                self.singer: gr.update(choices=names, value=None if names[1:] else names[0], visible=len(names) > 1),
                self.going_back: gr.update(visible=bool(earlier)),
                self.earlier: gr.update(choices=earlier, value=len(earlier) - 1 if earlier else None),
                self.title: entry.title,
                self.confirmation: gr.update(visible=False),
            }
        )

    def revisit(self, key: str, request: gr.Request) -> Updates:
        """What was typed for the voice on show stays."""
        updates = self.show(key, request)
        if self.studio.can_manage and updates[self.shown] == key:
            del updates[self.singer], updates[self.consent]
        return updates

    def pick(self, key: str, shown: str, request: gr.Request) -> Updates:
        return self.revisit(key, request) if key == shown else self.show(key, request)

    def watch(self, seen: dict[str, str]) -> Updates:
        """Follow the voice that was last shown. Only what has changed is sent, so a sample plays on."""
        if not (entry := self.library.entries().get(seen.get("key", ""))):
            gone = {self.state: warning("This voice is no longer here. Choose another."), self.card: ""}
            gone |= dict.fromkeys([self.stop, self.resume, self.sample], gr.update(visible=False))
            listed = self.library.choices(with_states=True)
            gone |= {self.voice: gr.update(choices=listed, value=None)}
            is_news = seen and seen.get("voice") != repr(listed)
            return (gone if is_news else {}) | {self.seen: {"voice": repr(listed)} if seen else {}}
        status, has_sample = entry.status(), self._sample(entry).exists()
        is_ours = self.studio.can_manage and bool(entry.job and entry.job.is_studios)
        left, state = duration_text(status.seconds_left or 0), entry.state().capitalize()
        error = self.studio.sentence(MelismaError(status.error)).rstrip(".")
        words = STATES[status.state].format(share=status.share_done, left=left, error=error, state=state)
        is_running, is_finished = status.state in {"preparing", "training"}, status.state == "finished"
        words = paragraphs(entry.title, "title") + (paragraphs if is_running or is_finished else warning)(words)
        bar = f'<progress max="1" value="{status.share_done:.3f}" aria-label="Progress"></progress>' * is_running
        preview = status.preview if status.preview and _is_long(status.preview) else None
        can_sing = bool(entry.folder) and not entry.config().model.is_base
        now = {
            "voice": gr.update(choices=self.library.choices(with_states=True)),
            "state": words + bar,
            "stop": gr.update(visible=is_ours and is_running),
            "resume": gr.update(visible=is_ours and not is_running and not is_finished),
            "sample": gr.update(visible=self.studio.can_manage and can_sing and not preview and not has_sample),
            "card": self._card(entry, self._sample(entry) if has_sample else preview),
        }
        changed = {getattr(self, name): value for name, value in now.items() if seen.get(name) != repr(value)}
        return changed | {self.seen: seen | {name: repr(value) for name, value in now.items()}}

    def sing_sample(self, key: str) -> str:
        """`watch` finds the sample, so whatever is typed or uploaded in the meantime stays."""
        try:
            self._sing(key, self._sample(self.library.entry(key)))
        except MISTAKES as error:
            return self.studio.warning(error)
        return ""

    def stop_training(self, key: str) -> Updates:
        if (entry := self.library.entries().get(key)) and entry.job:
            entry.job.stop()
        return {self.stop: gr.update(visible=False)}

    def resume_training(self, key: str, request: gr.Request) -> Updates:
        return self._tried(lambda: self.revisit(self.library.resume(key), request), self.note)

    def unpack(self, archive: str, request: gr.Request) -> Updates:
        done = {self.import_note: paragraphs("Imported. Read its licence and consent before you use it.")}
        updates = self._tried(lambda: self.show(self.library.add(Path(archive)), request) | done, self.import_note)
        return updates | {self.archive: None}

    def train_on(
        self, key: str, singer: str | None, consent: str, minutes: float, insists: bool, request: gr.Request
    ) -> Updates:
        def start() -> Updates:
            entry, waiting = self.library.entry(key), self.takes.waiting(key, request)
            takes = waiting.to_train_on(insists, bool(entry.job and entry.job.separates), entry.takes)
            seconds = usable_seconds([*entry.takes, *takes])
            length = {"train": {"max_minutes": minutes or tuning_minutes(seconds / 60)}}
            started = self.library.train_on(key, takes, singer, one_line(consent, MAX_TERMS), length)
            waiting.discard(takes)
            return self.show(started, request)

        return self._tried(start, self.train_note)

    def bring_back(self, key: str, number: int, request: gr.Request) -> Updates:
        return self._tried(lambda: self.show(self.library.bring_back(key, number), request), self.back_note)

    def remove_take(self, event: gr.EventData, request: gr.Request) -> Updates:
        key, name = (str(event._data.get(each)) for each in ("voice", "take"))
        return self._tried(lambda: self.revisit(self.library.remove_take(key, name), request), self.note)

    def banner(self) -> str:
        """For the top of the page, whichever tab is open."""
        if not (entry := self.library.in_training()):
            return ""
        return paragraphs(
            f"{entry.title} is training, and is {entry.status().share_done:.0%} done. See Voices.", "quiet"
        )

    def rename(self, key: str, title: str, request: gr.Request) -> Updates:
        title = one_line(title, MAX_NAME)
        return self._tried(lambda: self.revisit(self.library.rename(key, title), request), self.change_note)

    def pack(self, key: str) -> str:
        try:
            name = plain_file_name(self.library.entry(key).title)
            archive = self.studio.scratch / secrets.token_hex(20) / f"{name}.zip"
            pack_voice(self.library.weights(key), archive)
        except MISTAKES as error:
            return self.studio.warning(error)
        return self.studio.views("packed.html", archive=archive)

    def ask(self, key: str, request: gr.Request) -> Updates:
        if not (entry := self.library.entries().get(key)) or not (place := entry.place):
            return self.show(key, request)
        files = [file for file in place.rglob("*") if file.is_file()]
        parts: dict[str, object] = {"the voice": entry.folder, f"its takes ({len(entry.takes)})": entry.takes}
        parts |= {"its earlier voices": entry.earlier_voices, "its checkpoints": any(place.glob("checkpoints/*"))}
        held = "".join(f"{name}, " for name, is_there in parts.items() if is_there)
        size = f"{counted(len(files), 'file')}, {sum(file.stat().st_size for file in files) / 1e6:.0f} MB"
        words = f"This deletes {entry.title}: {held}and all else in {key} ({size}). It cannot be undone."
        words = f"This deletes the link {key}, and leaves the folder that it leads to." if place.is_symlink() else words
        return {
            self.change_note: warning(f"{words} Songs keep their results."),
            self.asked: entry.version,
            self.confirmation: gr.update(visible=True),
        }

    def remove(self, key: str, version: str, request: gr.Request) -> Updates:
        def act() -> Updates:
            self.library.remove(key, version)
            remove(self.takes.waiting(key, request).folder)
            return self.show(key, request)

        return self._tried(act, self.change_note) | {self.confirmation: gr.update(visible=False)}

    def _tried(self, act: Callable[[], Updates], beside: gr.HTML) -> Updates:
        try:
            return act()
        except MISTAKES as error:
            return {beside: self.studio.warning(error)}

    def _sample(self, entry: Entry) -> Path:
        return self.studio.scratch / self.studio.views.media.token(f"{entry.key} {entry.changed}") / "sample.wav"

    def _card(self, entry: Entry, sample: Path | None) -> str:
        """A visitor who cannot manage voices hears none of their takes, and nothing that was rebuilt from one."""
        info = voice_info(self.library.weights(entry.key)) if entry.folder else None
        singers = info["singers"] if info else []
        singers = [each | {"notes": to_midi(np.array([each["low_hz"], each["high_hz"]])).round()} for each in singers]
        takes = {take: list(map(str, findings(take).problems)) for take in entry.takes if self.studio.can_manage}
        card, sample = info_text(info | {"warnings": []}) if info else "", sample if self.studio.can_manage else None
        whose = entry.takes if entry.singers[1:] else {}
        shown = {"singers": singers, "sample": sample, "card": card, "takes": takes, "whose": whose}
        return self.studio.views("voice.html", key=entry.key, warnings=entry.warnings(), **shown)


def _is_long(sample: Path) -> bool:
    with contextlib.suppress(OSError, soundfile.LibsndfileError):  # a newer one may just have replaced it
        return bool(soundfile.info(sample).duration >= LEAST_SAMPLE_SECONDS)
    return False


def _round_label(number: int, voice: Path) -> str:
    day = time.strftime("%Y-%m-%d %H:%M", time.localtime((voice / WEIGHTS).stat().st_mtime))
    amount = duration_text(60 * sum(singer.minutes for singer in read_voice_config(voice).singers))
    return f"Round {number + 1}, of {day}, from {amount} of audio"
