"""A Ray head and worker nodes on this machine's loopback, for the tests and the benchmarks."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil

from infra.local_s3 import free_ports

_OBJECT_STORE_BYTES = 1 << 29
# `ray start` joins a cluster only from a routable address, so this follows `ray.cluster_utils`.
_WORKER_NODE = """
import json, signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
ports = dict(min_worker_port=0, max_worker_port=0)
node = Node(RayParams(node_ip_address="127.0.0.1", **ports, **json.loads(sys.argv[1])), head=False)
signal.pause()
"""


class LocalCluster:
    """The head has no CPU for actors. Clients need `variables` in their environment."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(
            prefix="rf-", dir="/tmp", ignore_cleanup_errors=True
        )
        self.home, self.nodes = Path(self._folder.name), list[psutil.Popen]()
        self._ids: dict[int, set[str]] = {}
        # With this file in its home, a head does not ask the clouds where it runs.
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")
        port, dashboard = free_ports(2)
        self.address, self.url = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}"
        self.variables = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "",
            "RAY_worker_niceness": "0",
            "RAY_enable_worker_prestart": "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        ports = (
            f"--port={port}",
            f"--dashboard-port={dashboard}",
            "--min-worker-port=0",
            "--max-worker-port=0",
        )
        sizes = "--num-cpus=0", "--num-gpus=0", f"--object-store-memory={_OBJECT_STORE_BYTES}"
        self._start("ray", "start", "--head", "--block", f"--temp-dir={self.home}", *ports, *sizes)

    def add_node(self, cpus: int, gpus: int = 0) -> psutil.Popen:
        # Nodes that shared a folder would unpack a job's code over each other's.
        options = {
            "gcs_address": self.address,
            "temp_dir": tempfile.mkdtemp(prefix="", dir=self.home),
            "num_cpus": cpus,
            "num_gpus": gpus,
        }
        options |= {
            "object_store_memory": _OBJECT_STORE_BYTES,
            "dashboard_agent_listen_port": free_ports(1)[0],
        }
        return self._start(sys.executable, "-c", _WORKER_NODE, json.dumps(options))

    def _start(self, *command: str) -> psutil.Popen:
        log, before = self.home / f"node-{time.time()}.log", self.alive()
        variables = os.environ | self.variables | {"HOME": str(self.home)}
        with log.open("w") as file:
            node = psutil.Popen(command, env=variables, stdout=file, stderr=subprocess.STDOUT)
        self.nodes.append(node)
        deadline = time.monotonic() + 120
        # A count would not do: the head may notice an earlier node's death meanwhile.
        while not (joined := self.alive() - before):
            if node.poll() is not None or time.monotonic() > deadline:
                said = log.read_text()
                self.stop()
                raise RuntimeError(f"A Ray node did not start: {said}")
            time.sleep(0.3)
        self._ids[node.pid] = joined
        return node

    def alive(self) -> set[str]:
        """The ids of the nodes that the head takes to be up."""
        token = {"Authorization": f"Bearer {self.variables['RAY_AUTH_TOKEN']}"}
        request = urllib.request.Request(f"{self.url}/api/v0/nodes", headers=token)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request
            ) as reply:
                nodes = json.load(reply)["data"]["result"]["result"]
        except OSError:
            return set()
        return {node["node_id"] for node in nodes if node["state"] == "ALIVE"}

    def remove_node(self) -> None:
        """Kills the last node, and waits until the head has noticed."""
        node = self.nodes[-1]
        self.kill(node)
        while self.alive() & self._ids[node.pid]:
            time.sleep(0.3)

    def kill(self, node: psutil.Popen) -> None:
        """As if its machine had been taken away."""
        self.nodes.remove(node)
        with suppress(psutil.Error):
            for process in [*node.children(recursive=True), node]:
                with suppress(psutil.Error):
                    process.kill()
        node.wait()

    def stop(self) -> None:
        for node in self.nodes[::-1]:
            self.kill(node)
        self._folder.cleanup()
