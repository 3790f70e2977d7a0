"""The tab that makes a voice."""

import secrets
import shutil
from pathlib import Path
from typing import Any

import gradio as gr

from melisma.app.controls import separate_control
from melisma.app.library import Library
from melisma.app.messages import errors_shown, in_page_words, paragraphs, refusal
from melisma.app.uploads import audio_inputs, uploaded
from melisma.config import CardConfig
from melisma.inference.checking import check, check_lines
from melisma.io.console import duration_text
from melisma.training.jobs import Job, JobStatus

POLL_SECONDS = 1.5
MAX_NAME, MAX_TERMS = 80, 1000  # characters
STATES = {
    "preparing": "Preparing the recordings. You may close this tab: training goes on.",
    "training": "Training: {share:.0%} done, {left} left. You may close this tab.",
    "stopped": "Stopped at {share:.0%}. Resume goes on from there.",
    "failed": "It failed: {error}",
    "finished": "Finished. Choose this voice under Convert.",
}


class MakeTab:
    def __init__(self, library: Library, folder: Path) -> None:
        self.library, self.folder, private = library, folder, {"api_visibility": "private"}
        gr.Markdown("Half a minute of one singer, dry and alone, is enough. A few minutes give a closer voice.")
        self.sources = audio_inputs("Recordings", "recordings")
        findings = gr.HTML(elem_id="findings")
        with gr.Row():
            name = gr.Textbox(label="Singer's name", max_length=MAX_NAME)
            licence = gr.Textbox(label="Licence", placeholder="such as: private use only", max_length=MAX_TERMS)
        consent = gr.Textbox(
            label="Consent", info="Who is singing, and what have they agreed to?", max_length=MAX_TERMS
        )
        with gr.Accordion("More", open=False):
            minutes = gr.Slider(0, 60, 0, step=0.5, label="Minutes to train", info="0 goes by the amount of audio")
            separate = separate_control()
        button = gr.Button("Train", variant="primary")
        self.job = gr.Dropdown([], label="Training", visible=False)
        status, shown = gr.HTML(elem_id="training"), gr.State()
        with gr.Row():
            stop, resume = (gr.Button(title, visible=False) for title in ("Stop", "Resume"))
        preview = gr.Audio(label="Preview", visible=False, buttons=[], interactive=False, elem_id="preview")

        sources, changes = list(self.sources.values()), [each.change for each in self.sources.values()]
        gr.on(changes, self.findings, sources, findings, trigger_mode="always_last", **private)
        statement = [*sources, name, licence, consent]
        button.click(self.train, [*statement, minutes, separate], [self.job, *statement], **private)
        stop.click(self.stop, self.job, **private)
        resume.click(self.resume, self.job, **private)
        ticks, outputs = [gr.Timer(POLL_SECONDS).tick, self.job.change], [status, stop, resume, preview, shown]
        gr.on(ticks, self.watch, [self.job, shown], outputs, show_progress="hidden", **private)

    def findings(self, files: list[str] | None, recording: str | None) -> str:
        takes = uploaded({"files": files, "recording": recording})
        found = {file: problems for take in takes for file, problems in check(take).items()}
        lines = "\n".join(check_lines(found, "Give the singer's name, and press Train.")) if found else ""
        return paragraphs(in_page_words(lines, self.folder))

    def train(
        self,
        files: list[str] | None,
        recording: str | None,
        name: str | None,
        licence: str | None,
        consent: str | None,
        minutes: float,
        separate: bool,
    ) -> Any:
        name, licence, consent = (" ".join((each or "").split())[:MAX_TERMS] for each in (name, licence, consent))
        if not (takes := uploaded({"files": files, "recording": recording})):
            raise refusal("Upload or record some singing first.")
        if not name or not consent:
            raise refusal("Give the singer's name, and say what they have consented to.")
        settings = {
            "data": {"singer": name[:MAX_NAME], "separate": separate},
            "card": {"licence": licence or CardConfig.licence, "consent": consent},
            "train": {"max_minutes": minutes or None},
        }
        with errors_shown(self.folder):
            job = self.library.train(takes, settings)
        return self.listing(job), None, None, "", "", ""  # the next voice has its own singer, and their own consent

    def listing(self, chosen: str | None = None) -> Any:
        names = list(self.library.jobs())
        return gr.update(choices=names, value=chosen or next(iter(names), None), visible=bool(names))

    def stop(self, name: str) -> None:
        self._job(name).stop()
        gr.Info("Saving, and then stopping.")

    def resume(self, name: str) -> None:
        with errors_shown(self.folder):
            self.library.resume(self._job(name))

    def watch(self, name: str | None, shown: JobStatus | None) -> Any:
        """Only what has changed is sent, so a preview plays on."""
        job = self.library.jobs().get(name or "")
        if not job or (status := job.status()) == shown:
            return gr.skip()
        left = duration_text(status.seconds_left or 0)
        words = STATES[status.state].format(share=status.share_done, left=left, error=in_page_words(status.error))
        bar = f'<progress max="1" value="{status.share_done:.3f}" aria-label="Progress"></progress>'
        is_running, is_new = status.state in {"preparing", "training"}, not shown or shown.preview != status.preview
        preview = gr.update(value=self._served(status.preview), visible=bool(status.preview)) if is_new else gr.skip()
        buttons = gr.update(visible=is_running), gr.update(visible=status.state in {"stopped", "failed"})
        return paragraphs(words) + bar, *buttons, preview, status

    def _served(self, preview: Path | None) -> str | None:
        """A copy. Gradio serves no file that really lies outside the current folder, as when runs/ is a link."""
        if preview is None:
            return None
        (home := self.folder / secrets.token_hex(20)).mkdir()
        return str(shutil.copy(preview, home))

    def _job(self, name: str) -> Job:
        if name not in (jobs := self.library.jobs()):
            raise refusal("That training is no longer here. Reload the page.")
        return jobs[name]
