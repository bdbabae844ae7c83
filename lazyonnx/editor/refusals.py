"""How an edit is refused, and how edits in a row put that off until their result is known."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial

from ..errors import EditError, warn
from ..ir.model import Model

POSTPONED = ContextVar[list[bool] | None]("postponed", default=None)
"""For each check that was put off, whether its edit changed a fixed size."""


def refuse(reasons: Sequence[str], force: bool) -> None:
    """Raise EditError for the first of `reasons`, if there are any. With `force`, warn of it."""
    if not reasons:
        return
    if not force:
        raise EditError(f"{first_of(reasons)}; force=True makes the edit all the same")
    warn(first_of(reasons))


def distinct_names(names: Iterable[str], keyword: str) -> list[str]:
    """A caller's names, once each. A lone str would pass for a list of its letters."""
    if isinstance(names, str):
        raise TypeError(f"{keyword} takes a list of names, not str")
    return list(dict.fromkeys(names))


def first_of(reasons: Sequence[str]) -> str:
    return reasons[0] + (f" (and {len(reasons) - 1:,} more)" if len(reasons) > 1 else "")


@contextmanager
def check_only_the_result() -> Iterator[Callable[[Model, Model, bool], None]]:
    """For edits in a row, of which one may clear what another put in the way.

    After the block, call what it yields with the result, the original and `force`.
    """
    postponed: list[bool] = []

    def check(result: Model, original: Model, force: bool) -> None:
        if postponed:
            from ..infer import infer
            from .check import require_runnable

            before = cache(partial(infer, original, declarations=False))
            found = infer(result, confirm=True)
            require_runnable(result, found, before if any(postponed) else None, force)

    token = POSTPONED.set(postponed)
    try:
        yield check
    finally:
        POSTPONED.reset(token)
