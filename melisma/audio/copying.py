"""A recording, or a stretch of it, in another file."""

from pathlib import Path

import av

from melisma.audio.reading import open_audio, start_seconds
from melisma.audio.writing import LOSSY_CEILING, is_lossy, write_audio
from melisma.dsp.blocks import BlockReader, Blocks, stereo
from melisma.dsp.dynamics import limited


def copy_audio(source: Path, copy: Path, seconds: tuple[float, float] | None = None) -> None:
    """In the format that the new name has, with its comment, and with no more than two channels."""
    audio = open_audio(source)
    rate, channels = audio.sample_rate, min(next(audio.blocks()).shape[1], 2)
    blocks: Blocks = (stereo(block) if channels > 1 else block[:, 0] for block in audio.blocks())
    if seconds:
        blocks = BlockReader(blocks).until(round(seconds[1] * rate), round(seconds[0] * rate))
    if is_lossy(copy):
        blocks = limited(blocks, rate, LOSSY_CEILING, channels)
    start = start_seconds(audio) if copy.suffix == ".wav" and not seconds else None
    write_audio(copy, blocks, rate, _comment(source), start)


def _comment(file: Path) -> str:
    with file.open("rb") as opened, av.open(opened, metadata_errors="replace") as container:
        tags = container.metadata | container.streams.audio[0].metadata
    return next((text for name, text in tags.items() if name.lower() == "comment"), "")
