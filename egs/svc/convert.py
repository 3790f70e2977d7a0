"""The last stage of run.sh: `convert.py RUN SONG SINGER` sings SONG as SINGER, into RUN/converted/<singer>/.

An empty SONG is a synthesised phrase, and an empty SINGER is each of the voice's singers.
"""

import sys
from pathlib import Path

from melisma.cli import main
from melisma.data.synthetic import write_example
from melisma.io.text import read_json

if __name__ == "__main__":
    run, song, singer = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
    if not (config := run / "voice" / "config.json").is_file():
        sys.exit(f"Error: There is no voice in {run} yet. Run stage 2 first.")
    source = Path(song) if song else write_example(run / "example.wav")
    for name in [singer] if singer else [each["name"] for each in read_json(config)["singers"]]:
        folder = run / "converted" / name.replace("/", "_").lstrip(".")
        output = folder if source.is_dir() else folder / f"{source.stem}.wav"
        if status := main(["convert", f"--singer={name}", "-o", str(output), str(run), str(source)]):
            sys.exit(status)
