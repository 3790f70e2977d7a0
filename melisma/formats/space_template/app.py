"""The Space's entry point. Melisma and the voice lie beside this file."""

import os
from pathlib import Path

from melisma.io.console import show_log

if __name__ == "__main__":
    on_gpu = None
    if os.environ.get("SPACES_ZERO_GPU"):
        import spaces  # ZeroGPU installs it, and needs it imported before anything asks torch about CUDA

        on_gpu = spaces.GPU

    from melisma import Voice
    from melisma.app import Limits, serve

    show_log()
    # A Space is reached through a proxy, and must listen on every address. Anywhere else it stays on this machine.
    host = os.environ.get("GRADIO_SERVER_NAME", "0.0.0.0" if "SPACE_ID" in os.environ else "127.0.0.1")
    port = int(os.environ.get("GRADIO_SERVER_PORT", "7860"))
    serve(Voice.load(Path(__file__).parent / "voice"), Limits(), host, port, on_gpu)
