"""The Space's entry point. Melisma and the voice lie beside this file."""

import os
import sys
from pathlib import Path

from melisma.cli import main

if __name__ == "__main__":
    # A Space is reached through a proxy, and must listen on every address. Anywhere else it stays on this machine.
    host = os.environ.get("GRADIO_SERVER_NAME", "0.0.0.0" if "SPACE_ID" in os.environ else "127.0.0.1")
    port = os.environ.get("GRADIO_SERVER_PORT", "7860")
    sys.exit(main(["app", str(Path(__file__).parent / "voice"), "--host", host, "--port", port]))
