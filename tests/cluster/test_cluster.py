"""Jobs on a real head with two worker nodes, against a real S3 server, while things break."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pyarrow.dataset
import pytest

from infra.local_cluster import LocalCluster
from rayflow.synthetic import Town
from tests.helpers import write_points

pytestmark = pytest.mark.slow
ROOT, STORE = Path(__file__).parents[2], "s3://rayflow/cluster"
POINTS = [(x, y) for x in range(-390, 391, 18) for y in range(-396, 397, 72)]


@pytest.fixture(scope="module")
def cluster(s3_server):
    cluster = LocalCluster()
    try:
        for _ in range(2):
            cluster.add_node(cpus=2, gpus=1)  # logical GPUs
        yield cluster
    finally:
        cluster.stop()


class Job:
    def __init__(self, cluster, command, **variables):
        self.process = subprocess.Popen(
            command,
            env=os.environ | cluster.variables | variables,
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    @classmethod
    def submitted(cls, cluster, words, **variables):
        submit = [sys.executable, "-m", "rayflow", "submit", "--address", cluster.url, "--"]
        return cls(cluster, submit + words.split(), **variables)

    def ends(self, status=0):
        log = self.process.communicate(timeout=600)[0]
        assert self.process.returncode == status and "Traceback" not in log, log
        return log

    def until(self, condition):
        while not (result := condition()):
            assert self.process.poll() is None, self.process.stdout.read()
            time.sleep(0.2)
        return result


@pytest.fixture(scope="module")
def city(cluster, s3_server, tmp_path_factory):
    """Ingested with plain `ray job submit` and a job file."""
    folder = tmp_path_factory.mktemp("town")
    Town(blocks=12).write(folder / "imagery.tif", folder / "heights.tif")
    write_points(folder / "points.csv", POINTS)
    for file in folder.iterdir():
        s3_server.fs.put_file(str(file), f"{STORE}/{file.name}")
    job = {"arguments": [f"{STORE}/imagery.tif", f"{STORE}/city"], "dsm": f"{STORE}/heights.tif"}
    s3_server.fs.pipe_file(f"{STORE}/ingest.json", json.dumps(job).encode())
    submit = ["ray", "job", "submit", "--address", cluster.url, "--working-dir", ".", "--"]
    Job(cluster, [*submit, "python", "jobs/ingest.py", f"{STORE}/ingest.json"]).ends()
    return f"{STORE}/city"


def parts(s3, out):
    with suppress(FileNotFoundError):
        return {
            p["name"]: (p["ETag"], p["LastModified"])
            for p in s3.fs.ls(f"{out}/panoramas", detail=True)
        }
    return {}


def manifest(s3, out):
    return json.loads(s3.fs.cat_file(f"{out}/manifest.json"))


def processes(node, word):
    found = []
    for process in node.children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * (word in " ".join(process.cmdline()))
    return found


def kill_actor(cluster, s3):
    next(actor for node in cluster.nodes for actor in processes(node, "ray::MapWorker")).kill()


def kill_node(cluster, s3):
    cluster.kill(cluster.nodes[-1])


def kill_driver(cluster, s3):
    for process in processes(cluster.nodes[0], "-m rayflow generate"):
        process.kill()


def outage(cluster, s3):
    s3.process.terminate()  # it writes out what it has acknowledged, as a real store would have
    s3.process.wait()
    time.sleep(20)
    s3.start()


@pytest.mark.parametrize("fault", [kill_actor, kill_driver, outage, kill_node])
def test_every_row_is_written_once_through_a_fault(cluster, s3, city, fault):
    out = f"{STORE}/{fault.__name__}"
    command = f"generate {city} {out} --at {STORE}/points.csv"
    job = Job.submitted(cluster, command)
    committed = job.until(lambda: parts(s3, out))
    assert not s3.fs.exists(f"{out}/manifest.json")
    fault(cluster, s3)
    if fault is kill_driver:
        job.process.communicate()
        assert job.process.returncode and not s3.fs.exists(f"{out}/manifest.json")
        job = Job.submitted(cluster, command)
    job.ends()
    if fault is kill_node:
        cluster.add_node(cpus=2, gpus=1)

    table = pyarrow.dataset.dataset(f"{out[5:]}/panoramas", filesystem=s3.fs).to_table(
        ["id", "status"]
    )
    assert sorted(table["id"].to_pylist()) == sorted(f"p{n}" for n in range(len(POINTS)))
    assert manifest(s3, out)["counts"]["ok"] == len(POINTS)
    assert committed.items() < parts(s3, out).items()


def test_gpu_jobs_get_their_own_devices_and_localization_runs_beside_them(cluster, s3, city):
    out = f"{STORE}/beside"
    Job.submitted(cluster, f"generate {city} {out}-few --spacing 300").ends()
    rows = pyarrow.dataset.dataset(f"{out[5:]}-few/panoramas", filesystem=s3.fs).head(3).to_pylist()
    for n, row in enumerate(rows):
        s3.fs.pipe_file(f"{STORE}/photos/{n}.jpg", row["image"])
    table = "".join(f"\n{n}.jpg,{row['lat']},{row['lon']},0,20" for n, row in enumerate(rows))
    s3.fs.pipe_file(f"{STORE}/photos/list.csv", f"photo,lat,lon,heading,radius{table}".encode())
    Job.submitted(
        cluster,
        f"pairs city {city} {STORE}/photos/list.csv {STORE}/pairs --sky-overlap 0 --actors 1",
    ).ends()

    s3.fs.pipe_file(f"{STORE}/long.yaml", b"checkpoint_seconds: 1\nsatellite: {steps: 100000}")
    for name, command, started in (
        ("generation", f"generate {city} {out} --spacing 2", f"{out}/panoramas"),
        (
            "training",
            f"train {STORE}/pairs {STORE}/long --workers 2 --config {STORE}/long.yaml",
            f"{STORE}/long/checkpoints",
        ),
    ):
        holder = Job.submitted(cluster, command)
        holder.until(lambda path=started: s3.fs.exists(path))
        Job.submitted(
            cluster, f"localize {city} {STORE}/photos/list.csv {STORE}/by-{name} --actors 1"
        ).ends()
        assert holder.process.poll() is None, f"{name} still held its GPUs"
        found = manifest(s3, f"{STORE}/by-{name}")
        assert found["counts"]["photos"] == 3 and found["timings"]["devices"][0].endswith("cpu")
        for process in processes(cluster.nodes[0], "-m rayflow"):
            process.kill()
        holder.process.communicate()

    Job.submitted(cluster, f"train {STORE}/pairs {STORE}/model --workers 2 --steps 1").ends()
    assert manifest(s3, f"{STORE}/model")["timings"]["gpus_per_worker"] == 1
    Job.submitted(
        cluster, f"generate {city} {out}-two --at {STORE}/points.csv --model {STORE}/model"
    ).ends()
    devices = manifest(s3, f"{out}-two")["timings"]["devices"]
    assert len(set(devices)) == len(devices) == 2 and all(" gpu " in device for device in devices)


def test_the_pool_grows_when_a_node_joins(cluster, s3, city):
    cluster.remove_node()
    out = f"{STORE}/grown"
    # The job is far longer than any machine needs to add a node, and is never finished.
    job = Job.submitted(cluster, f"generate {city} {out} --spacing 1")
    job.until(lambda: parts(s3, out))
    cluster.add_node(cpus=2, gpus=1)
    try:
        job.until(lambda: all(processes(node, "(_Actor)).submit") for node in cluster.nodes[1:]))
        assert len(cluster.nodes) == 3
    finally:
        for process in processes(cluster.nodes[0], "-m rayflow"):
            process.kill()
        job.process.communicate()


def test_refusals_come_back_as_status_2(cluster, s3, city, tmp_path):
    for command, cause in (
        (f"generate {STORE}/gone.tif {STORE}/no", "does not exist"),
        (f"train {STORE}/city {STORE}/no", "not the output of"),
    ):
        assert cause in Job.submitted(cluster, command).ends(2)
    stranger = Job.submitted(cluster, f"generate {city} {STORE}/no", RAY_AUTH_TOKEN="0" * 64)
    assert "cannot be used" in stranger.ends(2)


def test_a_path_that_the_cluster_cannot_see_is_refused_up_front(cluster, s3, city, tmp_path):
    """The client gets a disk of its own, which is also too small for a run."""
    if subprocess.run(["unshare", "-m", "true"], capture_output=True).returncode:
        pytest.skip("this user cannot make a mount namespace")

    def on_own_disk(command):
        script = f'mount -t tmpfs -o size=1m none "$0" && "$1" -m rayflow {command}'
        script += '; status=$?; ls "$0"/*; exit $status'
        return Job(cluster, ["unshare", "-m", "sh", "-c", script, tmp_path, sys.executable])

    assert "cannot see" in on_own_disk(
        f'submit --address {cluster.url} -- generate {city} "$0/out"'
    ).ends(2)
    log = on_own_disk(f'generate {city} "$0/out" --actors 1').ends(1)
    assert "the disk is full" in log and "manifest.json" not in log
