"""What every source of audio must keep within."""

from melisma.errors import AudioError

MAX_HOURS = 12
MAX_CHANNELS = 32
MIN_RATE, MAX_RATE = 4_000, 768_000
CUT_OFF = "it is cut off before its stated end; export or copy it again"


def check_limits(name: str, sample_rate: float, channels: int, seconds: float) -> None:
    if not MIN_RATE <= sample_rate <= MAX_RATE or sample_rate != int(sample_rate):
        raise AudioError(
            name, f"its sample rate, {sample_rate}, is not a whole number from {MIN_RATE} to {MAX_RATE} Hz"
        )
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(name, f"it has {channels} channels, and the limit is {MAX_CHANNELS}; export the vocal alone")
    if seconds > MAX_HOURS * 3600:
        raise AudioError(name, f"it lasts {seconds / 3600:.1f} hours, and the limit is {MAX_HOURS}; split it")
