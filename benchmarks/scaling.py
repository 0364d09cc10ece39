"""How generation scales with workers, the store and the city, on a cluster on loopback."""

import os
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import typer

from infra.local_cluster import LocalCluster
from infra.local_s3 import LocalS3
from rayflow.io.city import open_city
from rayflow.io.points import Points
from rayflow.pipelines.planning import plan_tasks
from rayflow.settings import SourceSettings
from rayflow.store import Location
from rayflow.synthetic import Town


def _generated(
    cluster: LocalCluster, source: object, out: object, spacing_m: int
) -> dict[str, Any]:
    """The manifest's timings, and the peak memory of the driver and of the largest actor."""
    command = [
        "generate",
        source,
        out,
        f"--spacing={spacing_m}",
        f"--address={cluster.address}",
        "--quiet",
    ]
    driver = psutil.Popen(
        [sys.executable, "-m", "rayflow", *map(str, command)], stdout=subprocess.DEVNULL
    )
    peaks: dict[str, float] = defaultdict(float)
    while driver.poll() is None:
        for process in [driver, *(p for node in cluster.nodes[1:] for p in node.children(True))]:
            with suppress(psutil.Error):
                name = "driver_gb" if process is driver else "actor_gb"
                peaks[name] = max(peaks[name], round(process.memory_info().rss / 1e9, 2))
        time.sleep(1)
    timings = (Location(str(out)) / "manifest.json").read_json()["timings"]
    names = "actors", "panoramas_rendered", "work_s", "panoramas_per_s"
    return {name: timings[name] for name in names} | dict(peaks)


def _planning(scratch: Path) -> None:
    """A million viewpoints, on a raster of 2,500 km² that has no pixels."""
    (scratch / "wide.vrt").write_text(
        '<VRTDataset rasterXSize="100000" rasterYSize="100000"><SRS>EPSG:32633</SRS>'
        "<GeoTransform>475000,0.5,0,5550000,0,-0.5</GeoTransform>"
        + '<VRTRasterBand dataType="Byte"/>' * 3
        + "</VRTDataset>"
    )
    city, count = open_city(scratch / "wide.vrt", SourceSettings()), 1_000_000
    lon, lat = city.grid.coordinates(
        np.random.default_rng(0).uniform(city.bounds[:2], city.bounds[2:], (count, 2))
    )
    began = time.perf_counter()
    tasks = plan_tasks(city, Points(np.arange(count).astype(str), lat, lon, 0 * lat), 10, 512)
    print(
        f"Planning {count:,} viewpoints: {time.perf_counter() - began:.1f} s, {len(tasks):,} files"
    )


def main(scratch: Path, commands: bool = False) -> None:
    """With --commands, it times every command through each interface instead."""
    scratch.mkdir(parents=True)
    s3 = LocalS3(scratch / "s3")
    s3.start()
    os.environ.update(s3.variables)
    cluster = LocalCluster()
    os.environ.update(cluster.variables)
    try:
        if commands:
            cluster.add_node(os.cpu_count() or 1)
            subprocess.run(
                ["rayflow", "benchmark", "--commands", f"--address={cluster.url}"], check=True
            )
            return
        _planning(scratch)
        for name, blocks in (("town", 14), ("tenfold", 44)):
            Town(blocks).write(scratch / f"{name}.tif", scratch / "heights.tif")
        s3.fs.put_file(str(scratch / "town.tif"), "rayflow/town.tif")
        town = scratch / "town.tif"
        cluster.add_node(1)
        print("One worker:", _generated(cluster, town, scratch / "one", 20), flush=True)
        cluster.add_node(1)
        print("Two workers:", _generated(cluster, town, scratch / "two", 20), flush=True)
        print(
            "On S3:",
            _generated(cluster, "s3://rayflow/town.tif", "s3://rayflow/out", 20),
            flush=True,
        )
        for name in ("town", "tenfold"):
            print(
                f"{name}, 100 m apart:",
                _generated(cluster, scratch / f"{name}.tif", scratch / name, 100),
                flush=True,
            )
    finally:
        cluster.stop()
        s3.stop()


if __name__ == "__main__":
    typer.run(main)
