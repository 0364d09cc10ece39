"""Lets GDAL read a raster, and the files that it names, by range through the store module."""

import io
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from fsspec.caching import BlockCache
from rasterio.abc import FileContainer

from rayflow.errors import StoreError
from rayflow.store import Location

_BLOCK, _BLOCKS_KEPT = 1 << 19, 16
_Result = TypeVar("_Result")
# By thread. An exception cannot pass through GDAL, so the reader collects it here afterwards.
failures: dict[int, StoreError] = {}


def _noted(request: Callable[[], _Result], otherwise: _Result) -> _Result:
    if threading.get_ident() not in failures:
        try:
            return request()
        except StoreError as error:
            failures[threading.get_ident()] = error
    return otherwise


class _File(io.RawIOBase):
    def __init__(self, location: Location, size: int) -> None:
        self._size, self._at = size, 0
        self._blocks = BlockCache(_BLOCK, location.read, size, _BLOCKS_KEPT)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def read(self, count: int = -1) -> bytes:
        end = self._size if count < 0 else min(self._at + count, self._size)
        data = _noted(lambda: bytes(self._blocks._fetch(self._at, end)), b"")
        self._at += len(data)
        return data


class RemoteFiles(FileContainer):
    """The store that `beside` is on. Its paths are as that store's file system names them."""

    def __init__(self, beside: Location) -> None:
        self._prefix = beside.url[: beside.url.rfind(beside.path)]

    def _at(self, path: str) -> Location:
        return Location(self._prefix + path)

    def open(self, path: str, mode: str = "r", **_: Any) -> _File:
        return _File(self._at(path), self.size(path))

    def size(self, path: str) -> int:
        return _noted(self._at(path).size, 0)

    def isfile(self, path: str) -> bool:
        return _noted(self._at(path).is_file, False)

    def isdir(self, path: str) -> bool:
        return _noted(self._at(path).is_folder, False)

    def ls(self, path: str) -> list[str]:
        return _noted(self._at(path).names, [])

    def mtime(self, path: str) -> int:
        return 0

    def rm(self, path: str) -> None:
        raise PermissionError(path)
