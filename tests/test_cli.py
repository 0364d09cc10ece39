"""The command line, each run in its own process."""

import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from rayflow.cli import main
from rayflow.synthetic import Town
from tests.conftest import lacking
from tests.helpers import rows_of, snapshot

RAYFLOW = [sys.executable, "-m", "rayflow"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("generate missing.tif out", "missing.tif does not exist"),
        ("generate swapped.csv out", "swapped.csv cannot be read as a raster"),
        ("generate empty out", "empty holds no imagery"),
        ("generate town.tif swapped.csv", "swapped.csv is a file"),
        ("generate town.tif out --at swapped.csv", "latitude and longitude were swapped"),
        (
            "generate town.tif out --at far.csv",
            "far.csv: no point lies on the imagery, which is around 47.2",
        ),
        (
            "generate town.tif out --spacing 0.001",
            "--spacing: it should be greater than or equal to 1",
        ),
        ("generate town.tif out --spacing nan", "--spacing: it should be a finite number"),
        ("generate town.tif out --gsd 0.5", "--center and --gsd go together"),
        ("generate town.tif out --model empty", "not a rayflow model"),
        ("generate town.tif out --model paper", "ships without weights"),
        ("ingest town.tif out --dsm town.tif", "a height raster has one"),
        ("ingest town.tif out --roads town.tif", "cannot be read as a vector file"),
        ("ingest nowhere://town.tif out", "cannot be opened"),
        ("generate town.tif out --size 300", "--size: it should be 512 or 1024"),
        ("pairs city town.tif out", "has nothing to learn from"),
        ("pairs cvusa empty out", "is not laid out as cvusa is"),
        ("pairs paris empty out", "paris is not a layout"),
        ("train empty out", "not the output of `rayflow pairs`"),
        ("train empty out --config papr", "neither a file nor one of default"),
        ("evaluate speed empty out", "speed cannot be evaluated"),
        ("view empty", "not the output of `rayflow generate`"),
        ("submit -- generate town.tif out", "--address must be the cluster's dashboard"),
        ("submit --address http://127.0.0.1:1 -- view out", "Give one of ingest"),
        ("submit --address http://127.0.0.1:1 -- generate gone.tif out", "gone.tif does not exist"),
        ("submit --address http://127.0.0.1:1 -- ingest s3://a:b@c/d out", "holds a password"),
        ("export empty out", "not the output of `rayflow generate`"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_writes_nothing(
    tmp_path, town, monkeypatch, capsys, arguments, cause
):
    shutil.copy(town[0], tmp_path / "town.tif")
    (tmp_path / "swapped.csv").write_text(f"lat,lon\n{Town.lon},{Town.lat}")
    (tmp_path / "far.csv").write_text("lat,lon\n10,10")
    (tmp_path / "empty").mkdir()
    before = snapshot(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["rayflow", *arguments.split()])
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with pytest.raises(SystemExit) as exit:
        main()
    (message,) = capsys.readouterr().err.splitlines()
    assert exit.value.code == 2 and cause in message
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "command", ["generate a b", "localize a b c", "train a b", "pairs city a b"]
)
def test_a_refusal_waits_for_neither_torch_nor_ray(tmp_path, command):
    program = (
        "import sys; sys.modules.update(torch=None, ray=None); from rayflow.cli import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *command.split()], cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 2, done.stderr.decode()


@pytest.mark.slow
def test_the_demo_contacts_nothing_beyond_loopback(tmp_path):
    if not shutil.which("strace"):
        lacking("strace is not installed")
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
        "-s0",
        "-o",
        "calls",
    ]
    environment = os.environ | {"HOME": str(tmp_path)}
    done = subprocess.run(
        [*trace, *RAYFLOW, "demo"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    count = len(list((tmp_path / "rayflow-demo/export/panoramas").glob("*.jpg")))
    assert count > 50 and f"{count} panoramas" in done.stdout
    for page in ("export/index.html", "found-export/index.html"):
        assert page in done.stdout and (tmp_path / "rayflow-demo" / page).exists()
    addresses = set(
        re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "calls").read_text())
    )
    assert addresses and all(map(is_loopback, addresses)), addresses
    assert not (tmp_path / ".ray").exists()


def is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback


@pytest.mark.slow
def test_the_private_ray_is_closed_to_others_and_gone_after_ctrl_c(tmp_path):
    Town(blocks=5).write(tmp_path / "town.tif", tmp_path / "heights.tif")
    command = [*RAYFLOW, "generate", "town.tif", "out", "--spacing", "25", "--actors", "1"]
    with psutil.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        start_new_session=True,
        # A shell makes its background jobs ignore Ctrl-C, and these tests may be one.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as job:
        try:
            while not list((tmp_path / "out/panoramas").glob("part-*")):
                assert job.poll() is None, job.stderr.read().decode()
                time.sleep(0.05)
            processes = job.children(recursive=True)
            listening = {}
            for process in [job, *processes]:
                with suppress(psutil.NoSuchProcess):
                    sockets = [c.laddr for c in process.net_connections() if c.status == "LISTEN"]
                    listening |= dict.fromkeys(sockets, process.name())
                    if process.name().startswith("ray::MapWorker"):
                        process.suspend()  # holds the job unfinished, and cannot exit by itself
            assert listening and all(is_loopback(address.ip) for address in listening), listening
            port = next(address.port for address, name in listening.items() if name == "gcs_server")
            program = (
                f"from ray._raylet import GcsClient; "
                f"GcsClient(address='127.0.0.1:{port}').internal_kv_keys(b'', None)"
            )
            stranger = os.environ | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64}
            refusal = subprocess.run(
                [sys.executable, "-c", program], env=stranger, capture_output=True, text=True
            )
        finally:
            os.killpg(job.pid, signal.SIGINT)
            errors = job.communicate()[1].decode()
    assert refusal.returncode and "auth" in refusal.stderr.lower()
    assert job.returncode == 130 and "Traceback" not in errors
    assert all(
        process.status() == psutil.STATUS_ZOMBIE
        for process in psutil.wait_procs(processes, timeout=10)[1]
    )
    assert not (tmp_path / "out/manifest.json").exists()

    kept = snapshot(tmp_path / "out/panoramas")
    subprocess.run(command, cwd=tmp_path, check=True)
    assert {
        path: state for path, state in kept.items() if path.name.startswith("part-")
    }.items() < snapshot(tmp_path / "out/panoramas").items()
    ids = [row["id"] for row in rows_of(tmp_path / "out")]
    assert len(ids) == len(set(ids)) > 50
