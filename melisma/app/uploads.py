"""Keeping to uploads. Gradio downloads whatever is given as a URL, and its size limit does not cover that."""

from pathlib import Path
from typing import Any

import gradio as gr
from fastapi import Depends, HTTPException
from fastapi.requests import HTTPConnection
from gradio.exceptions import InvalidPathError
from gradio.utils import get_upload_folder
from gradio_client.utils import is_file_obj, is_http_url_like, traverse

from melisma.io.paths import real_path

REFUSAL = "This app fetches nothing from a URL. Upload the file itself."
OUTDATED = "This page is out of date, as it is after the studio was restarted. Reload it."
EXPIRED = "That upload has expired. Remove it, and upload it again."


class UploadsOnly(gr.Blocks):
    """Any input may hold a file, whatever its component."""

    async def preprocess_data(self, block_fn: Any, inputs: list[Any], *arguments: Any, **options: Any) -> Any:
        def check(file: dict[str, Any]) -> None:
            if is_http_url_like(file["path"]):
                raise gr.Error(REFUSAL, print_exception=False)
            path = real_path(Path(file["path"]))
            if path.is_relative_to(real_path(Path(get_upload_folder()))) and not path.exists():
                raise gr.Error(EXPIRED, print_exception=False)

        traverse(inputs, check, is_file_obj)
        try:
            return await super().preprocess_data(block_fn, inputs, *arguments, **options)
        except (gr.Error, InvalidPathError, OSError) as error:
            if block_fn.api_visibility != "private":  # a program gets Gradio's own account of its arguments
                raise
            words = error.message if isinstance(error, gr.Error) and "choices" not in error.message else OUTDATED
            raise gr.Error(words, print_exception=False) from None


def _refuse_urls(connection: HTTPConnection) -> None:
    """The route that serves results would also relay any URL."""
    if any(map(is_http_url_like, connection.path_params.values())):
        raise HTTPException(403, REFUSAL)


SERVER_SETTINGS: dict[str, Any] = {"dependencies": [Depends(_refuse_urls)]}
