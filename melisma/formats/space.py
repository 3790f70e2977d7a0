"""Writing a folder that is ready to upload as a Hugging Face Space."""

import shutil
from importlib import metadata
from pathlib import Path

import yaml

from melisma.formats.voice import BASE_FOLDER, load_bundle
from melisma.io.ownership import check_new_folder, new_folder
from melisma.io.text import read_text, write_text

KIND = "space"
TEMPLATE = Path(__file__).parent / "space_template"
PACKAGE = Path(__file__).parent.parent


def export_space(voice: str | Path, folder: Path, title: str = "Melisma", overwrite: bool = False) -> None:
    """The requirements are pinned to the versions installed here, which the voice is known to work with.

    torch is not: ZeroGPU offers only a few versions of it, and refuses a Space that asks for another.
    """
    bundle = load_bundle(voice)
    check_new_folder(folder, KIND, overwrite, [bundle.folder])
    bundle.config.check_has_singers()
    bundle.encoder_folders()
    named = [(each.model, each.revision) for each in bundle.config.features.content]
    vocoder = bundle.vocoder()
    named.append((vocoder.name, vocoder.revision))
    requirements = read_text(TEMPLATE / "requirements.txt").split()
    if bundle.config.features.pitch.tracker != "swift":
        requirements.append("praat-parselmouth")
    _, front, body = read_text(TEMPLATE / "README.md").split("---\n", 2)
    settings = yaml.safe_load(front) | {
        "title": " ".join(title.split()),
        "sdk_version": _version("gradio"),
        "models": [name for name, revision in named if revision],
    }
    with new_folder(folder, KIND, overwrite) as scratch:
        bundle.copy_to(scratch / "voice")
        shutil.copytree(
            PACKAGE, scratch / "melisma", ignore=shutil.ignore_patterns("__pycache__", ".*", BASE_FOLDER.name)
        )
        shutil.copyfile(TEMPLATE / "app.py", scratch / "app.py")
        pins = (
            f"{name}=={version}" if name != "torch" and (version := _version(name)) else name for name in requirements
        )
        write_text(scratch / "requirements.txt", "".join(f"{pin}\n" for pin in pins))
        front = yaml.safe_dump(
            {k: v for k, v in settings.items() if v or v is False}, allow_unicode=True, sort_keys=False
        )
        write_text(scratch / "README.md", f"---\n{front}---\n{body}")


def _version(package: str) -> str | None:
    try:
        return metadata.version(package).partition("+")[0]  # "+cpu" names a build that PyPI does not have
    except metadata.PackageNotFoundError:
        return None
