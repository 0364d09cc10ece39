"""Files on any fsspec store."""

import json
import os
import posixpath
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.implementations.local import LocalFileSystem

from rayflow.errors import InputError

PathLike = str | os.PathLike[str]
PARTIAL_PREFIX = ".partial-"  # Arrow's readers skip names that start with a dot


def redacted(text: str) -> str:
    """Removes the passwords and signed queries of any URLs in `text`."""
    return re.sub(r"(://\S+?)\?\S*", r"\1", re.sub(r"://[^/\s]*@", "://", text))


class Location:
    """A local path or URL. Its text form is safe to show; it pickles without open connections."""

    def __init__(self, url: PathLike) -> None:
        self.url = os.fspath(url)
        if "://" not in self.url:
            self.url = os.path.abspath(os.path.expanduser(self.url))

    def __str__(self) -> str:
        return redacted(self.url)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url.rstrip('/')}/{name}")

    def _resolved(self) -> tuple[fsspec.AbstractFileSystem, str]:
        if "://" not in self.url:
            return LocalFileSystem(), self.url
        try:
            return fsspec.url_to_fs(self.url, use_listings_cache=False)
        except (ValueError, ImportError) as error:
            raise InputError(f"{self} cannot be opened: {error}") from None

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

    def exists(self) -> bool:
        return bool(self.fs.exists(self.path))

    def is_folder(self) -> bool:
        return bool(self.fs.isdir(self.path))

    def required(self) -> "Location":
        if not self.exists():
            raise InputError(f"{self} does not exist.")
        return self

    def names(self) -> list[str]:
        """The names in this folder, sorted; none if there is no such folder."""
        if not self.is_folder():
            return []
        return sorted(
            posixpath.basename(p.rstrip("/")) for p in self.fs.ls(self.path, detail=False)
        )

    def stamp(self) -> str:
        """Changes whenever the file does, without reading it."""
        info = self.fs.info(self.path)
        return f"{info['size']}:{info.get('ETag') or info.get('mtime')}"

    def read(self) -> bytes:
        return bytes(self.fs.cat_file(self.path))

    @contextmanager
    def _writing(self) -> Iterator[IO[bytes]]:
        """Readers see the whole file or none of it."""
        if not self.is_local:  # an object store shows an upload only once it is complete
            with self.fs.open(self.path, "wb", autocommit=False) as remote:
                yield remote
            remote.commit()
            return
        target = Path(self.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(PARTIAL_PREFIX + uuid.uuid4().hex)
        try:
            with partial.open("wb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def write(self, data: bytes | memoryview) -> None:
        with self._writing() as file:
            file.write(data)

    def upload(self, local: Path) -> None:
        with local.open("rb") as source, self._writing() as file:
            shutil.copyfileobj(source, file)

    def move_to(self, target: "Location") -> None:
        if self.is_local:
            Path(target.path).parent.mkdir(parents=True, exist_ok=True)
            os.replace(self.path, target.path)
        else:
            self.fs.cp_file(self.path, target.path)
            self.remove()

    def remove(self) -> None:
        if self.exists():
            self.fs.rm_file(self.path)

    def read_json(self) -> Any:
        return json.loads(self.read())

    def write_json(self, value: Any) -> None:
        self.write(json.dumps(value, indent=2).encode())

    def read_table(self, columns: list[str] | None = None) -> pa.Table:
        with self.fs.open(self.path, "rb") as file:
            try:
                return pq.ParquetFile(file).read(columns, use_threads=False)
            except pa.ArrowInvalid:
                raise InputError(
                    f"{self} is damaged, or is not Parquet. If rayflow wrote it, "
                    "delete it and run that job again."
                ) from None

    def write_table(self, table: pa.Table, compression: str = "zstd") -> None:
        sink = pa.BufferOutputStream()
        # Statistics on a picture column would copy whole pictures into the footer.
        small = [field.name for field in table.schema if not pa.types.is_binary(field.type)]
        pq.write_table(
            table, sink, compression=compression, use_dictionary=small, write_statistics=small
        )
        self.write(memoryview(sink.getvalue()))
