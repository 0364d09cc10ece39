"""Files on any fsspec store. Every read and write in rayflow goes through here."""

import copy
import errno
import json
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from rayflow.errors import AccessError, DiskFull, InputError, RayflowError, StoreError

PathLike = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"  # Arrow's readers skip names that start with a dot
_UPLOAD_BLOCK = 32 << 20
_REQUESTS_AT_ONCE = 16
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def redacted(text: str) -> str:
    """Removes the passwords and signed queries of any URLs in `text`."""
    return re.sub(r"(://\S+?)\?\S*", r"\1", re.sub(r"://[^/\s]*@", "://", text))


def in_parallel(request: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """For many small requests, whose time is the store's latency."""
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        remaining = iter(items)
        results: list[_Result] = []
        while some := list(islice(remaining, 1024)):  # a million futures at once would take a GB
            results += threads.map(request, some)
        return results


class Location:
    """A local path or URL. Its text form is safe to show; it pickles without open connections."""

    def __init__(self, url: PathLike) -> None:
        self.url = os.fspath(url)
        if "://" not in self.url:
            self.url = os.path.abspath(os.path.expanduser(self.url))

    def __str__(self) -> str:
        return redacted(self.url)

    def __truediv__(self, name: str) -> Self:
        child = copy.copy(self)
        child.url = Location(f"{self.url.rstrip('/')}/{name}").url
        return child

    def _resolved(self) -> tuple[fsspec.AbstractFileSystem, str]:
        if "://" not in self.url:
            return LocalFileSystem(), self.url
        try:
            return fsspec.url_to_fs(self.url, use_listings_cache=False)
        except (ValueError, ImportError) as error:
            raise InputError(f"{self} cannot be opened: {error}") from None

    @contextmanager
    def _reached(self) -> Iterator[tuple[fsspec.AbstractFileSystem, str]]:
        """The file system and the path. What goes wrong with the store gets a clear message."""
        fs, path = self._resolved()
        try:
            yield fs, path
        except (RayflowError, FileNotFoundError, NotADirectoryError, pa.ArrowInvalid):
            raise
        except Exception as error:  # each store's client has exceptions of its own
            cause, kind = redacted(str(error)), type(error).__name__
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise DiskFull(f"{self} cannot be written: the disk is full.") from None
            if isinstance(fs, LocalFileSystem):
                raise
            if isinstance(error, PermissionError) or re.search("Credential|Profile|Token", kind):
                raise AccessError(
                    f"{self}: access was refused ({cause.rstrip('.')}). Check the credentials."
                ) from None
            raise StoreError(f"{self}: the store failed ({cause.rstrip('.') or kind}).") from None

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        return self._resolved()[0]

    @property
    def path(self) -> str:
        """The path as `fs` names it."""
        return self._resolved()[1]

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(str(self).rstrip("/"))

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

    @property
    def parent(self) -> "Location":
        return Location(posixpath.dirname(self.url.rstrip("/")))

    def _kind(self) -> str | None:
        # fsspec's `exists` and `isdir` answer False when the store cannot be asked.
        try:
            with self._reached() as (fs, path):
                if isinstance(fs, LocalFileSystem):
                    return (
                        "directory" if fs.isdir(path) else "file" if os.path.exists(path) else None
                    )
                return str(fs.info(path)["type"])
        except FileNotFoundError:
            return None

    def exists(self) -> bool:
        return self._kind() is not None

    def is_file(self) -> bool:
        return self._kind() == "file"

    def is_folder(self) -> bool:
        return self._kind() == "directory"

    def required(self) -> Self:
        if not self.exists():
            raise InputError(f"{self} does not exist.")
        return self

    def names(self) -> list[str]:
        """The names in this folder, sorted; none if there is no such folder."""
        if not self.is_folder():
            return []
        with self._reached() as (fs, path):
            return sorted(posixpath.basename(p.rstrip("/")) for p in fs.ls(path, detail=False))

    def files(self) -> list[str]:
        """The paths of all the files below this folder, sorted, without hidden ones."""
        with self._reached() as (fs, path):
            names = (found.removeprefix(path.rstrip("/") + "/") for found in fs.find(path))
        return sorted(name for name in names if "/." not in f"/{name}")

    def size(self) -> int:
        with self._reached() as (fs, path):
            return int(fs.size(path))

    def stamp(self) -> str:
        """Changes whenever the file does, without reading it."""
        with self._reached() as (fs, path):
            info = fs.info(path)
        return f"{info['size']}:{info.get('ETag') or info.get('mtime')}"

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        with self._reached() as (fs, path):
            return bytes(fs.cat_file(path, start=start, end=end))

    @contextmanager
    def _writing(self) -> Iterator[IO[bytes]]:
        """Readers see the whole file or none of it."""
        with self._reached() as (fs, path):
            if not isinstance(fs, LocalFileSystem):
                with fs.open(path, "wb", _UPLOAD_BLOCK, autocommit=False) as remote:
                    yield remote
                remote.commit()
                return
            target = Path(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            partial = target.with_name(PARTIAL_PREFIX + uuid.uuid4().hex)
            try:
                with partial.open("wb") as file:
                    yield file
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)

    def write(self, data: bytes | memoryview) -> None:
        with self._reached() as (fs, path):
            if fs.async_impl:  # an object store, where one request is enough
                fs.pipe_file(path, bytes(data))
                return
        with self._writing() as file:
            file.write(data)

    def upload(self, local: Path) -> None:
        with local.open("rb") as source, self._writing() as file:
            shutil.copyfileobj(source, file)

    def move_to(self, target: "Location") -> None:
        with self._reached() as (fs, path):
            if self.is_local:
                Path(target.path).parent.mkdir(parents=True, exist_ok=True)
                os.replace(path, target.path)
            else:
                fs.cp_file(path, target.path)
                fs.rm_file(path)

    def remove(self) -> None:
        if self.exists():
            with self._reached() as (fs, path):
                fs.rm_file(path)

    def read_json(self) -> Any:
        return json.loads(self.read())

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=2).encode())

    @contextmanager
    def parquet(self, whole: bool = False) -> Iterator[pq.ParquetFile]:
        """It is read by range, unless the `whole` of it is wanted."""
        try:
            with (
                self._reached() as (fs, path),
                pa.BufferReader(self.read()) if whole else fs.open(path, cache_type="none") as file,
            ):
                yield pq.ParquetFile(file)
        except pa.ArrowInvalid:
            raise InputError(
                f"{self} is damaged, or is not Parquet. If rayflow wrote it, "
                "delete it and run that job again."
            ) from None

    def read_table(self, columns: list[str] | None = None) -> pa.Table:
        """Of `columns`, those that the file has."""
        with self.parquet(whole=columns is None) as file:
            return file.read(columns, use_threads=False)

    def read_row(self, number: int) -> dict[str, Any]:
        with self.parquet() as file:
            for group in range(file.num_row_groups):
                if number < (rows := file.metadata.row_group(group).num_rows):
                    break
                number -= rows
            return dict(
                file.read_row_group(group, use_threads=False).slice(number, 1).to_pylist()[0]
            )

    def write_table(
        self, table: pa.Table, compression: str = "zstd", rows_in_group: int | None = None
    ) -> None:
        sink = pa.BufferOutputStream()
        # Statistics on a picture column would copy whole pictures into the footer.
        small = [field.name for field in table.schema if not pa.types.is_binary(field.type)]
        pq.write_table(
            table,
            sink,
            rows_in_group,
            compression=compression,
            use_dictionary=small,
            write_statistics=small,
        )
        self.write(memoryview(sink.getvalue()))
