"""Reads vector files of any format and CRS."""

import posixpath
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely

from rayflow.errors import InputError
from rayflow.geometry.window import Window
from rayflow.io.grid import Grid, outline
from rayflow.io.raster import parsed_crs
from rayflow.store import Location

_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
_MARGIN = 200  # pixels
_DIMENSIONS = {"Point": 0, "LineString": 1, "Polygon": 2}


@dataclass(frozen=True)
class Features:
    """Single-part geometries in `crs`. Column names are in lower case."""

    geometries: np.ndarray
    columns: dict[str, np.ndarray]
    crs: str

    def column(self, *names: str) -> np.ndarray | None:
        """The first of `names` that exists, also among OpenStreetMap's packed `other_tags`."""
        for name in names:
            # Several formats allow no colon, and a Shapefile only ten characters.
            for form in (name, name[:10], plain := name.replace(":", "_"), plain[:10]):
                if form in self.columns:
                    return self.columns[form]
            if "other_tags" in self.columns:
                tag = re.compile(rf'"{re.escape(name)}"=>"([^"]*)"')
                found = [tag.search(tags or "") for tags in self.columns["other_tags"]]
                if any(found):
                    return np.array([match and match[1] for match in found], object)
        return None

    def where(self, keep: np.ndarray) -> "Features":
        return Features(
            self.geometries[keep], {n: c[keep] for n, c in self.columns.items()}, self.crs
        )


@contextmanager
def _local(location: Location) -> Iterator[str]:
    if location.required().is_local and "!" not in location.path:  # pyogrio splits paths there
        yield location.path
        return
    with tempfile.TemporaryDirectory() as folder:
        stem = location.url.removesuffix(".shp")
        sidecars = [
            Location(stem + suffix) for suffix in _SHAPEFILE_PARTS if location.suffix == ".shp"
        ]
        for file in (location, *filter(Location.exists, sidecars)):
            Path(folder, file.name.replace("!", "")).write_bytes(file.read())
        yield str(Path(folder, location.name.replace("!", "")))


def _inside_zip(path: str) -> str:
    """GDAL looks only at an archive's top, and people zip the Shapefile's folder."""
    with zipfile.ZipFile(path) as archive:
        names = [
            n for n in archive.namelist() if n.lower().endswith(".shp") and "__MACOSX" not in n
        ]
    folders = {posixpath.dirname(name) for name in names}
    return f"/vsizip/{path}/{folders.pop()}" if len(folders) == 1 else path


def _layer(location: Location, path: str, kind: str, topics: tuple[str, ...]) -> Any:
    import pyogrio

    layers = [
        name
        for name, shape in pyogrio.list_layers(path)
        if shape and (kind in shape or shape == "Unknown")
    ]
    if len(layers) > 1:
        layers = [
            name
            for name in layers
            if name in ("lines", "waypoints") or any(t in name.lower() for t in topics)
        ] or layers
    if len(layers) > 1:
        raise InputError(
            f"{location} has several {kind} layers ({', '.join(layers)}). "
            "Save the right one as its own file."
        )
    return layers[0] if layers else 0


def crs_of(location: Location, own: Any, bounds: Any, given: str | None) -> str:
    """GeoJSON claims to be in degrees unless it says otherwise, whatever its numbers are."""
    parsed = own and pyproj.CRS.from_user_input(own)
    in_degrees = bounds is None or not (np.abs(bounds) > 360).any()
    if parsed and (parsed.is_projected or (parsed.is_geographic and in_degrees)):
        return str(parsed.to_wkt())
    if given is None:
        raise InputError(f"{location} has no CRS that fits its coordinates. Name it with --crs.")
    return parsed_crs(given)


def read_features(
    location: Location,
    kind: str,
    topics: tuple[str, ...],
    crs: str | None,
    area: tuple[Grid, Window] | None = None,
) -> Features:
    """The `kind` ("Point", "LineString" or "Polygon") geometries. `topics` pick among layers.

    With `area`, only those near it are read. Without, every feature counts: an empty one is a
    point at NaN, and one of another kind is an error.
    """
    import pyogrio  # only here, since it takes as long to import as all the rest
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with _local(location) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL remarks on quirks that it then handles
            path = _inside_zip(file) if location.suffix == ".zip" else file
            layer = _layer(location, path, kind, topics)
            info = pyogrio.read_info(path, layer=layer)
            if not info["geometry_type"]:
                raise InputError(f"{location} has no geometries.")
            crs = crs_of(location, info["crs"], info["total_bounds"], crs)
            box = None
            if area:
                x, y = area[0].coordinates(outline(*area[1].grown(_MARGIN)), crs)
                box = (x.min(), y.min(), x.max(), y.max()) if np.isfinite(x + y).all() else None
            meta, fids, wkb, values = pyogrio.raw.read(
                path, layer=layer, force_2d=True, bbox=box, return_fids=True
            )
    except UnicodeDecodeError:
        raise InputError(f"{location} has text in another encoding than it declares.") from None
    except (DataSourceError, DataLayerError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{location} cannot be read as a vector file: {str(error).split(';')[0]}"
        ) from None
    shapes = shapely.from_wkb(wkb, on_invalid="fix")
    if not area:
        shapes[shapely.is_missing(shapes) | shapely.is_empty(shapes)] = shapely.Point(
            np.nan, np.nan
        )
    parts, source = shapely.get_parts(shapes, return_index=True)
    wanted = (shapely.get_dimensions(parts) == _DIMENSIONS[kind]) & (
        not area or ~shapely.is_empty(parts)
    )
    if len(parts) and not wanted.any():
        raise InputError(f"{location} has no {kind} geometries.")
    if not (area or wanted.all()):
        raise InputError(f"{location} mixes {kind} geometries with other kinds.")
    columns = {
        name.lower(): column[source] for name, column in zip(meta["fields"], values, strict=True)
    }
    # GDAL hands over a key column called id, and GeoJSON's numeric ids, as feature numbers.
    if info["fid_column"].lower() == "id" or info["driver"].startswith("GeoJSON"):
        columns.setdefault("id", fids[source])
    return Features(parts, columns, crs).where(wanted)
