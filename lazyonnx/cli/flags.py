"""Turns the keywords in the library's messages into the flags of the running command.

The library writes `force=True`, `errors="skip"`, or `data_dir=` where any value will do. It names
an edit as `edit.hide_weight_inputs`.
"""

from __future__ import annotations

import argparse
import re

# A quoted name comes from a model or from the user, and is passed over.
_QUOTED = r"""(?<![\w=])'[^']*'|(?<![\w=])"[^"]*"|"""
_KEYWORD = re.compile(
    _QUOTED + r"""(?<![^\s(])([a-z_]+)=(?:True|(["'])([\w.-]+)\2|(\d+))?(?![^\s,;)])"""
)
_EDIT = re.compile(_QUOTED + r"(?<![^\s(])edit\.([a-z_]+)")


def with_flags(message: str, arguments: argparse.Namespace) -> str:
    """`message`, with each keyword that the command has a flag for spelled as that flag."""

    def spell(found: re.Match[str]) -> str:
        keyword, value = found[1], found[3] or found[4]
        # One keyword may have a flag in the singular, or one for each of two models.
        forms = (
            [keyword, keyword.removesuffix("s"), f"{keyword}_a", f"{keyword}_b"] if keyword else []
        )
        flags = [
            f"--{form.replace('_', '-')}" for form in dict.fromkeys(forms) if form in arguments
        ]
        if not flags:
            return found[0]
        return " or ".join(flags) + (f" {value}" if value else "")

    return _EDIT.sub(_spell_edit, _KEYWORD.sub(spell, message))


def _spell_edit(found: re.Match[str]) -> str:
    if not found[1]:
        return found[0]
    from .passes import PASSES

    return next((f"edit {each.flag}" for each in PASSES if each.name == found[1]), found[0])
