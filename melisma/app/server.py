"""Serving the page, and leaving none of the visitors' audio behind."""

import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from melisma.app.converter import Decorator, Limits
from melisma.app.hosts import KnownHostsOnly, host_name
from melisma.app.library import Library
from melisma.app.media import Media
from melisma.errors import MelismaError, first_line
from melisma.inference.voice import Voice
from melisma.io.console import log
from melisma.io.paths import remove

KEEP_SECONDS = 3600.0
SWEEP_SECONDS = 60.0


def serve(
    voice: Voice | None,
    limits: Limits,
    host: str = "127.0.0.1",
    port: int = 7860,
    on_gpu: Decorator | None = None,
    library: Library | None = None,
    can_manage: bool = False,
    names: Sequence[str] = (),
) -> None:
    """Run until Ctrl-C or SIGTERM, with the voices of a `library` or else with one `voice`.

    Unless the songs are kept, they lie in a private folder for an hour at the most. It answers to its `host`, to
    further `names` such as a reverse proxy's, and in a Space to that Space's.
    """
    library = library or Library({"voice": voice} if voice else {})
    # With a custom domain, a Space lists several.
    names = [host_name(name) for name in [*names, *os.environ.get("SPACE_HOST", "").replace(",", " ").split()]]
    with tempfile.TemporaryDirectory(prefix="melisma-") as folder:
        os.environ.update(GRADIO_TEMP_DIR=folder, GRADIO_ANALYTICS_ENABLED="False")  # read when Gradio is imported
        from starlette.middleware import Middleware

        from melisma.app.page import build_page, looks
        from melisma.app.studio import Studio
        from melisma.app.uploads import SERVER_SETTINGS

        studio = Studio(library, limits, Path(folder), media := Media(), can_manage)
        page = build_page(studio, on_gpu)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            page.launch(
                server_name=host,
                server_port=port,
                share=False,
                quiet=True,
                prevent_thread_lock=True,
                max_file_size=round(limits.max_megabytes * 2**20),
                app_kwargs=SERVER_SETTINGS
                | {"middleware": [Middleware(KnownHostsOnly, host, names), Middleware(media.served)]},
                enable_monitoring=False,
                run_history=False,
                ssr_mode=False,
                footer_links=["api"],
                **looks(),
            )
        except OSError as error:
            raise MelismaError(
                f"Cannot listen on {host}:{port} ({first_line(error)[:40]}). Try another --port."
            ) from None
        log.info(f"Open http://{host}:{port} in a browser. Ctrl-C stops it.")
        with contextlib.suppress(KeyboardInterrupt):
            while True:
                time.sleep(SWEEP_SECONDS)
                if not studio.keeps_songs:
                    sweep(Path(folder), KEEP_SECONDS)
        page.close(verbose=False)


def sweep(folder: Path, keep_seconds: float) -> None:
    """Delete what nobody has touched for a while. Gradio gives each file a folder of its own."""
    for entry in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if all(time.time() - path.stat().st_mtime > keep_seconds for path in [entry, *entry.rglob("*")]):
                remove(entry)
