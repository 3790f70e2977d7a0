"""A broadcast WAV's time reference, by which a DAW puts a file back where it was recorded.

libsndfile reads and writes it, but `soundfile` has no call for that.
"""

import struct
from fractions import Fraction

import soundfile

GET_BROADCAST_INFO, SET_BROADCAST_INFO = 0x10F0, 0x10F1
INFO_BYTES, TIME_OFFSET = 864, 340  # of libsndfile's SF_BROADCAST_INFO
SAMPLES = struct.Struct("=II")  # the low half, then the high


def read_time_reference(sound: soundfile.SoundFile) -> Fraction | None:
    """In seconds."""
    if not _command(sound, GET_BROADCAST_INFO, info := bytearray(INFO_BYTES)):
        return None
    low, high = SAMPLES.unpack_from(info, TIME_OFFSET)
    return Fraction(high << 32 | low, sound.samplerate)


def write_time_reference(sound: soundfile.SoundFile, seconds: Fraction) -> None:
    """Before any samples."""
    high, low = divmod(round(seconds * sound.samplerate) % 2**64, 2**32)
    SAMPLES.pack_into(info := bytearray(INFO_BYTES), TIME_OFFSET, low, high)
    _command(sound, SET_BROADCAST_INFO, info)


def _command(sound: soundfile.SoundFile, command: int, data: bytearray) -> bool:
    return bool(soundfile._snd.sf_command(sound._file, command, soundfile._ffi.from_buffer(data), len(data)))
