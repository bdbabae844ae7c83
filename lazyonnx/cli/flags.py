"""Turns the keywords in the library's messages into the flags of the running command.

The library writes `force=True`, `header=False`, `errors="skip"`, or `data_dir=` where any value
will do. It names an edit as `edit.hide_weight_inputs`.
"""

from __future__ import annotations

import argparse
import re
import shlex

# A quoted name comes from a model or from the user, and is passed over.
_QUOTED = r"""(?<![\w=])'[^']*'|(?<![\w=])"[^"]*"|"""
_VALUE = r"""(?:True|(?P<off>False)|(?P<quote>["'])(?P<text>[^"'\\]+)(?P=quote)|(?P<number>\d+))?"""
_KEYWORD = re.compile(_QUOTED + r"(?<![^\s(])(?P<keyword>[a-z_]+)=" + _VALUE + r"(?![^\s,;)])")
_EDIT = re.compile(_QUOTED + r"(?<![^\s(])edit\.([a-z_]+)")


def with_flags(message: str, arguments: argparse.Namespace) -> str:
    """`message`, with each keyword that the command has a flag for spelled as that flag."""

    def spell(found: re.Match[str]) -> str:
        keyword, value = found["keyword"], found["text"] or found["number"]
        if not keyword:
            return found[0]
        # One keyword may have a flag in the singular, or one for each of two models.
        forms = [keyword, keyword.removesuffix("s"), f"{keyword}_a", f"{keyword}_b"]
        if found["off"]:
            forms = [f"no_{keyword}"]
        flags = [
            f"--{form.replace('_', '-')}" for form in dict.fromkeys(forms) if form in arguments
        ]
        if not flags:
            return found[0]
        return " or ".join(flags) + (f" {shlex.quote(value)}" if value else "")

    return _EDIT.sub(_spell_edit, _KEYWORD.sub(spell, message))


def _spell_edit(found: re.Match[str]) -> str:
    if not found[1]:
        return found[0]
    from .passes import PASSES

    return next((f"edit {each.flag}" for each in PASSES if each.name == found[1]), found[0])
