import json
import shutil
import socket
import subprocess
import time

import pytest
import s3fs

from tests.conftest import lacking


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


@pytest.fixture(scope="module")
def s3_port():
    (port,) = free_ports(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_ACCESS_KEY_ID", "tester")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-secret")
        yield port


@pytest.fixture
def s3(s3_port, tmp_path):
    """A real S3 server on loopback, with an empty bucket called `bucket`."""
    if not shutil.which("weed"):
        lacking("SeaweedFS (`weed`, from conda-forge) is not installed")
    credentials = [{"accessKey": "tester", "secretKey": "not-a-secret"}]
    identity = {"name": "tester", "credentials": credentials, "actions": ["Admin"]}
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        "master.port",
        "master.port.grpc",
        "volume.port",
        "volume.port.grpc",
        "filer.port",
        "filer.port.grpc",
        "s3.port.grpc",
    ]
    command = [
        *("weed", "server", "-s3", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", f"-dir={tmp_path}"),
        *("-master.telemetry=false", "-master.volumeSizeLimitMB=16", "-volume.max=50"),
        *(f"-s3.port={s3_port}", "-s3.port.iceberg=0", f"-s3.config={tmp_path / 's3.json'}"),
        *(f"-{name}={port}" for name, port in zip(names, free_ports(len(names)), strict=True)),
    ]
    with (
        (tmp_path / "log").open("w") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            deadline = time.monotonic() + 60
            while socket.socket().connect_ex(("127.0.0.1", s3_port)):
                assert server.poll() is None and time.monotonic() < deadline, (
                    tmp_path / "log"
                ).read_text()
                time.sleep(0.2)
            store = s3fs.S3FileSystem(use_listings_cache=False, skip_instance_cache=True)
            store.mkdir("bucket")
            yield store
        finally:
            server.kill()
