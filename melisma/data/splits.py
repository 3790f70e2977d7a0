"""Choosing what to hold out for validation."""

import hashlib
from collections.abc import Mapping, Sequence

from melisma.data.clips import Clip, Take

MAX_HELD_OUT_SECONDS = 120.0  # for each singer: more would slow validation and tell no more


def choose_held_out(sizes: Mapping[str, float], wanted: float, may_exceed: bool = False) -> set[str]:
    """Groups whose sizes add up to at most `wanted`, or if they `may_exceed` it, to just enough. Never all of them.

    They are tried in the order of their names' hashes, so adding a group seldom moves another.
    """
    held: set[str] = set()
    for name in sorted(sizes, key=lambda name: hashlib.sha256(name.encode()).digest()):
        if len(held) < len(sizes) - 1 and (wanted > 0 if may_exceed else sizes[name] <= wanted):
            held.add(name)
            wanted -= sizes[name]
    return held


def hold_out(takes: Sequence[Take], share: float) -> tuple[list[Clip], list[Clip]]:
    """Split one singer's usable takes into training and validation clips.

    Whole recordings are held out where there are several, since slices of one take are too alike to judge by.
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
    held = choose_held_out(seconds, wanted) or {min(seconds, key=seconds.__getitem__)}
    valid = [clip for clip in clips if clip.take.summary.digest in held]
    return [clip for clip in clips if clip.take.summary.digest not in held], valid
