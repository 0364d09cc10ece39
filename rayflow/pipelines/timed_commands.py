"""Times every command as users call it, start-up included, on a small town and a large one."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.dataset

from rayflow.errors import RayflowError
from rayflow.synthetic import Town

# Blocks a side, photos to locate and to pair, and training steps in each stage.
_SIZES = {"small": (2, 4, 2), "large": (8, 12, 8)}
_CALL = "import json, sys, rayflow; n, a, o = json.loads(sys.argv[1]); getattr(rayflow, n)(*a, **o)"
_Call = tuple[str, list[str], dict[str, Any]]


def time_commands(address: str | None) -> dict[str, dict[str, float]]:
    """Seconds by command and interface. A cluster at `address` must see this machine's files."""
    seconds: dict[str, dict[str, float]] = {}
    for size, (blocks, photos, steps) in _SIZES.items():
        for interface in ("cli", "python", "ray job")[: 3 if address else 2]:
            with tempfile.TemporaryDirectory() as scratch:
                for call in _calls(Path(scratch), blocks, photos, steps):
                    began = time.perf_counter()
                    done = subprocess.run(
                        _words(call, interface, address), capture_output=True, text=True
                    )
                    if done.returncode:
                        raise RayflowError(
                            f"{call[0]} failed: {(done.stdout + done.stderr)[-500:]}"
                        )
                    seconds.setdefault(f"{call[0]}, {size}", {})[interface] = (
                        time.perf_counter() - began
                    )
    return seconds


def _calls(folder: Path, blocks: int, photos: int, steps: int) -> Iterator[_Call]:
    """Each call's inputs are the outputs of those before it."""
    imagery, heights, table, city, out, pairs, run = (
        str(folder / name)
        for name in ("a.tif", "h.tif", "photos.csv", "city", "out", "pairs", "run")
    )
    Town(blocks).write(imagery, heights)
    yield "ingest", [imagery, city], {"dsm": heights}
    yield "generate", [city, out], {"spacing": 20}
    yield "export", [out, str(folder / "export")], {}
    panoramas = pyarrow.dataset.dataset(f"{out}/panoramas")
    count, lines = panoramas.count_rows(), ["photo,lat,lon,heading"]
    for row in panoramas.take(list(range(0, count, count // photos))[:photos]).to_pylist():
        (folder / "photos").mkdir(exist_ok=True)
        (folder / f"photos/{row['id']}.jpg").write_bytes(row["image"])
        lines.append(f"photos/{row['id']}.jpg,{row['lat']},{row['lon']},0")
    Path(table).write_text("\n".join(lines))
    yield "localize", [city, str(folder / "photos"), str(folder / "found")], {}
    yield "pairs", ["city", city, table, pairs], {"sky_overlap": 0}
    yield "train", [pairs, run], {"steps": steps}
    yield "evaluate", ["synthesis", pairs, str(folder / "scores")], {"model": run, "lpips": "none"}


def _words(call: _Call, interface: str, address: str | None) -> list[str]:
    name, arguments, options = call
    if interface == "python":
        grouped = [arguments[0], arguments[1:-1], arguments[-1]] if name == "pairs" else arguments
        return [sys.executable, "-c", _CALL, json.dumps([name, grouped, options])]
    through = ["submit", f"--address={address}", "--"] if interface == "ray job" else []
    flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
    return [sys.executable, "-m", "rayflow", *through, name, *arguments, *flags]
