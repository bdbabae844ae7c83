"""The choices of where a model's weights go."""

from __future__ import annotations

import os
import re
from typing import Literal, NamedTuple, get_args

from ..storage.maps import StrPath

Weights = Literal["auto", "inline", "external"]


def shard_names(data_name: str) -> str:
    """A pattern for the files that are written under a `data_name`."""
    return re.escape(data_name) + r"(_\d+)?"


class SaveOptions(NamedTuple):
    """The arguments of `save` that `ModelWriter` and the commands share."""

    weights: Weights = "auto"
    shard_size: int | None = None
    align: bool | int | None = None
    data_name: str | None = None

    def resolve(self, path: StrPath) -> SaveOptions:
        """Check the options for a model at `path`, and return them with what they imply."""
        weights, shard_size, align, name = self
        if weights not in get_args(Weights):
            raise ValueError(f'weights is "auto", "inline" or "external", not {weights!r}')
        if shard_size is not None and (weights == "inline" or shard_size < 1):
            raise ValueError(
                "a shard size is a positive number of bytes, for weights that are external"
            )
        if align and align is not True and (align & (align - 1) or not 0 < align <= 4096):
            raise ValueError(f"align is True, False or a power of two up to 4096, not {align}")
        if name is not None:
            if weights == "inline":
                raise ValueError('data_name= is for external weights, not weights="inline"')
            if not name.strip(".") or any(mark in name for mark in "/\\:\0"):
                raise ValueError(f"data_name= takes a file name with no folder, not {name!r}")
            own = os.path.basename(path).casefold()
            if name.casefold() == own:
                raise ValueError(f"data_name= cannot be {name!r}, the name of the model itself")
            if shard_size and re.fullmatch(shard_names(name.casefold()), own):
                raise ValueError(f"data_name= cannot be {name!r}: a shard would replace the model")
        return self._replace(weights="external") if shard_size or name else self

    @property
    def alignment(self) -> int:
        return 64 if self.align is None or self.align is True else self.align or 1

    @property
    def afresh(self) -> bool:
        """Whether every weight is laid out anew, and no data file is kept."""
        return bool(self.align or self.shard_size or self.data_name)
