"""How fast the viewer opens and steps on 100,000 viewpoints, which repeat one run's pictures."""

import shutil
import statistics
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import typer
from playwright.sync_api import sync_playwright

from rayflow.io import output
from rayflow.io.grid import Grid
from rayflow.io.panoramas import ROWS_IN_GROUP
from rayflow.pipelines.view import open_site
from rayflow.report.server import Server
from rayflow.store import Location

_STREETS, _STOPS = 400, 250
_STEP = """async () => {
  const name = document.getElementById("name"), began = performance.now();
  await new Promise((changed) => {
    new MutationObserver(changed).observe(name, { childList: true });
    dispatchEvent(new KeyboardEvent("keydown", { key: "w" }));
  });
  await new Promise(requestAnimationFrame);
  return performance.now() - began;
}"""


def _enlarged(run: Path, folder: Location) -> None:
    shutil.copytree(run, folder.url, ignore=shutil.ignore_patterns("panoramas", "*export", "found"))
    record, manifest = (
        (Location(run) / output.RECORD).read_json(),
        (folder / output.MANIFEST).read_json(),
    )
    sample = max(output.read_parts(Location(run) / "panoramas", None).values(), key=len)
    street = sample.take(np.arange(_STOPS) % len(sample))
    for number in range(_STREETS):
        places = (
            np.column_stack([np.full(_STOPS, number * 60), np.arange(_STOPS) * 20])
            + record["bounds"][:2]
        )
        lon, lat = Grid(*record["origin"]).coordinates(places)
        for name, values in (
            ("id", [f"{number}-{n}" for n in range(_STOPS)]),
            ("lat", lat),
            ("lon", lon),
        ):
            street = street.set_column(street.column_names.index(name), name, pa.array(values))
        output.part(folder / "panoramas", f"{number:06d}").write_table(
            street, "none", ROWS_IN_GROUP
        )
    (folder / output.MANIFEST).write_json(manifest | {"counts": {"viewpoints": _STREETS * _STOPS}})


def main(run: Path, scratch: Path) -> None:
    """`scratch` gets about 5 GB."""
    if not scratch.exists():
        _enlarged(run, Location(scratch))
    began = time.perf_counter()
    with Server(open_site(scratch)) as server, sync_playwright() as playwright:
        print(f"The server is up after {time.perf_counter() - began:.1f} s.")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, began = browser.new_page(), time.perf_counter()
        page.goto(f"{server.url}#id=1-1&yaw=90")
        page.wait_for_selector(".step:visible")
        print(f"The first panorama is drawn after {time.perf_counter() - began:.2f} s.")
        steps = []
        for _ in range(40):
            page.wait_for_timeout(200)
            steps.append(page.evaluate(_STEP))
        print(f"A step takes {statistics.median(steps):.0f} ms, and at most {max(steps):.0f} ms.")
        server.shutdown()


if __name__ == "__main__":
    typer.run(main)
