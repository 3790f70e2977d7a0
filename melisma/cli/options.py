"""The parser, and the options that several commands share."""

import sys
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from melisma.io.allocator import keep_freed_memory
from melisma.io.console import show

if TYPE_CHECKING:
    from melisma.inference.voice import Voice

VOICE = "a voice's folder, a run's folder or a hub id"
OWN = "the voice's own"
DISPLACED = {"reference": "singer", "backing": "separate"}  # an option, and the setting of a preset that it rules out


class _Given(Action):
    """Stores a value, and its name in `given`, which tells it from a default that is equal to it."""

    def __call__(self, parser: Any, namespace: Namespace, values: Any, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, self.const if self.nargs == 0 else values)
        namespace.given = {*namespace.given, self.dest}


class Repeated(Action):
    """As `_Given`, for an option that may come several times."""

    def __call__(self, parser: Any, namespace: Namespace, values: Any, option_string: str | None = None) -> None:
        setattr(namespace, self.dest, [*(getattr(namespace, self.dest) or ()), values])
        namespace.given = {*namespace.given, self.dest}


class Parser(ArgumentParser):
    def _print_message(self, message: str, file: Any = None) -> None:
        show(message.removesuffix("\n"), file or sys.stderr)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"Error: {message}.\nSee: {self.prog} --help\n")

    def option(self, *flags: str, help: str, shown: str | None = None, **settings: Any) -> None:  # noqa: A002
        """An option whose help ends with its default, or with `shown` where that takes words."""
        note = "required" if settings.get("required") else f"default: {shown or settings['default']}"
        settings.setdefault("action", _Given)
        self.add_argument(*flags, help=f"{help} ({note})", **settings)

    def switch(self, name: str, help: str) -> None:  # noqa: A002
        """A flag that a preset may have turned on, with its opposite."""
        self.flag(name, help)
        turned = {"dest": name[2:].replace("-", "_"), "nargs": 0, "const": False, "default": False}
        self.option(f"--no-{name[2:]}", help=f"turn a preset's {name} off", shown="as the preset has it", **turned)

    def flag(self, name: str, help: str) -> None:  # noqa: A002
        self.option(name, help=help, shown="off", nargs=0, const=True, default=False)


def or_off(kind: Callable[[str], Any]) -> Callable[[str], Any]:
    """The type of an option that may also be turned off, as when a preset has set it."""

    def parse(text: str) -> Any:
        return text if text.lower() == "off" else kind(text)

    parse.__name__ = kind.__name__  # by which argparse words a complaint
    return parse


def add_overwrite(parser: Parser) -> None:
    parser.flag("--overwrite", help="replace outputs that Melisma did not make, or that were changed since")


def add_device(parser: Parser, default: str | None = "auto", shown: str = "auto") -> None:
    choices = ["auto", "cpu", "cuda", "mps"]
    parser.option("--device", choices=choices, default=default, help="where to compute", shown=shown)


def add_vocoder(parser: Parser, name: str = OWN, rounds: str = OWN) -> None:
    parser.option("--vocoder", metavar="V", help="weightless, or a neural vocoder's folder or hub id", shown=name)
    parser.option(
        "--rounds", type=int, metavar="N", help="the weightless vocoder's rounds of phase refinement", shown=rounds
    )
    add_device(parser)


def add_singing(parser: Parser, singer: str, shift: str = "auto", quick: str = OWN) -> None:
    parser.option("--singer", metavar="NAME", help="a singer, or a blend such as a:0.7,b:0.3", shown=singer)
    parser.option(
        "--shift",
        default=shift,
        metavar="N|auto",
        help="semitones, or whole octaves into the range; shared gives a folder one",
    )
    add_sampling(parser, quick)
    kinds = ["auto", "singer", "source", "pulses"]
    parser.option("--excitation", choices=kinds, default="auto", help="source trades likeness for the song's texture")
    parser.option("--seed", type=int, default=0, metavar="N", help="another seed gives another take")


def add_shaping(parser: Parser) -> None:
    clips = "with base: about 20 s of the voice; may be repeated"
    parser.option("--reference", action=Repeated, type=Path, metavar="CLIP", help=clips, shown="none")
    keys = "pull the notes to a key, such as A-minor:0.8, F#-major, chromatic or auto"
    parser.option("--tune", metavar="KEY[:STRENGTH]", help=keys, shown="off")
    parser.option("--formant", type=or_off(float), default=0, metavar="N", help="move the formants by semitones")
    parser.option("--gate", metavar="DB|auto", help="mute where the source is below this dBFS", shown="off")


def add_sampling(parser: Parser, quick: str = OWN) -> None:
    """`quick` is the default of the steps, which cost time."""
    parser.option(
        "--steps", type=or_off(int), metavar="N", help="diffusion steps; 0 gives the prior alone", shown=quick
    )
    parser.option(
        "--sampler",
        choices=["ddim", "ddpm", "pndm", "dpm", "off"],
        help="dpm is DPM-Solver++, and off the voice's own",
        shown=OWN,
    )
    parser.option("--temperature", type=or_off(float), metavar="X", help="scales the starting noise", shown=OWN)
    parser.option(
        "--guidance", type=or_off(float), metavar="X", help="more likeness, at some cost in clarity", shown=OWN
    )
    parser.option(
        "--diction", type=or_off(float), metavar="X", help="0 to 1: clearer words, from the source's", shown=OWN
    )
    parser.option(
        "--centring", type=or_off(float), metavar="X", help="0 to 1: takes out the source's own timbre", shown=OWN
    )
    parser.option("--sharpen", type=or_off(float), metavar="X", help="0 to 2: deepens the spectrum's peaks", shown=OWN)
    parser.option("--contrast", type=or_off(float), metavar="X", help="0 to 2: sets successive sounds apart", shown=OWN)


def load_voice(name: str, args: Namespace) -> "Voice":
    from melisma.inference.voice import Voice

    voice = Voice.load(name, args.device, args.vocoder, args.rounds, getattr(args, "exact", False))
    if voice.device.type == "cpu":
        keep_freed_memory()
    return voice


def conversion_settings(args: Namespace, saved: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The fields of `Settings` that this command has. The `saved` ones of a preset override the options' defaults."""
    from melisma.config.conversion import KEYS

    overridden = args.given | {DISPLACED[name] for name in args.given & DISPLACED.keys()}
    kept = {key: value for key, value in (saved or {}).items() if key not in overridden}
    settings = {key: value for key, value in vars(args).items() if key in KEYS} | kept
    return settings | ({"singer": None} if settings.get("singer") == "" else {})


def add_timing(parser: Parser) -> None:
    """Of a stream."""
    parser.option("--block-ms", type=float, metavar="MS", help="longer blocks take less of the processor", shown="23")
    parser.option("--lookahead-ms", type=float, metavar="MS", help="more sounds closer to a file", shown="23")
