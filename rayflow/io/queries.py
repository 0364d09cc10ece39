"""The photos that a user asks about, and landmark lists."""

import hashlib
import math
import re
from dataclasses import dataclass
from pathlib import PureWindowsPath

import numpy as np

from rayflow.classes import LANDMARK_CLASSES, SIDEWALK
from rayflow.errors import InputError, StoreError
from rayflow.io.photos import MOST_BYTES, RefusedPhoto
from rayflow.io.points import POSITION_ALIASES
from rayflow.io.tables import read_table, read_text
from rayflow.localization.landmarks import Landmarks
from rayflow.store import Location, in_parallel, redacted

MOST_PHOTOS = 1_000_000
MOST_LISTED_LANDMARKS = 500
_PICTURES = (".jpg", ".jpeg", ".png", ".webp", ".heic", ".heif", ".avif", ".tif", ".tiff", ".bmp")
_TABLES = (".csv", ".tsv", ".parquet", ".pq", ".xlsx", ".xls", ".ods")
_NOT_PHOTOS = (*_TABLES, ".txt", ".json", ".xml", ".xmp", ".md", ".db", ".ini", ".aae")
_ALIASES = POSITION_ALIASES | {
    "photo": ("image", "file", "filename", "path"),
    "radius": ("radiusm",),
    "heading": ("headingdeg", "bearing", "azimuth"),
    "fov": ("fovdeg", "hfov"),
}
_CANNOT_OPEN = (OSError, ValueError, InputError)
_LANDMARK = re.compile(r"\s*(\d+\.?\d*)[\s,;]+(\d+\.?\d*)[\s,;]+([a-z]+)[\s,;]*")


@dataclass(frozen=True)
class Query:
    name: str
    location: Location | None  # None for a table's row that names no photo
    near: tuple[float, float] | None = None
    radius_m: float | None = None
    heading_deg: float | None = None
    fov_deg: float | None = None

    @property
    def hints(self) -> str:
        """What the search was told, which a reader of its evidence needs to know."""
        told = (
            [f"within {self.radius_m:g} m of {self.near[0]}, {self.near[1]}"] if self.near else []
        )
        told += [f"facing {self.heading_deg:g}°"] if self.heading_deg is not None else []
        return "; ".join(told) or "no position and no heading"

    def stamp(self) -> str:
        try:
            return self.location.stamp() if self.location else ""
        except StoreError:
            raise
        except _CANNOT_OPEN:
            return ""

    def read(self) -> tuple[bytes, Landmarks | None]:
        """The photo's bytes and, if the query is a landmark list, its landmarks in pixels."""
        location, listed = self.location, None
        try:
            if location and location.suffix == ".txt":
                listed = read_landmarks(location)
                location = picture_beside(location)
            if location is None:
                raise RefusedPhoto("unreadable", "No picture goes with this row.")
            if location.size() > MOST_BYTES:
                raise RefusedPhoto("too_large", f"It has more than {MOST_BYTES:,} bytes.")
            return location.read(), listed
        except StoreError:
            raise  # it says nothing about the photo, which a rerun should try again
        except _CANNOT_OPEN as error:
            cause = getattr(error, "strerror", None) or repr(error)
            raise RefusedPhoto("unreadable", _printable(f"It cannot be opened: {cause}")) from None


def _printable(text: str) -> str:
    """Without credentials, and with any bytes of a file name that are not UTF-8 escaped."""
    return redacted(text).encode(errors="backslashreplace").decode()


def read_queries(photos: Location, as_given: str) -> list[Query]:
    if photos.required().is_folder():
        queries = [
            Query(_printable(name), photos / name)
            for name in photos.files()
            if (photos / name).suffix not in _NOT_PHOTOS
        ]
    elif photos.suffix in _TABLES or (photos.suffix == ".txt" and not picture_beside(photos)):
        queries = _from_table(photos)
    else:
        queries = [Query(_printable(as_given), photos)]
    if not 0 < len(queries) <= MOST_PHOTOS:
        raise InputError(f"{photos} has {len(queries):,} photos; a run takes 1 to {MOST_PHOTOS:,}.")
    return queries


def _from_table(location: Location) -> list[Query]:
    table = read_table(location, _ALIASES, ("photo",))
    numbers = zip(
        *(table.numbers(name) for name in ("lat", "lon", "radius", "heading", "fov")), strict=True
    )
    queries = []
    for cell, line, values in zip(table.columns["photo"], table.lines, numbers, strict=True):
        lat, lon, radius_m, heading_deg, fov_deg = (
            value if math.isfinite(value) else None for value in values
        )
        for wrong, cause in (
            ((lat is None) != (lon is None), "lat and lon go together"),
            (abs(lat or 0) > 90 or abs(lon or 0) > 360, "lat or lon is out of range"),
            (
                radius_m is not None and not 1 <= radius_m <= 1e6,
                "radius must be 1 to 1,000,000 metres",
            ),
            (fov_deg is not None and not 5 <= fov_deg <= 360, "fov must be 5 to 360 degrees"),
        ):
            if wrong:
                raise InputError(f"{location}, row {line}: {cause}.")
        name, near = str(cell or ""), None if lat is None or lon is None else (lat, lon)
        queries.append(
            Query(_printable(name), _resolved(name, location), near, radius_m, heading_deg, fov_deg)
        )
    return queries


def _resolved(name: str, table: Location) -> Location | None:
    if not name:
        return None
    if "://" in name or name.startswith("/") or PureWindowsPath(name).drive:
        return Location(name)
    return table.parent / name.replace("\\", "/")  # as Windows writes it


def fingerprint(queries: list[Query]) -> str:
    digest = hashlib.sha256()
    for query, present in zip(queries, in_parallel(Query.stamp, queries), strict=True):
        digest.update(
            repr(
                (query.name, present, query.near, query.radius_m, query.heading_deg, query.fov_deg)
            ).encode()
        )
    return digest.hexdigest()


def picture_beside(landmark_list: Location) -> Location | None:
    """The picture that a list's pixel coordinates refer to: the one of the same name."""
    stem = landmark_list.url.removesuffix(".txt")
    return next(filter(Location.exists, (Location(stem + suffix) for suffix in _PICTURES)), None)


def read_landmarks(location: Location) -> Landmarks:
    """Lines of `x y Class` in pixels, split by spaces or commas."""
    numbers = LANDMARK_CLASSES | {"pavement": SIDEWALK}
    rows = []
    for number, line in enumerate(read_text(location).splitlines(), 1):
        match = _LANDMARK.fullmatch(line.lower())
        if match and match[3] in numbers:
            rows.append((float(match[1]), float(match[2]), numbers[match[3]]))
        elif line.strip():
            raise InputError(
                f"{location}, line {number}: expected x, y and one of {', '.join(numbers)}."
            )
    if len(rows) > MOST_LISTED_LANDMARKS:
        raise InputError(
            f"{location} lists {len(rows):,} landmarks; the limit is {MOST_LISTED_LANDMARKS}."
        )
    values = np.reshape(rows, (-1, 3))
    return Landmarks(values[:, :2], values[:, 2].astype(int))
