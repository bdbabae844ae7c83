"""The source of a model that is on a server, in an archive or in a file object."""

from __future__ import annotations

import os
from typing import Any
from weakref import WeakValueDictionary

from ...errors import FetchError, FormatError
from ...storage.addresses import OpenAddress
from ...storage.maps import PartialMap, Region
from ...wire.scalars import Buffer, Input
from .source import Locate, Source


class _Fetching(Input):
    """Passes the parser's hooks to the map, if that is one that fetches."""

    def __init__(self, buffer: Buffer) -> None:
        Input.__init__(self, buffer)
        self.partial = isinstance(buffer, PartialMap)

    def need(self, start: int, end: int) -> None:
        if isinstance(self.buffer, PartialMap):
            self.buffer.need(start, end)

    def has(self, start: int, end: int) -> bool:
        return not isinstance(self.buffer, PartialMap) or self.buffer.has(start, end)

    def skip(self, start: int, end: int, limit: int) -> None:
        if isinstance(self.buffer, PartialMap):
            self.buffer.skip(start, end, limit)


class PlacedSource(_Fetching, Source):
    """It has no `path`, since no file is this model alone. `whole` may be part of its buffer."""

    def __init__(self, place: OpenAddress, locate: Locate) -> None:
        Source.__init__(self, place.region.buffer, place.region._replace(path=None), None, locate)
        self.partial = isinstance(self.buffer, PartialMap)
        self.whole, self.name, self.data = place.region, place.name, place.data
        self.container = place.container
        self._session = place.session
        self._recipe = place.address, place.data_address, place.version, place.suffix
        if place.descriptor is not None:
            try:
                if place.region.path is not None:  # stored in a local archive
                    self._map_structure(place.descriptor)
            finally:
                os.close(place.descriptor)

    @property
    def fetched(self) -> int | None:
        return self._session.fetched if self._session.web_files else None

    def need(self, start: int, end: int) -> None:
        (_Fetching if self.partial else Source).need(self, start, end)

    def verify_checksums(self, read: Region | None = None) -> None:
        if self._session.archive is not None:
            self._session.archive.verify_checksums(read)

    def close(self) -> None:
        if self._lender is None and "whole" in vars(self):
            self._session.close()
        super().close()

    def _bare(self) -> Input:
        return _Fetching(self.buffer)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._recipe[0] is None:
            reason = "another process cannot open it or its data files; save it to a file first"
            raise TypeError(f"cannot pickle a view of {self.name}: {reason}")
        return _reopen, (*self._recipe, self._locate)


_REOPENED: WeakValueDictionary[tuple[object, ...], Source] = WeakValueDictionary()


def _reopen(
    address: str, data_address: str | None, version: object, suffix: str, locate: Locate
) -> Source:
    key = address, data_address, version
    if (source := _REOPENED.get(key)) is None:
        try:
            place = OpenAddress(address, data_address, {}, None, suffix)
        except FetchError as error:
            raise FetchError(f"{error}; a pickle holds no headers, password or query") from None
        source = PlacedSource(place, locate)
        if place.version != version:
            source.close()
            raise FormatError("the file has changed since this view of it was pickled", place.name)
        _REOPENED[key] = source
    return source.lend()
