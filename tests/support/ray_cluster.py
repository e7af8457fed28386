"""A real Ray cluster of two nodes that reaches nothing but loopback."""

import os
import secrets
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import psutil


@contextmanager
def loopback_only():
    """Variables for any process that starts or joins a cluster.

    Even with its statistics off, Ray reports that they are off, and asks the clouds' metadata addresses where it runs
    unless it finds a cluster config in the home folder. The proxy keeps any other request here, and fails the test.
    """
    with (
        TemporaryDirectory(prefix="ray") as home,
        socket.create_server(("127.0.0.1", 0)) as proxy,
        socket.socket() as deaf,
    ):
        deaf.bind(("127.0.0.1", 0))
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0")
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        yield {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or 127.0.0.1 is replaced by the outward address
            "http_proxy": address,
            "https_proxy": address,
            "no_proxy": "127.0.0.1,localhost",
        }
        proxy.setblocking(False)
        with suppress(BlockingIOError):
            raise AssertionError(f"Ray asked for {proxy.accept()[0].recv(200)}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_tree(pid):
    with suppress(psutil.NoSuchProcess):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


@contextmanager
def two_nodes():
    """Its `address`, the `environment` in which to join it, and `lose_a_node`."""
    with loopback_only() as variables:
        environment = os.environ | variables
        with subprocess.Popen([sys.executable, __file__], env=environment, stdin=PIPE, stdout=PIPE) as keeper:
            try:
                address, raylet = keeper.stdout.readline().decode().split()
                yield SimpleNamespace(
                    address=address, environment=environment, lose_a_node=lambda: kill_tree(int(raylet))
                )
            finally:
                kill_tree(keeper.pid)


def _keep_two_nodes():
    from ray.cluster_utils import Cluster

    cluster, quick = Cluster(), {"health_check_period_ms": 500, "health_check_failure_threshold": 3}
    for index in range(2):
        os.environ["TEST_NODE"] = str(index)
        node = cluster.add_node(
            num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, _system_config={} if index else quick
        )
    print(cluster.address, node.all_processes["raylet"][0].process.pid, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _keep_two_nodes()
