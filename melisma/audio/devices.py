"""Microphones and speakers, through sounddevice and PortAudio."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from melisma.errors import MelismaError, first_line, require_extra

Kind = Literal["input", "output"]
SEE_LIST = "See: melisma live --list-devices"
WASAPI = "Windows WASAPI"
WINDOWS_APIS = (WASAPI, "Windows DirectSound", "MME")  # that share a device, by rising latency


@dataclass(frozen=True)
class Device:
    kind: Kind
    index: int
    name: str
    sample_rate: int
    channels: int
    api: str = ""  # PortAudio's host API


def portaudio() -> Any:
    require_extra("sounddevice", "live", "Singing through audio devices")
    try:
        import sounddevice
    except OSError as error:
        raise MelismaError(f"{first_line(error)}. On Debian or Ubuntu, install libportaudio2.") from None
    return sounddevice


def device_list() -> str:
    return str(portaudio().query_devices()) or "There are no audio devices."


def find_device(name: str | None, kind: Kind, sample_rate: int | None = None) -> Device:
    """By its number or a part of its name, or else the system's default. It runs at its own rate unless given one."""
    library = portaudio()
    try:
        found = _query(library, name, kind)
    except (ValueError, OverflowError, library.PortAudioError) as error:
        cause = f"Cannot use {name} as the {kind} ({first_line(error)})" if name else f"There is no audio {kind} device"
        raise MelismaError(f"{cause}.\n{SEE_LIST}") from None
    rate = sample_rate or round(found["default_samplerate"])
    api = library.query_hostapis(found["hostapi"])["name"]
    return Device(kind, found["index"], found["name"], rate, found[f"max_{kind}_channels"], api)


def _query(library: Any, name: str | None, kind: Kind) -> Any:
    """Windows lists each device once for each of its host APIs, and PortAudio refuses a name that fits several."""
    if not name:  # PortAudio's own default there is MME's, which adds 90 ms each way
        defaults = (api[f"default_{kind}_device"] for api in library.query_hostapis() if api["name"] == WASAPI)
        return library.query_devices(next((index for index in defaults if index >= 0), None), kind)
    if name.isdecimal():
        return library.query_devices(int(name), kind)
    try:
        return library.query_devices(name, kind)
    except ValueError:
        apis = [each["name"] for each in library.query_hostapis()]
        for api in (api for api in WINDOWS_APIS if api in apis):
            try:
                return library.query_devices(f"{name} {api}", kind)
            except ValueError as error:
                if str(error).startswith("Multiple"):  # they are different devices
                    raise
        raise


@contextmanager
def opened(
    device: Device, channels: int, seconds: float, callback: Callable[[np.ndarray, bool], None]
) -> Iterator[Any]:
    """A running stream, which calls back for each block of `seconds` with [samples, channels] to read or to fill,
    and with whether the device itself lost audio."""
    library = portaudio()
    try:
        stream = (library.InputStream if device.kind == "input" else library.OutputStream)(
            samplerate=device.sample_rate,
            blocksize=round(seconds * device.sample_rate),
            device=device.index,
            channels=channels,
            dtype="float32",
            latency="low",
            # Or WASAPI refuses any rate and number of channels but its mixer's.
            extra_settings=library.WasapiSettings(auto_convert=True) if device.api == WASAPI else None,
            callback=lambda block, samples, times, flags: callback(block, bool(flags)),
        )
        stream.start()
    except library.PortAudioError as error:
        cause = f"Cannot open {device.name} at {device.sample_rate} Hz ({first_line(error)})"
        raise MelismaError(f"{cause}.\nClose other programs that use it, or choose another. {SEE_LIST}") from None
    try:
        yield stream
    finally:
        stream.close(ignore_errors=True)
