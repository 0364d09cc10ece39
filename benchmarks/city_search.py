"""How fast `localize` searches a whole city with no hint, and how often it finds the place.

The photos are generated, so the share found checks the search and says nothing of real photos.
"""

from pathlib import Path

import numpy as np
import pyarrow.dataset
import typer

import rayflow
from rayflow.io.grid import GEOD
from rayflow.localization.answer import SAME_PLACE_M


def main(imagery: Path, photographed: Path, scratch: Path, photos: int = 160) -> None:
    """`photographed` is a part of `imagery`. A second run in `scratch` reuses the index."""
    rayflow.generate(photographed, scratch / "run", spacing=100, quiet=True)
    table = pyarrow.dataset.dataset(scratch / "run/panoramas").to_table(["lat", "lon", "image"])
    # In no order, as one photo seldom lies beside the last.
    taken = table.take(np.random.default_rng(0).permutation(len(table))[:photos]).to_pylist()
    (scratch / "photos").mkdir(exist_ok=True)
    for number, row in enumerate(taken):
        (scratch / f"photos/{number:05d}.jpg").write_bytes(row["image"])
    rayflow.ingest(imagery, scratch / "city", quiet=True)
    out = scratch / "found"
    manifest = rayflow.localize(
        scratch / "city", scratch / "photos", out, overwrite=True, quiet=True
    )
    found = pyarrow.dataset.dataset(out / "locations").to_table().sort_by("photo").to_pylist()
    errors_m = [
        GEOD.inv(a["lon"], a["lat"], b["lon"], b["lat"])[2]
        for a, b in zip(taken, found, strict=True)
    ]
    right, sure = np.less_equal(errors_m, SAME_PLACE_M), [row["status"] == "ok" for row in found]
    print(manifest["timings"])
    print(
        f"{right.sum()} of {len(right)} found; {sum(sure)} ok, of which {right[sure].sum()} right"
    )


if __name__ == "__main__":
    typer.run(main)
