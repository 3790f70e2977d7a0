"""Keeping to uploads. Gradio downloads whatever is given as a URL, and its size limit does not cover that."""

from typing import Any

import gradio as gr
from fastapi import Depends, HTTPException
from fastapi.requests import HTTPConnection
from gradio_client.utils import is_file_obj, is_http_url_like, traverse

REFUSAL = "This app fetches nothing from a URL. Upload the file itself."


class UploadsOnly(gr.Blocks):
    """Any input may hold a file, whatever its component."""

    async def preprocess_data(self, block_fn: Any, inputs: list[Any], *arguments: Any, **options: Any) -> Any:
        def check(file: dict[str, Any]) -> None:
            if is_http_url_like(file["path"]):
                raise gr.Error(REFUSAL, print_exception=False)

        traverse(inputs, check, is_file_obj)
        return await super().preprocess_data(block_fn, inputs, *arguments, **options)


def _refuse_urls(connection: HTTPConnection) -> None:
    """The route that serves results would also relay any URL."""
    if any(map(is_http_url_like, connection.path_params.values())):
        raise HTTPException(403, REFUSAL)


SERVER_SETTINGS = {"dependencies": [Depends(_refuse_urls)]}
