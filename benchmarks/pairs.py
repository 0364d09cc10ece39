"""The public aerial and street pairs, laid out as a user's files would be."""

import csv
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine
from PIL import Image

from rayflow.geometry.lens import Lens
from rayflow.io.grid import GEOD

CVUSA_GSD = 0.23
_CVUSA_PITCH_PX = 1500  # from one tile to the next: no view reaches across the gap
_CVUSA_ACROSS = 6


@dataclass(frozen=True)
class Pair:
    photo: Path
    imagery: Path
    lat: float
    lon: float
    heading_deg: float
    dsm: Path | None = None
    fov_deg: float | None = None
    held_out: bool = True  # False for the pairs that localization is calibrated on


def _write(path: Path, picture: np.ndarray, lat: float, lon: float, gsd: float) -> Path:
    """A north-up raster centred on `lat`, `lon`."""
    bands = np.atleast_3d(picture).transpose(2, 0, 1)
    count, rows, columns = bands.shape
    crs = f"+proj=tmerc +lat_0={lat} +lon_0={lon} +datum=WGS84"
    transform = Affine.scale(gsd, -gsd) @ Affine.translation(-columns / 2, -rows / 2)
    with rasterio.open(
        path, "w", "GTiff", columns, rows, count, crs, transform, bands.dtype
    ) as file:
        file.write(bands)
    return path


def _rgb(path: Path) -> np.ndarray:
    return np.array(Image.open(path).convert("RGB"))


def _turned(source: Path, target: Path, rng: np.random.Generator) -> float:
    """Saves a panorama turned by a random angle, and returns that angle."""
    rgb = _rgb(source)
    columns = int(rng.integers(rgb.shape[1]))
    Image.fromarray(np.roll(rgb, -columns, axis=1)).save(target)
    return columns * 360 / rgb.shape[1]


def london(data: Path, folder: Path) -> list[Pair]:
    rng, pairs = np.random.default_rng(0), []
    for number, path in enumerate(sorted((data / "pairs/london").glob("*_sate_rgb_00.png"))):
        stem = str(path).removesuffix("_sate_rgb_00.png")
        lat, lon, heading = map(float, Path(stem).name.split(","))
        imagery = _write(folder / f"london{number}.tif", _rgb(path), lat, lon, 0.5)
        elevation_m = _rgb(Path(f"{stem}_sate_depth_00.png"))[..., 0].astype(np.float32)
        dsm = _write(folder / f"london{number}-dsm.tif", elevation_m, lat, lon, 0.5)
        photo = folder / f"london{number}.png"
        heading += _turned(Path(f"{stem}img_street_rgb_00.png"), photo, rng)
        pairs.append(Pair(photo, imagery, lat, lon, heading % 360, dsm))
    return pairs


def cvusa(data: Path, folder: Path) -> list[Pair]:
    """All the tiles side by side as one made-up city, whose imagery is a folder."""
    rng, pairs, city = np.random.default_rng(1), [], folder / "cvusa"
    city.mkdir(exist_ok=True)
    for number, path in enumerate(sorted((data / "pairs/cvusa/aerial").glob("*.jpg"))):
        row, column = np.multiply(divmod(number, _CVUSA_ACROSS), _CVUSA_PITCH_PX * CVUSA_GSD)
        lon, lat, _ = GEOD.fwd(*GEOD.fwd(-95.0, 39.0, 90, column)[:2], 180, row)
        _write(city / f"{path.stem}.tif", _rgb(path), lat, lon, CVUSA_GSD)
        photo = folder / f"{path.stem}.png"
        heading = _turned(data / "pairs/cvusa/ground" / path.name, photo, rng)
        pairs.append(
            Pair(photo, city, lat, lon, heading, held_out=path.with_suffix(".txt").exists())
        )
    return pairs


def helsinki(data: Path, folder: Path) -> list[Pair]:
    source, pairs = data / "pairs/helsinki", []
    with (source / "poses.csv").open() as poses:
        for row in csv.DictReader(poses):
            lat, lon, stem = float(row["lat"]), float(row["lon"]), Path(row["photo"]).stem
            imagery = _write(
                folder / f"{stem}.tif", _rgb(source / f"{stem}_sat.jpg"), lat, lon, 0.5
            )
            photo = Path(shutil.copy(source / row["photo"], folder))
            pairs.append(Pair(photo, imagery, lat, lon, float(row["heading"])))
    return pairs


def cropped(pair: Pair) -> Pair:
    """What a 90° lens would have taken, facing the centre of the pair's panorama."""
    rgb = _rgb(pair.photo)
    rows, columns = rgb.shape[:2]
    aspect = 4 / 3 if columns == 2 * rows else 16 / 9
    crop = Lens(90, aspect, False).view_of(
        rgb, Lens(360, columns / rows, True), (round(480 / aspect), 480)
    )
    photo = pair.photo.with_stem(f"{pair.photo.stem}-crop")
    Image.fromarray(crop).save(photo)
    return replace(pair, photo=photo, fov_deg=90)
