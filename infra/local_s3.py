"""`python infra/local_s3.py FOLDER`: an S3 server on loopback, with a bucket called rayflow.

It runs SeaweedFS, which conda-forge has as `seaweedfs`. The tests use it too.
"""

import json
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import s3fs

BUCKET = "rayflow"
_SERVICES = ("master.port", "volume.port", "filer.port", "s3.port")


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


class LocalS3:
    """It can be stopped and started again, with the same address and the same objects."""

    def __init__(self, folder: Path) -> None:
        names = [name + kind for name in _SERVICES for kind in ("", ".grpc")]
        self.folder, self.ports = folder, dict(zip(names, free_ports(len(names)), strict=True))
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.ports['s3.port']}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "rayflow",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        endpoint, region, key, secret, _ = self.variables.values()
        self.fs = s3fs.S3FileSystem(
            endpoint_url=endpoint,
            key=key,
            secret=secret,
            client_kwargs={"region_name": region},
            use_listings_cache=False,
        )
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        credentials = [{"accessKey": key, "secretKey": secret}]
        identity = {"name": key, "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start(self) -> None:
        command = [
            *(
                "weed",
                "server",
                "-s3",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
                f"-dir={self.folder}",
            ),
            *("-master.telemetry=false", "-master.volumeSizeLimitMB=1024", "-volume.max=100"),
            *("-s3.port.iceberg=0", f"-s3.config={self.folder / 's3.json'}"),
            *(f"-{name}={port}" for name, port in self.ports.items()),
        ]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        deadline = time.monotonic() + 90
        while not self._listening():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"SeaweedFS did not start. See {self.folder / 'log'}.")
            time.sleep(0.2)
        if not self.fs.exists(BUCKET):
            self.fs.mkdir(BUCKET)

    def _listening(self) -> bool:
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.ports["s3.port"]))

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


if __name__ == "__main__":
    server = LocalS3(Path(sys.argv[1]))
    server.start()
    settings = server.folder / "env"
    settings.write_text("".join(f"export {n}={value}\n" for n, value in server.variables.items()))
    print(f"s3://{BUCKET} is up until you press Ctrl-C. In another shell, run: . {settings}")
    try:
        server.process.wait()
    except KeyboardInterrupt:
        server.process.wait()  # it got the signal too, and is writing its files out
