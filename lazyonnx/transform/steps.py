"""Lets edits in a row warn of the model that they end with, and not of the steps to it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..ir.model import Model


class ObstacleWarning(UserWarning):
    """A node cannot run, or can only for some of the sizes that the inputs allow."""


@contextmanager
def obstacles_of_the_result() -> Iterator[Callable[[Model], None]]:
    """For edits in a row, of which one may clear what another put in the way.

    Their obstacles are held back. Give the last model to the function that this yields.
    """
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ObstacleWarning)

        def judge(model: Model) -> None:
            others = [each for each in caught if each.category is not ObstacleWarning]
            if len(others) < len(caught):
                from ..infer import infer
                from .obstacles import warn_of_obstacles

                caught[:] = others
                warn_of_obstacles(infer(model, declarations=False))

        yield judge
    for each in caught:
        warnings.warn(each.message, stacklevel=3)
