"""The reasons to refuse a load, and what a user can do about them."""

from __future__ import annotations

from typing import NamedTuple

from ..ir.display.text import names_text

BATCH_NORM = "a batch norm is folded into its Conv"

BY_VALUES = "pass base= to match by values"
IF_RENAMED = "if the export only renamed or joined these, pass base= to match by values"
IF_AS_THEY_ARE = "if the export stored these as they are, pass base= to show that"
IF_UNCHANGED = "if training left these unchanged, pass base= to show that"


class Doubt(NamedTuple):
    """Why the model may be wrong about a key."""

    key: str
    reason: str
    advice: str = ""
    """How a base could clear the doubt. If this is empty, only a new export can."""


def describe_doubts(doubts: list[Doubt], has_base: bool) -> str:
    by_key = {doubt.key: doubt for doubt in reversed(doubts)}  # each key's first
    # One reason is shown, and a batch norm is the cause of the others.
    shown = min(doubts, key=lambda doubt: doubt.reason != BATCH_NORM)
    keys = names_text(dict.fromkeys(doubt.key for doubt in [shown, *doubts]))
    reason = f"for the first, {shown.reason}" if len(by_key) > 1 else shown.reason
    advice = "export the model again from the new weights"
    if not has_base and all(doubt.advice for doubt in by_key.values()):
        advice = f"{shown.advice}, or else {advice}"
    return f"the model may be left half loaded, without the new {keys} ({reason}); {advice}"
