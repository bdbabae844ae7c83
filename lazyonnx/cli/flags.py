"""Turns the keywords in the library's messages into the flags of the running command.

The library writes `force=True`, `errors="skip"`, or `data_dir=` where any value will do.
"""

from __future__ import annotations

import argparse
import re

# The first two branches pass over quoted names, which come from a model or from the user.
_KEYWORD = re.compile(
    r"""(?<![\w=])'[^']*'|(?<![\w=])"[^"]*"|"""
    r"""(?<![^\s(])([a-z_]+)=(?:True|(["'])([\w.-]+)\2|(\d+))?(?![^\s,;)])"""
)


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

    return _KEYWORD.sub(spell, message)
