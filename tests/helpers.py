"""Small inputs with exact answers, and readers for the outputs."""

import io
import json

import numpy as np
import pyarrow.dataset
import pyproj
import rasterio
from affine import Affine
from PIL import Image

from rayflow.synthetic import Town

GEOD = pyproj.Geod(ellps="WGS84")


def moved(east_m, north_m, lat=Town.lat, lon=Town.lon):
    """(lat, lon) at an offset from a place, by default the synthetic town's centre."""
    lon, lat, _ = GEOD.fwd(
        lon, lat, np.degrees(np.arctan2(east_m, north_m)), np.hypot(east_m, north_m)
    )
    return lat, lon


def write_raster(path, bands, crs=None, transform=None, **profile):
    """By default north-up at 0.5 m, centred on the synthetic town."""
    bands = np.asarray(bands).reshape(-1, *np.shape(bands)[-2:])
    count, rows, columns = bands.shape
    crs = crs or f"+proj=tmerc +lat_0={Town.lat} +lon_0={Town.lon} +datum=WGS84"
    transform = transform or Affine.scale(0.5, -0.5) @ Affine.translation(-columns / 2, -rows / 2)
    with rasterio.open(
        path, "w", "GTiff", columns, rows, count, crs, transform, bands.dtype, **profile
    ) as file:
        file.write(bands)
    return path


def write_geojson(path, kind, features):
    """`features` are (corners in metres east and north of the town's centre, properties)."""
    collection = []
    for corners, properties in features:
        line = [moved(*corner)[::-1] for corner in corners]
        coordinates = {"Point": line[0], "LineString": line, "Polygon": [[*line, line[0]]]}[kind]
        geometry = {"type": kind, "coordinates": coordinates}
        collection.append({"type": "Feature", "properties": properties, "geometry": geometry})
    path.write_text(json.dumps({"type": "FeatureCollection", "features": collection}))
    return path


def box(west, south, east, north):
    return [(west, south), (east, south), (east, north), (west, north)]


def write_points(path, offsets):
    lines = [f"p{n},{lat:.9f},{lon:.9f}" for n, (lat, lon) in enumerate(moved(*o) for o in offsets)]
    path.write_text("\n".join(["id,lat,lon", *lines]))
    return path


def rows_of(out, **options):
    rows = pyarrow.dataset.dataset(f"{out}/panoramas", **options).to_table().to_pylist()
    return sorted(rows, key=lambda row: row["id"])


def decoded(data):
    return np.array(Image.open(io.BytesIO(data)))


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.stat().st_size)
        for path in folder.rglob("*")
        if path.is_file()
    }
