"""`pairs`, `train` and `evaluate`, on a synthetic town and on the real sets."""

import json
import shutil
import signal
import threading
import time

import numpy as np
import psutil
import pyarrow.dataset
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rayflow
from rayflow import InputError, RayflowError
from rayflow.classes import BUILDING, NO_DATA, bits
from rayflow.io.pairs import Pairs
from rayflow.io.sphere import as_sphere
from rayflow.models.model import Model
from rayflow.store import Location
from tests.helpers import GEOD, decoded, moved
from tests.test_cli import is_loopback

# Metres east and north, the heading, and how far east of the truth the GPS is.
SHOTS = {"west": (-36, -20, 40, 0), "noisy": (-36, 10, 200, 6), "east": (36, 50, 0, 0)}


def rows_of(pairs):
    return {
        row["id"]: row for row in pyarrow.dataset.dataset(pairs / "pairs").to_table().to_pylist()
    }


@pytest.fixture(scope="module")
def pairs(tmp_path_factory, town):
    folder = tmp_path_factory.mktemp("pairs")
    photos = folder / "photos"
    photos.mkdir()
    for name, (east_m, north_m, heading, off_m) in SHOTS.items():
        file = photos / f"{name}.jpg"
        Image.fromarray(
            rayflow.panorama(town[0], *moved(east_m, north_m), heading, dsm=town[1]).image
        ).save(file, quality=95)
        file.write_bytes(as_sphere(file.read_bytes(), *moved(east_m + off_m, north_m), heading))
    Image.open(file).save(photos / "untagged.jpg")
    Image.open(file).crop((0, 0, 300, 256)).save(photos / "narrow.jpg")
    Image.new("RGB", (512, 256), (90, 80, 70)).save(photos / "tunnel.jpg")
    (photos / "tunnel.jpg").write_bytes(
        as_sphere((photos / "tunnel.jpg").read_bytes(), *moved(-36, 0), 0)
    )
    manifest = rayflow.pairs(
        "city", [town[0], photos], folder / "pairs", dsm=town[1], sky_overlap=0.85, actors=1
    )
    return folder / "pairs", manifest


def test_pairs_are_aligned_filtered_and_split_by_place(pairs):
    rows = rows_of(pairs[0])
    assert {
        name.removesuffix(".jpg"): row["status"] for name, row in rows.items()
    } == dict.fromkeys(SHOTS, "ok") | {
        "untagged": "no_position",
        "narrow": "not_a_panorama",
        "tunnel": "misaligned",
    }
    noisy = rows["noisy.jpg"]
    assert GEOD.inv(noisy["lon"], noisy["lat"], *moved(-36, 10)[::-1])[2] < 2 < noisy["moved_m"]
    assert noisy["heading"] == pytest.approx(200, abs=3)
    assert [rows[f"{name}.jpg"]["split"] for name in SHOTS] == ["train", "train", "test"]
    assert (decoded(noisy["street_classes"])[-90:] == NO_DATA).all(), "the camera's car is hidden"
    assert pairs[1]["counts"]["misaligned"] == 1


@pytest.mark.slow
def test_two_workers_that_are_killed_end_where_unbroken_ones_do(tmp_path, pairs):
    """The run itself fails if its workers' weights differ."""
    config = tmp_path / "config.yaml"
    config.write_text(
        "checkpoint_seconds: 0\nrefiner: {steps: 0}\nsatellite: {steps: 2, batch_size: 2}\n"
        "generator: {steps: 8, batch_size: 2, crop: [64, 64]}\nend_to_end: {steps: 1}"
    )
    options = {"config": config, "workers": 2}
    manifest = rayflow.train(pairs[0], tmp_path / "unbroken", **options)
    listening, killed = [], []

    def kill_a_worker():
        while not (tmp_path / "killed/checkpoints/stage-generator.safetensors").exists():
            time.sleep(0.02)
        workers = [
            p
            for p in psutil.Process().children(True)
            if "RayTrainWorker" in " ".join(p.cmdline()[:1])
        ]
        listening.extend(
            c.laddr.ip for p in workers for c in p.net_connections() if c.status == "LISTEN"
        )
        workers[0].kill()
        killed.append(
            load_file(tmp_path / "killed/checkpoints/stage-generator.safetensors")["step"]
        )

    threading.Thread(target=kill_a_worker, daemon=True).start()
    rayflow.train(pairs[0], tmp_path / "killed", **options)
    assert killed[0] < 8 and listening and all(map(is_loopback, listening))
    for part in ("satellite", "street"):
        unbroken, resumed = (
            load_file(tmp_path / run / f"{part}.safetensors") for run in ("unbroken", "killed")
        )
        torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)
        assert Model.read(str(tmp_path / "killed")).hash_of(part) != Model.read("default").hash_of(
            part
        )

    assert {"gan", "inverse", "satellite_height"} <= manifest["timings"]["stages"]["end_to_end"][
        "last_losses"
    ].keys()
    curves = EventAccumulator(str(tmp_path / "unbroken/tensorboard")).Reload()
    assert [point.step for point in curves.Scalars("generator/image")] == list(range(1, 9))
    assert "end_to_end/sample" in curves.Tags()["images"]
    assert rayflow.train(pairs[0], tmp_path / "unbroken", **options) == manifest
    with pytest.raises(InputError, match=r"other inputs or settings \(steps\)"):
        rayflow.train(pairs[0], tmp_path / "unbroken", steps=1, **options)


@pytest.mark.slow
def test_an_error_on_one_worker_stops_them_all(tmp_path, pairs):
    def take_over():
        while not (tmp_path / "rayflow.json").exists() or not (tmp_path / "checkpoints").exists():
            time.sleep(0.05)
        (tmp_path / "rayflow.json").write_text("{}")

    (tmp_path / "config.yaml").write_text("checkpoint_seconds: 0")
    threading.Thread(target=take_over, daemon=True).start()
    with pytest.raises(RayflowError, match="taken over"):
        rayflow.train(pairs[0], tmp_path, workers=2, config=tmp_path / "config.yaml")


def test_a_trial_run_is_a_model(tmp_path, pairs, town):
    on_interrupt = signal.getsignal(signal.SIGINT)
    manifest = rayflow.train(pairs[0], tmp_path, config="fork", steps=2)
    assert signal.getsignal(signal.SIGINT) is on_interrupt
    assert manifest["counts"] == {"generator_steps": 2}
    assert rayflow.panorama(town[0], *moved(36, 0), model=tmp_path).image.std() > 0
    with pytest.raises(InputError, match="the cluster has at most"):
        rayflow.train(pairs[0], tmp_path / "crowd", workers=1000)


def test_synthesis_is_scored_beside_baselines(tmp_path, pairs):
    scores = rayflow.evaluate("synthesis", pairs[0], tmp_path, lpips="none")
    given, mean = (
        scores["scores"]["model, heights given"],
        scores["scores"]["baseline: the mean panorama"],
    )
    # The photos were generated from these very heights.
    assert (
        given["psnr"] > mean["psnr"] + 3 and given["miou"] > mean["miou"] and given["sky_iou"] > 0.9
    )
    assert scores["held_out"] and scores["scores"]["model, from imagery"]["depth_error_m"] >= 0
    assert scores == json.loads((tmp_path / "scores.json").read_text())
    assert "| psnr" in (tmp_path / "scores.md").read_text()
    assert Image.open(tmp_path / "scores.png").width == 3 * 512


@pytest.mark.slow
def test_the_real_cvusa_pairs_are_localized_better_than_chance(tmp_path, data):
    for side in ("aerial", "ground"):
        (tmp_path / side).mkdir()
        for file in sorted((data / "pairs/cvusa" / side).glob("00001*")):
            (tmp_path / side / file.name).write_bytes(file.read_bytes())
    rayflow.pairs("cvusa", tmp_path, tmp_path / "pairs", test_share=1, actors=1)
    scores = rayflow.evaluate("localization", tmp_path / "pairs", tmp_path / "scores")
    assert scores["pose"]["pose, from imagery"]["median_m"] < scores["pose"]["chance"]["median_m"]
    assert {"window 128", "window variable, no tree"} <= scores["graph"].keys()
    assert scores["graph"]["window 256"]["top_1"] > scores["graph"]["window 256"]["chance_iou"]
    assert Image.open(tmp_path / "scores/scores.png").format == "PNG"


def test_londons_labels_and_heights_are_read(tmp_path, data):
    for file in (data / "pairs/london").glob("51.5092003*"):
        shutil.copy(file, tmp_path)
    rayflow.pairs("london", tmp_path, tmp_path / "pairs")
    (row,) = rows_of(tmp_path / "pairs").values()
    built = decoded(row["aerial_classes"]) == bits(BUILDING)
    assert row["has_aerial_labels"] and row["heading"] == pytest.approx(12.11, abs=0.01)
    assert np.median(decoded(row["height"])[built]) > 150


def test_panoramas_alone_make_examples_for_the_street_stage_only(tmp_path, pairs):
    rayflow.pairs("city", pairs[0].parent / "photos", tmp_path, test_share=0, actors=1)
    made = Pairs.open(Location(tmp_path))
    assert len(made.having("street", split="train")) == 5 and not len(
        made.having("aerial", split=None)
    )
    with pytest.raises(InputError, match="no panorama with an aerial picture"):
        rayflow.evaluate("synthesis", tmp_path, tmp_path / "scores")
    with pytest.raises(InputError, match="starts the satellite networks from scratch"):
        rayflow.train(tmp_path, tmp_path / "run", config="scratch")


def test_heights_become_labels(pairs):
    row = rows_of(pairs[0])["west.jpg"]
    built = decoded(row["aerial_classes"]) == bits(BUILDING)
    assert built.any() and np.median(decoded(row["height"])[built]) > 50
