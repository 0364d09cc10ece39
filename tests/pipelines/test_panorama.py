import subprocess
import sys

import numpy as np
import pyproj
import pytest
from affine import Affine

import rayflow
from rayflow.classes import BUILDING, SKY
from rayflow.synthetic import Town
from tests.helpers import GEOD, box, moved, write_geojson, write_raster

BEARING_DEG, DISTANCE_M, RADIUS_M = 57.0, 40.0, 4.0
# Latitude, longitude, CRS, and a pixel's shape in the CRS's units.
RASTERS = {
    "utm zone edge": (64.4, 17.98, "EPSG:32633", Affine.scale(0.5, -0.5)),
    "web mercator": (60.1, 24.49, "EPSG:3857", Affine.scale(1, -1)),
    "feet": (44.05, -123.07, "EPSG:2994", Affine.scale(1.5, -1.5)),
    "degrees": (-43.5, 172.6, "EPSG:4326", Affine.scale(5e-6, -5e-6)),
    "rotated": (50.0, 15.7, "EPSG:32633", Affine.rotation(30) @ Affine.scale(0.5, -0.5)),
    "south-up": (50.0, 15.7, "EPSG:32633", Affine.scale(0.5, 0.5)),
    "antimeridian": (-16.8, 179.9999, "EPSG:32760", Affine.scale(0.5, -0.5)),
}


@pytest.mark.parametrize("name", RASTERS)
def test_a_tower_appears_at_its_true_bearing_and_distance(tmp_path, name):
    lat, lon, crs, pixel = RASTERS[name]
    to_crs = pyproj.Transformer.from_crs(4326, crs, always_xy=True)
    transform = (
        Affine.translation(*to_crs.transform(lon, lat)) @ pixel @ Affine.translation(-128, -128)
    )
    rows, columns = np.indices((256, 256)) + 0.5
    lons, lats = to_crs.transform(*transform @ (columns, rows), direction="INVERSE")
    tower = [
        np.full(lons.shape, value) for value in GEOD.fwd(lon, lat, BEARING_DEG, DISTANCE_M)[:2]
    ]
    heights = (GEOD.inv(lons, lats, *tower)[2] < RADIUS_M) * np.float32(30)
    imagery = write_raster(
        tmp_path / "rgb.tif", np.full((3, 256, 256), 120, np.uint8), crs, transform
    )
    dsm = write_raster(tmp_path / "dsm.tif", heights, crs, transform)

    seen = rayflow.panorama(imagery, lat, lon, heading=20, dsm=dsm)

    (covered,) = np.nonzero(seen.classes[127] == BUILDING)
    assert (covered.mean() + 0.5 - 256) * 360 / 512 + 20 == pytest.approx(BEARING_DEG, abs=1)
    assert seen.depth_m[127, covered].min() == pytest.approx(DISTANCE_M - RADIUS_M, abs=1)
    top_deg = (seen.classes[:128] == BUILDING).sum(axis=0).max() * 180 / 256
    assert top_deg == pytest.approx(np.degrees(np.arctan2(27.5, 36)), abs=1)


def test_a_seed_changes_the_look_and_not_the_geometry(town):
    first, second = (
        rayflow.panorama(town[0], *moved(36, 10), dsm=town[1], seed=seed) for seed in (0, 5)
    )
    assert (first.depth_m == second.depth_m).all() and (first.classes == second.classes).all()
    assert ((first.depth_m == 0) == (first.classes == SKY)).all()
    assert np.abs(first.image.astype(int) - second.image).mean() > 3
    steps = np.abs(np.diff(first.image.astype(int), axis=1, append=first.image[:, :1])).mean(
        axis=(0, 2)
    )
    assert steps[-1] < steps[np.r_[:8, -9:-1]].max(), "the edges join"


def test_a_camera_on_a_bridge_stands_on_its_deck(tmp_path, town):
    heights = np.zeros((288, 288), np.float32)
    heights[132:156] = 9
    roads = write_geojson(tmp_path / "roads.geojson", "LineString", [([(-70, 0), (70, 0)], {})])
    dsm = write_raster(tmp_path / "dsm.tif", heights)
    seen = rayflow.panorama(town[0], *moved(36, 0), dsm=dsm, roads=roads, camera_height=2)
    assert seen.depth_m[-1] == pytest.approx(2, abs=0.05)
    assert (seen.classes[:128] == SKY).all()


def test_a_camera_inside_a_building_still_sees_out(tmp_path, town):
    house = write_geojson(
        tmp_path / "house.geojson", "Polygon", [(box(-2, -9, 20, 9), {"height": 9})]
    )
    seen = rayflow.panorama(town[0], Town.lat, Town.lon, buildings=house)
    assert (seen.classes[0] == SKY).all() and seen.depth_m[seen.classes != SKY].min() > 2


def test_one_panorama_needs_no_ray(town):
    program = (
        f"import sys, rayflow; rayflow.panorama({str(town[0])!r}, {Town.lat}, {Town.lon}); "
        "sys.exit('ray' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_full_precision_is_the_same_with_and_without_bfloat16(town, monkeypatch):
    def depth_m(**options):
        return rayflow.panorama(town[0], *moved(36, 0), **options).depth_m

    monkeypatch.setattr("rayflow.models.precision.has_bfloat16", lambda device: True)
    halved, full = depth_m(), depth_m(full_precision=True)
    monkeypatch.setattr("rayflow.models.precision.has_bfloat16", lambda device: False)
    assert (full == depth_m(full_precision=True)).all() and (full != halved).any()
