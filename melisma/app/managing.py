"""The tab that describes, downloads and imports voices."""

import secrets
from pathlib import Path
from typing import Any

import gradio as gr

from melisma.app.library import Library
from melisma.app.messages import errors_shown, paragraphs
from melisma.formats.archive import pack_voice
from melisma.formats.info import info_text, voice_info
from melisma.io.text import plain_file_name


class VoicesTab:
    def __init__(self, library: Library, folder: Path, can_manage: bool) -> None:
        self.library, self.folder, private = library, folder, {"api_visibility": "private"}
        names = list(library.folders())
        self.voice = gr.Dropdown(names, value=names[0], label="About", visible=len(names) > 1 or bool(library.root))
        self.card = gr.HTML(elem_id="card")
        self.voice.change(self.describe, self.voice, self.card, **private)
        if can_manage:
            button, packed = (
                gr.Button("Pack it as one file"),
                gr.File(label="Download", visible=False, elem_id="packed"),
            )
            archive = gr.File(label="Import a voice: its .zip file", height=150, elem_id="import")
            button.click(self.pack, self.voice, packed, **private)
            self.voice.change(lambda: gr.update(visible=False), None, packed, **private)
            archive.upload(self.unpack, archive, [self.voice, archive], **private)

    def describe(self, name: str) -> str:
        with errors_shown(self.folder):
            return paragraphs(info_text(voice_info(self.library.weights(name))).replace("--reference", "reference"))

    def pack(self, name: str) -> Any:
        with errors_shown(self.folder):
            voice = self.library.weights(name)
            singers = ", ".join(singer["name"] for singer in voice_info(voice)["singers"])
            archive = self.folder / secrets.token_hex(20) / f"{plain_file_name(singers or 'base')}.zip"
            pack_voice(voice, archive)
        return gr.update(value=str(archive), visible=True)

    def unpack(self, archive: str) -> tuple[Any, None]:
        with errors_shown(self.folder):
            name = self.library.add(Path(archive))
        gr.Info("Imported. Read its licence and consent before you use it.")
        return gr.update(choices=list(self.library.folders()), value=name), None
