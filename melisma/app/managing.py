"""The tab with the library of voices: each one's state, range, card, sample and takes."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np

from melisma.app.controls import note
from melisma.app.library import Entry
from melisma.app.making import MAX_NAME, Takes, examined, minutes_control, one_line, usable_seconds
from melisma.app.messages import MISTAKES, paragraphs, warning
from melisma.app.studio import IN_TURN, PRIVATE, QUEUED, Studio, Updates
from melisma.data.synthetic import write_example
from melisma.dsp.scales import to_midi
from melisma.errors import MelismaError
from melisma.formats.archive import pack_voice
from melisma.formats.info import info_text, voice_info
from melisma.io.console import duration_text
from melisma.io.text import plain_file_name
from melisma.training.svc.starting import tuning_minutes

POLL_SECONDS = 1.5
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
    def __init__(self, studio: Studio) -> None:
        self.studio, self.library = studio, studio.library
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
                self.note, self.card = note("voices"), gr.HTML(elem_id="card")
                self.seen = gr.State({})
                self._watched = [self.voice, self.state, self.stop, self.resume, self.sample, self.card, self.seen]
                self.outputs: list[Any] = [*self._watched, self.note]
                if studio.can_manage:
                    self._lay_out_changes()
        self.voice.input(self.show, self.voice, self.outputs, **IN_TURN)
        self.sample.click(self.sing_sample, self.voice, self.note, show_progress_on=self.card, **QUEUED, **PRIVATE)
        if studio.can_manage:
            self._listen()

    def _lay_out_changes(self) -> None:
        with gr.Accordion("Add takes and train on", open=False) as self.training_on:
            self.takes = Takes(self.studio, "more-takes", "Press Train on.", is_whole=False)
            self.singer, self.minutes = gr.Dropdown([], label="Whose takes they are", visible=False), minutes_control()
            self.train_button, self.train_note = gr.Button("Train on", variant="primary"), note("training-on")
        with gr.Accordion("Rename, share or remove", open=False) as self.changes:
            with gr.Row(equal_height=True) as self.naming:
                kept = "for the studio and its results. The card keeps the singer's own name."
                self.title = gr.Textbox(label="Name", info=kept, max_length=MAX_NAME, scale=3)
                self.rename_button = gr.Button("Rename", scale=1, min_width=100)
            with gr.Row():
                self.pack_button, self.removal = gr.Button("Pack it as one file"), gr.Button("Remove this voice…")
            self.change_note = note("changes")
            with gr.Row(visible=False) as self.confirmation:
                self.remove_button, self.keep = gr.Button("Remove it for good", variant="stop"), gr.Button("Keep it")
        self.outputs += [self.archive, self.import_note]
        self.outputs += [self.training_on, self.takes.files, self.singer, self.train_note]
        self.outputs += [self.changes, self.naming, self.title, self.removal, self.change_note, self.confirmation]

    def _listen(self) -> None:
        voice, outputs = self.voice, self.outputs
        gr.Timer(POLL_SECONDS).tick(self.watch, self.seen, self._watched, **IN_TURN)
        self.stop.click(self.stop_training, voice, outputs, **IN_TURN)
        self.resume.click(self.resume_training, voice, outputs, **IN_TURN)
        self.archive.upload(self.unpack, self.archive, outputs, **IN_TURN)
        more = [voice, self.takes.files, self.singer, self.minutes]
        waiting = {"show_progress": "full", "show_progress_on": self.train_note}
        self.train_button.click(self.train_on, more, outputs, **IN_TURN | waiting)
        gr.on([self.rename_button.click, self.title.submit], self.rename, [voice, self.title], outputs, **IN_TURN)
        self.pack_button.click(self.pack, voice, self.change_note, show_progress_on=self.change_note, **PRIVATE)
        self.removal.click(self.ask, voice, outputs, **IN_TURN)
        self.keep.click(self.show, voice, outputs, **IN_TURN)
        self.remove_button.click(self.remove, voice, outputs, **IN_TURN)

    def show(self, key: str | None = None) -> Updates:
        entries = self.library.entries()
        entry = entries.get(key or "") or next(iter(entries.values()))
        updates = self.watch({"key": entry.key}) | {self.note: ""}
        updates[self.voice] = gr.update(choices=self.library.choices(with_states=True), value=entry.key)
        if not self.studio.can_manage:
            return updates
        config = entry.config() if entry.folder else None
        names, is_base = [each.name for each in config.singers] if config else [], bool(config and config.model.is_base)
        return updates | {
            **dict.fromkeys([self.training_on, self.changes], gr.update(visible=not is_base)),
            **dict.fromkeys([self.naming, self.removal], gr.update(visible=bool(entry.place))),
            **dict.fromkeys([self.train_note, self.change_note, self.import_note], ""),
            self.singer: gr.update(choices=names, value=next(iter(names), None), visible=len(names) > 1),
            self.title: entry.title,
            self.takes.files: None,
            self.confirmation: gr.update(visible=False),
        }

    def watch(self, seen: dict[str, str]) -> Updates:
        """Follow the voice that was last shown. Only what has changed is sent, so a sample plays on."""
        if not (entry := self.library.entries().get(seen.get("key", ""))):
            return {self.seen: seen}
        status, has_sample = entry.status(), self._sample(entry).exists()
        is_ours = self.studio.can_manage and bool(entry.job and entry.job.is_studios)
        left, state = duration_text(status.seconds_left or 0), entry.state().capitalize()
        error = self.studio.sentence(MelismaError(status.error)).rstrip(".")
        words = STATES[status.state].format(share=status.share_done, left=left, error=error, state=state)
        is_running, is_finished = status.state in {"preparing", "training"}, status.state == "finished"
        words = paragraphs(entry.title, "title") + (paragraphs if is_running or is_finished else warning)(words)
        bar = f'<progress max="1" value="{status.share_done:.3f}" aria-label="Progress"></progress>' * is_running
        can_sing = bool(entry.folder) and not entry.config().model.is_base
        now = {
            "voice": gr.update(choices=self.library.choices(with_states=True)),
            "state": words + bar,
            "stop": gr.update(visible=is_ours and is_running),
            "resume": gr.update(visible=is_ours and not is_running and not is_finished),
            "sample": gr.update(visible=self.studio.can_manage and can_sing and not status.preview and not has_sample),
            "card": self._card(entry, self._sample(entry) if has_sample else status.preview),
        }
        changed = {getattr(self, name): value for name, value in now.items() if seen.get(name) != repr(value)}
        return changed | {self.seen: seen | {name: repr(value) for name, value in now.items()}}

    def sing_sample(self, key: str) -> str:
        """`watch` finds the sample, so whatever is typed or uploaded in the meantime stays."""
        try:
            voice, sample = self.library.voice(key), self._sample(self.library.entry(key))
            voice.convert_file(write_example(sample.with_name("example.wav")), sample, voice.singers[0])
        except MISTAKES as error:
            return self.studio.warning(error)
        return ""

    def stop_training(self, key: str) -> Updates:
        if (entry := self.library.entries().get(key)) and entry.job:
            entry.job.stop()
        return {self.stop: gr.update(visible=False)}

    def resume_training(self, key: str) -> Updates:
        return self._tried(lambda: self.library.resume(key), self.note)

    def unpack(self, archive: str) -> Updates:
        done = {self.import_note: paragraphs("Imported. Read its licence and consent before you use it.")}
        return self._tried(lambda: self.library.add(Path(archive)), self.import_note, done) | {self.archive: None}

    def train_on(self, key: str, files: list[str] | None, singer: str | None, minutes: float) -> Updates:
        def start() -> str:
            entry, takes = self.library.entry(key), list(map(Path, files or []))
            seconds = usable_seconds([*entry.takes, *takes])
            named = {} if entry.takes else {"data": {"singer": singer}}
            length = {"max_minutes": minutes or tuning_minutes(seconds / 60)}
            return self.library.train_on(key, takes, named | {"train": length})

        return self._tried(start, self.train_note)

    def rename(self, key: str, title: str) -> Updates:
        return self._tried(lambda: self.library.rename(key, one_line(title, MAX_NAME)), self.change_note)

    def pack(self, key: str) -> str:
        try:
            name = plain_file_name(self.library.entry(key).title)
            archive = self.studio.scratch / secrets.token_hex(20) / f"{name}.zip"
            pack_voice(self.library.weights(key), archive)
        except MISTAKES as error:
            return self.studio.warning(error)
        return self.studio.views("packed.html", archive=archive)

    def ask(self, key: str) -> Updates:
        if not (entry := self.library.entries().get(key)) or not (place := entry.place):
            return self.show()
        files = [file for file in place.rglob("*") if file.is_file()]
        parts: dict[str, object] = {"the voice": entry.folder, f"its takes ({len(entry.takes)})": entry.takes}
        parts |= {"its checkpoints": any(place.glob("checkpoints/*"))}
        held = "".join(f"{name}, " for name, is_there in parts.items() if is_there)
        size = f"{len(files)} files, {sum(file.stat().st_size for file in files) / 1e6:.0f} MB"
        words = f"This deletes {entry.title}: {held}and all else in {key} ({size}). It cannot be undone."
        words = f"This deletes the link {key}, and leaves the folder that it leads to." if place.is_symlink() else words
        return {
            self.change_note: warning(f"{words} Songs keep their results."),
            self.confirmation: gr.update(visible=True),
        }

    def remove(self, key: str) -> Updates:
        return self._tried(lambda: self.library.remove(key), self.change_note)

    def _tried(self, act: Callable[[], str | None], beside: gr.HTML, done: Updates | None = None) -> Updates:
        """`act` returns the key of the voice to show."""
        try:
            return self.show(act()) | (done or {})
        except MISTAKES as error:
            return {beside: self.studio.warning(error)}

    def _sample(self, entry: Entry) -> Path:
        return self.studio.scratch / self.studio.views.media.token(f"{entry.key} {entry.changed}") / "sample.wav"

    def _card(self, entry: Entry, sample: Path | None) -> str:
        """A visitor who cannot manage voices hears none of their takes, and nothing that was rebuilt from one."""
        info = voice_info(self.library.weights(entry.key)) if entry.folder else None
        singers = info["singers"] if info else []
        singers = [each | {"notes": to_midi(np.array([each["low_hz"], each["high_hz"]])).round()} for each in singers]
        takes = {take: list(map(str, examined(take)[0])) for take in entry.takes if self.studio.can_manage}
        card, sample = info_text(info | {"warnings": []}) if info else "", sample if self.studio.can_manage else None
        return self.studio.views(
            "voice.html", warnings=entry.warnings(), singers=singers, sample=sample, card=card, takes=takes
        )
