"""The commands' Python functions, on one private Ray."""

import json
import os
import shutil

import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.warp
import ray

import rayflow
from rayflow import InputError, RayflowError
from rayflow.classes import BUILDING, NO_DATA
from rayflow.pipelines.pool import run_tasks
from rayflow.settings import PoolSettings
from rayflow.synthetic import Town
from tests.helpers import box, decoded, moved, rows_of, snapshot, write_geojson, write_points


@pytest.fixture(scope="module")
def run(tmp_path_factory, town):
    """A finished run over four points on the town, one far off it, and one with no position."""
    folder = tmp_path_factory.mktemp("run")
    points = write_points(
        folder / "points.csv", [(-36, 0), (36, 60), (71, -71), (0, -36), (900, 0)]
    )
    points.write_text(points.read_text().replace("p3", "../p3") + "\np5,,")
    manifest = rayflow.generate(town[0], folder / "out", at=points, seed=3, actors=1)
    return folder / "out", points, manifest


def assert_same_panoramas(rows, others):
    assert [(row["id"], row["status"]) for row in rows] == [
        (row["id"], row["status"]) for row in others
    ]
    for row, other in zip(rows, others, strict=True):
        for name in ("image", "classes", "depth") if row["image"] else ():
            assert (np.abs(decoded(row[name]).astype(int) - decoded(other[name])) > 2).mean() < 1e-3


def test_every_point_gets_a_row(run):
    out, _, manifest = run
    rows = {row["id"]: row for row in rows_of(out)}
    assert manifest == json.loads((out / "manifest.json").read_text())
    assert manifest["counts"] == {
        "viewpoints": 6,
        "ok": 4,
        "outside_imagery": 1,
        "invalid_position": 1,
    }
    assert [rows[name]["status"] for name in ("p2", "p4", "p5")] == [
        "ok",
        "outside_imagery",
        "invalid_position",
    ]
    assert rows["p4"]["image"] is None
    image, classes, depth = (decoded(rows["p0"][name]) for name in ("image", "classes", "depth"))
    assert (image.shape, classes.shape, depth.dtype) == ((256, 512, 3), (256, 512), np.uint16)
    assert (depth[-1] == 250).all() and (depth[0] == 0).all()
    place = geopandas.read_parquet(out / "panoramas").set_index("id").geometry["p1"]
    assert (place.y, place.x) == pytest.approx(moved(36, 60))


def test_tiles_batches_actors_and_ingesting_change_nothing(tmp_path, town, run):
    out, points, _ = run
    rayflow.ingest(town[0], tmp_path / "city", tile_size=200)
    options = {"at": points, "seed": 3, "tile_size": 176}
    manifest = rayflow.generate(
        tmp_path / "city", tmp_path / "out", actors=2, batch_size=3, **options
    )
    assert_same_panoramas(rows_of(out), rows_of(tmp_path / "out"))
    assert (
        manifest["timings"]["tiles_computed"]
        == len(list((tmp_path / "out/surface").iterdir()))
        >= 4
    )
    assert (
        rayflow.generate(tmp_path / "city", tmp_path / "again", **options)["timings"][
            "tiles_computed"
        ]
        == 0
    )

    maps = []
    for number, finished in enumerate((out, tmp_path / "out")):
        rayflow.export(finished, tmp_path / str(number))
        with rasterio.open(tmp_path / f"{number}/height.tif") as file:
            maps.append(file.read(1))
    assert maps[0].max() > 3 and (np.abs(maps[0] - maps[1]) > 0.15).mean() < 1e-4


def test_a_rerun_finishes_what_is_missing_and_touches_nothing_else(tmp_path, town, run):
    out, points, _ = run
    copy = shutil.copytree(out, tmp_path / "out")
    finished = snapshot(copy)
    rayflow.generate(town[0], copy, at=points, seed=3)
    with pytest.raises(InputError, match=r"other inputs or settings \(seed\)"):
        rayflow.generate(town[0], copy, at=points)
    with pytest.raises(InputError, match=r"other inputs or settings \(full_precision\)"):
        rayflow.generate(town[0], copy, at=points, seed=3, full_precision=True)
    with pytest.raises(InputError, match="does not exist"):
        rayflow.generate(town[0], copy, at=tmp_path / "gone.csv", overwrite=True)
    assert snapshot(copy) == finished

    lost = [copy / "manifest.json", min((copy / "panoramas").iterdir())]
    for path in lost:
        path.unlink()
    with pytest.raises(InputError, match="unfinished"):
        rayflow.export(copy, tmp_path / "export")
    timings = rayflow.generate(town[0], copy, at=points, seed=3, tile_size=256)["timings"]
    assert timings["tiles_computed"] == 0 and 0 < timings["panoramas_rendered"] < 4
    assert {path for path, state in snapshot(copy).items() if state != finished[path]} == set(lost)
    assert_same_panoramas(rows_of(out), rows_of(copy))


def test_export_writes_spheres_and_maps_and_spares_other_files(tmp_path, run):
    assert rayflow.export(run[0], tmp_path) == {"exported": 4, "refused": 2}
    assert sorted(path.name for path in (tmp_path / "panoramas").iterdir()) == [
        "%2E.%2Fp3.jpg",
        "p0.jpg",
        "p1.jpg",
        "p2.jpg",
    ]
    with rasterio.open(tmp_path / "classes.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (file.read(1) != NO_DATA).sum() == pytest.approx(288**2, rel=0.01)
        assert file.lnglat() == pytest.approx((Town.lon, Town.lat), abs=1e-5)
    before = snapshot(tmp_path / "panoramas")
    rayflow.export(run[0], tmp_path)
    assert snapshot(tmp_path / "panoramas") == before
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/height.tif").write_text("mine")
    with pytest.raises(InputError, match="rayflow did not write it"):
        rayflow.export(run[0], tmp_path / "mine", overwrite=True)


def test_viewpoints_follow_drivable_roads_and_skip_buildings(tmp_path, town):
    lines = [
        ([(-60, 36), (60, 36)], {"highway": "residential"}),
        ([(-60, 0), (60, 0)], {"highway": "footway"}),
    ]
    roads = write_geojson(tmp_path / "roads.geojson", "LineString", lines)
    gate = write_geojson(
        tmp_path / "gate.geojson", "Polygon", [(box(0, 20, 20, 50), {"height": 21})]
    )
    rayflow.ingest(town[0], tmp_path / "city", roads=roads, buildings=gate)
    rayflow.generate(tmp_path / "city", tmp_path / "out", spacing=20)
    places = sorted(
        ((row["lat"], row["lon"]) for row in rows_of(tmp_path / "out")), key=lambda place: place[1]
    )
    assert np.array(places) == pytest.approx(
        np.array([moved(east_m, 36) for east_m in (-50, -30, -10, 30, 50)]), abs=1e-6
    )

    rayflow.export(tmp_path / "out", tmp_path / "maps")
    for name, expected in (("height.tif", 21), ("classes.tif", BUILDING)):
        with rasterio.open(tmp_path / "maps" / name) as file:
            (x,), (y,) = rasterio.warp.transform(
                4326, file.crs, *np.transpose([moved(10, 36)[::-1]])
            )
            assert next(file.sample([(x, y)]))[0] == expected


def test_one_point_of_a_large_mosaic_computes_only_its_tiles(tmp_path, data):
    points = tmp_path / "points.csv"
    points.write_text("lat,lon\n50.0363335,15.7726043")
    manifest = rayflow.generate(data / "towns/pardubice/ortho.vrt", tmp_path / "out", at=points)
    assert manifest["counts"]["ok"] == 1 and manifest["timings"]["tiles_computed"] <= 81


@pytest.mark.slow
def test_the_benchmark_times_every_stage_of_both_paths(town):
    figures = rayflow.benchmark(town[0], spacing=40, recipe_panoramas=1)
    stages = {
        "reading",
        "satellite stage",
        "geo-transformation",
        "street stage",
        "encoding",
        "writing",
    }
    for path in (figures["paper_recipe"], figures["tuned"]):
        assert path["panoramas"] >= 1 and stages <= path["ms_by_stage"].keys()


def test_jobs_read_and_write_an_s3_store(town, run, s3):
    out, points, _ = run
    for path in (town[0], points):
        s3.fs.put_file(str(path), f"rayflow/{path.name}")
    rayflow.generate(
        f"s3://rayflow/{town[0].name}", "s3://rayflow/out", at="s3://rayflow/points.csv", seed=3
    )
    rayflow.export("s3://rayflow/out", "s3://rayflow/export")
    assert_same_panoramas(rows_of(out), rows_of("rayflow/out", filesystem=s3.fs))
    assert len(s3.fs.find("rayflow/export/panoramas")) == 4
    assert s3.fs.exists("rayflow/export/height.tif") and s3.fs.exists("rayflow/export/index.html")


@pytest.mark.slow
def test_a_task_that_always_fails_or_crashes_is_reported_and_the_rest_finish(tmp_path):
    def work(name):
        if name == "crashes":
            os._exit(1)
        (tmp_path / name).write_text(str(1 / (name != "raises")))
        return {}

    tasks = {name: name for name in ("a", "crashes", "b", "raises", "c")}
    with pytest.raises(RayflowError, match=r"2 of 5 .*crashes: its actor crashed.*raises: ZeroDiv"):
        run_tasks("", lambda _: work, tasks, PoolSettings(actors=1, quiet=True))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]


def test_a_job_that_needs_a_gpu_says_so_instead_of_waiting(tmp_path, town):
    if ray.cluster_resources().get("GPU"):
        pytest.skip("this machine has a GPU")
    with pytest.raises(InputError, match="has no GPU"):
        rayflow.generate(town[0], tmp_path, device="gpu")
