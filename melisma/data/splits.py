"""Choosing what to hold out for validation."""

import hashlib
from collections.abc import Sequence

from melisma.data.clips import Clip, Take

MAX_HELD_OUT_SECONDS = 120.0  # for each singer: more would slow validation and tell no more


def hold_out(takes: Sequence[Take], share: float) -> tuple[list[Clip], list[Clip]]:
    """Split one singer's usable takes into training and validation clips.

    Whole recordings are held out where there are several, since slices of one take are too alike to judge by.
    They are tried in an order fixed by their contents, so adding a recording seldom moves another.
    """
    clips = [clip for take in takes for clip in take.clips]
    wanted = min(share * sum(clip.seconds for clip in clips), MAX_HELD_OUT_SECONDS)
    if not share or len(clips) < 2:
        return clips, []
    if len(takes) == 1:
        count = 1
        while count < len(clips) - 1 and sum(clip.seconds for clip in clips[-count - 1 :]) <= wanted:
            count += 1
        return clips[:-count], clips[-count:]
    seconds = {take.summary.digest: sum(clip.seconds for clip in take.clips) for take in takes}
    held: set[str] = set()
    for digest in sorted(seconds, key=lambda digest: hashlib.sha256(digest.encode()).digest()):
        if seconds[digest] <= wanted:
            held.add(digest)
            wanted -= seconds[digest]
    held = held or {min(seconds, key=seconds.__getitem__)}
    valid = [clip for clip in clips if clip.take.summary.digest in held]
    return [clip for clip in clips if clip.take.summary.digest not in held], valid
