"""Choosing what to hold out for validation."""

import hashlib
from collections.abc import Mapping, Sequence

from melisma.data.clips import Clip, Take

MAX_HELD_OUT_SECONDS = 120.0  # for each singer: more would slow validation and tell no more
LEAST_PART_SECONDS = 0.5  # of each part of a slice that is cut in two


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

    Whole recordings are held out where they come near the share, since slices of one take are too alike to judge by.
    Otherwise it is made up with the end of the shortest one.
    """
    clips = [clip for take in takes for clip in take.clips]
    if not share:
        return clips, []
    wanted = min(share * _seconds(clips), MAX_HELD_OUT_SECONDS)
    seconds = {take.summary.digest: _seconds(take.clips) for take in takes}
    held = choose_held_out(seconds, wanted)
    train, valid = ([c for c in clips if (c.take.summary.digest in held) == side] for side in (False, True))
    if _seconds(valid) >= wanted / 2:
        return train, valid
    shortest = min((digest for digest in seconds if digest not in held), key=seconds.__getitem__)
    others, own = ([c for c in train if (c.take.summary.digest == shortest) == side] for side in (False, True))
    kept, ending = _split_ending(own, wanted - _seconds(valid))
    if not (valid or ending) and len(train) > 1:  # too little audio to cut a slice for
        kept, ending = own[:-1], own[-1:]
    place = train.index(own[0])
    return [*others[:place], *kept, *others[place:]], [*valid, *ending]


def _split_ending(clips: Sequence[Clip], seconds: float) -> tuple[list[Clip], list[Clip]]:
    """What comes before a take's last `seconds`, and those."""
    kept, ending = list(clips), list[Clip]()
    while len(kept) > 1 and _seconds([kept[-1], *ending]) <= seconds + LEAST_PART_SECONDS:
        ending.insert(0, kept.pop())
    last, lacking = kept[-1], seconds - _seconds(ending)
    if _seconds(ending) >= seconds / 2 or not LEAST_PART_SECONDS <= lacking <= last.seconds - LEAST_PART_SECONDS:
        return kept, ending
    cut = last.frames - round(lacking * last.take.mel.frame_rate)
    head, tail = last.part(0, cut), last.part(cut, last.frames)
    return ([*kept[:-1], head], [tail, *ending]) if head.pitch().any() and tail.pitch().any() else (kept, ending)


def _seconds(clips: Sequence[Clip]) -> float:
    return sum(clip.seconds for clip in clips)
