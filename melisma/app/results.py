"""The results of the Songs tab, and the work that makes and changes them: its progress, and cancelling it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from melisma.app.batch import Change, Outcome, Reporter, SongBatch
from melisma.app.controls import asking_html, note
from melisma.app.converter import Decorator
from melisma.app.editing import Wish
from melisma.app.messages import paragraphs, warning
from melisma.app.songs import Song
from melisma.app.studio import PRIVATE, QUEUED, QUIET, Activity, Studio, Updates
from melisma.app.visit import Visit
from melisma.config.validation import build
from melisma.errors import MelismaError
from melisma.io.paths import remove
from melisma.io.text import write_text


class Results:
    def __init__(self, studio: Studio, visit: gr.State, on_gpu: Decorator | None) -> None:
        self.studio, self.visit = studio, visit

        def run(job: SongBatch | Change, progress: gr.Progress) -> Outcome:
            return job.run(studio, self._reporter(progress))

        self._run = on_gpu(run) if on_gpu else run
        with gr.Column(elem_id="actions"):
            with gr.Row():
                self.button = gr.Button("Convert", variant="primary", scale=3)
                self.cancel = gr.Button("Cancel", visible=False)
            self.status = gr.HTML(elem_id="status", elem_classes="note")
            # Of another page's work. An update of the status would hide its progress.
            self.elsewhere = note("activity")
        self.view = asking_html("results")
        self.watched = [self.cancel, self.elsewhere, self.view]
        self.cancel.click(self.stop, visit, **QUIET)
        self.start_on(self.view.ask, self.change, visit, self.status, self.note_wish, "multiple")

    def start_on(
        self, event: Callable[..., Any], work: Any, inputs: Any, outputs: Any, begin: Any = None, mode: str = "once"
    ) -> None:
        settings = {"trigger_mode": mode, **PRIVATE}
        begun = event(begin or self.begin, self.visit, [self.cancel, self.status, self.elsewhere], **QUIET | settings)
        done = begun.then(work, inputs, outputs, show_progress_on=self.status, **QUEUED, **settings)
        done.then(self.finish, self.visit, [self.cancel, self.view], **QUIET | {"trigger_mode": "multiple"})

    def songs(self, keys: Sequence[str | None], request: gr.Request) -> list[Song]:
        songs = self.studio.shelf(request).songs()
        return [songs[key] for key in dict.fromkeys(keys) if key in songs]

    def show(self, visit: Visit, keys: Sequence[str], request: gr.Request) -> str:
        visit.shown, visit.seen["changes"] = list(keys), self.studio.changes
        return self.studio.views.songs(self.songs(keys, request))

    def begin(self, visit: Visit, request: gr.Request) -> tuple[Any, str, str]:
        if not visit.jobs:
            remove(self.cancelled(request))
        visit.jobs += 1
        return gr.update(visible=True), "", ""

    def note_wish(self, visit: Visit, event: gr.EventData, request: gr.Request) -> tuple[Any, str, str]:
        visit.wishes.append(event._data)
        return self.begin(visit, request)

    def change(self, visit: Visit, request: gr.Request, progress: gr.Progress = gr.Progress()) -> str:  # noqa: B008
        try:
            wish = build(Wish, visit.wishes.popleft())
        except MelismaError as error:
            return self.studio.warning(error)
        if not (songs := self.songs([wish.song], request)):
            return warning("That song is no longer here.")
        return self.run(Change(songs[0], wish, self.cancelled(request)), visit, progress).status

    def run(self, job: SongBatch | Change, visit: Visit, progress: gr.Progress) -> Outcome:
        """It goes on if its page is closed, and any other page of the same songs then shows it."""
        activity, outcome = Activity(job.cancelled), Outcome(warning("It failed. The app's terminal says why."))
        self.studio.activity = activity if self.studio.keeps_songs else None
        try:
            outcome = self._run(job, progress)
        finally:
            activity.status, visit.seen["status"] = outcome.status, (activity.key, outcome.status)
            self.studio.changes += 1
        return outcome

    def finish(self, visit: Visit, request: gr.Request) -> tuple[Any, str]:
        visit.jobs = max(visit.jobs - 1, 0)
        return gr.update(visible=bool(visit.jobs)), self.show(visit, visit.shown, request)

    def stop(self, visit: Visit, request: gr.Request) -> None:
        """By a file, since a host that lends a GPU converts in another process."""
        activity = self.studio.activity
        write_text(activity.cancelled if activity and not visit.jobs else self.cancelled(request), "")

    def watch(self, visit: Visit, request: gr.Request) -> Updates:
        """What other pages do, or did before this one was loaded again."""
        updates: Updates = {}
        if (activity := self.studio.activity) and not visit.jobs:
            bar = f'<progress max="1" value="{activity.share:.2f}" aria-label="Progress"></progress>'
            status = paragraphs(activity.words) + bar if activity.status is None else activity.status
            if visit.is_new("status", (activity.key, status)):
                updates = {self.elsewhere: status, self.cancel: gr.update(visible=activity.status is None)}
        if visit.is_new("changes", self.studio.changes):
            updates[self.view] = self.show(visit, visit.shown, request)
        return updates

    def ignore_the_past(self, visit: Visit) -> None:
        if (activity := self.studio.activity) and activity.status is not None:
            visit.seen["status"] = activity.key, activity.status

    def cancelled(self, request: gr.Request) -> Path:
        return self.studio.visit(request) / "cancelled"

    def _reporter(self, progress: gr.Progress) -> Reporter:
        def report(share: float, words: str) -> None:
            if activity := self.studio.activity:
                activity.share, activity.words = share, words
            progress(share, words)

        return report
