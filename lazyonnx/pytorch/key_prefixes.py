"""Pairs two sets of names that differ by a prefix, as `module.fc.weight` and `fc.weight` do.

Each key that ends in a name votes for the prefix that makes it that name:

    module.fc.weight, fc.weight         "module." as ""
    module.head.weight, head.weight     "module." as ""
    module.aux.fc.weight, fc.weight     "module.aux." as ""

The prefix with the most votes wins, and a draw is an error.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ..errors import EditError
from ..ir.display.text import quoted

# An ending that more pairs of names have, such as `q_proj.weight`, says nothing about the prefix.
_MOST_PAIRS = 64
_NUMBERED = re.compile(r"(^|\.)\d+\.")


class Prefix(NamedTuple):
    """What the keys of a checkpoint begin with, and what the model's names have in its place."""

    keys: str = ""
    names: str = ""

    def name_for(self, key: str) -> str:
        return self.names + key[len(self.keys) :] if key.startswith(self.keys) else key


def pair_names(keys: Collection[str], names: Collection[str]) -> tuple[dict[str, str], Prefix]:
    """The key for each name that has one. Those outside the prefix pair if they are the same."""
    prefix, known = _choose_prefix(keys, names), set(names)
    pairs = {key: key for key in keys if key in known and not _moves(key, prefix, known)}
    pairs |= {prefix.name_for(key): key for key in keys if _moves(key, prefix, known)}
    return pairs, prefix


def _moves(key: str, prefix: Prefix, names: Collection[str]) -> bool:
    return key.startswith(prefix.keys) and prefix.name_for(key) in names


def _choose_prefix(keys: Collection[str], names: Collection[str]) -> Prefix:
    key_ends, name_ends = _group_by_ending(keys), _group_by_ending(names)
    votes: Counter[Prefix] = Counter()
    for ending, theirs in key_ends.items():
        ours = name_ends.get(ending, [])
        if "" in ours:
            votes.update(Prefix(each, "") for each in theirs)
        if "" in theirs:
            votes.update(Prefix("", each) for each in ours if each)
    if not votes:
        votes = _vote_for_replacements(key_ends, name_ends, len(names) // 2 + 1)
    (best, most), *others = votes.most_common(2) or [(Prefix(), 0)]
    if votes[Prefix()] == most:
        return Prefix()
    if others and others[0][1] == most:
        other = others[0][0]
        raise EditError(
            "the checkpoint's names fit the model's in two ways, with "
            f"{quoted(best.keys)} as {quoted(best.names)} and with {quoted(other.keys)} as "
            f"{quoted(other.names)}; pass base= to match by values"
        )
    return best


def _vote_for_replacements(
    key_ends: dict[str, list[str]], name_ends: dict[str, list[str]], least: int
) -> Counter[Prefix]:
    """Votes for putting one prefix in place of another.

    That must make `least` pairs, pair all that one side has under its prefix, and change no
    layer's number. Else an encoder's weights could fill a decoder, or one layer's another.
    """
    votes: Counter[Prefix] = Counter()
    for ending, theirs in key_ends.items():
        ours = name_ends.get(ending, [])
        if "." in ending and len(ours) * len(theirs) <= _MOST_PAIRS:
            votes.update(Prefix(a, b) for a in theirs for b in ours if not _NUMBERED.search(a + b))
    key_counts, name_counts = (
        Counter(prefix for prefixes in ends.values() for prefix in prefixes)
        for ends in (key_ends, name_ends)
    )
    whole: Counter[Prefix] = Counter()
    for prefix, count in votes.items():
        # `a.x.` as `b.x.` says no more than `a.` as `b.` does.
        implied = prefix.keys.split(".")[-2] == prefix.names.split(".")[-2]
        complete = count in (key_counts[prefix.keys], name_counts[prefix.names])
        if complete and count >= least and not implied:
            whole[prefix] = count
    return whole


def _group_by_ending(names: Collection[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        for at in _find_steps(name):
            found.setdefault(name[at:], []).append(name[:at])
    return found


def _find_steps(name: str) -> Iterator[int]:
    yield 0
    yield from (dot.end() for dot in re.finditer(r"\.", name[:200]))
