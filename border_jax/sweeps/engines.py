"""Where jobs run: on this machine, or wherever Ray places them."""

import math
import os
from typing import Any

from border_jax.errors import ConfigError
from border_jax.sweeps.job import Ended, Job, Message, Share
from border_jax.sweeps.tasks import Checked

_GPU_MEMORY = 0.8  # All jobs on a card share this. Each process needs a little more than its part.
_SECONDS_A_POLL = 0.5
_PASSED_ON = ("PJRT_NPROC", "JAX_PLATFORMS")


class ThisMachine:
    default_jobs = 1

    def shares(self, jobs: int, checked: Checked) -> list[Share]:
        if checked.platform == "tpu" and jobs > 1:
            raise ConfigError("must be 1 on a TPU, which serves one process; train several seeds in one run", "jobs")
        cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
        size = max(1, len(cores) // jobs)
        return [
            Share(cores and [cores[(job * size + i) % len(cores)] for i in range(size)], _gpus(job, jobs, checked))
            for job in range(jobs)
        ]

    def start(self, packed: Any, share: Share) -> Job:
        return Job(packed, share)


def _gpus(job: int, jobs: int, checked: Checked) -> dict[str, str]:
    if checked.platform != "gpu":
        return {}
    visible, size = os.environ.get("CUDA_VISIBLE_DEVICES"), checked.devices_a_run
    names = visible.split(",") if visible else list(map(str, range(checked.n_devices)))
    groups = checked.n_devices // size
    variables = {"CUDA_VISIBLE_DEVICES": ",".join(names[job % groups * size :][:size])}
    if jobs > groups:
        whole = float(os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION", _GPU_MEMORY))
        variables["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{whole / math.ceil(jobs / groups):.3f}"
    return variables


class RayCluster:
    """A job gets one CPU, and whole GPUs where the cluster has any."""

    def __init__(self, ray: Any, devices_a_run: int) -> None:
        resources = ray.cluster_resources()
        gpus = devices_a_run if resources.get("GPU") and os.environ.get("JAX_PLATFORMS") != "cpu" else 0
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if gpus > max(node.get("GPU", 0) for node in nodes):
            raise ConfigError(f"is {gpus}, and no node of the cluster has so many GPUs", "devices")
        self._ray, self._remote = ray, ray.remote(num_cpus=1, num_gpus=gpus)(Job)
        self.default_jobs = max(1, int(resources["GPU"] // gpus if gpus else resources.get("CPU", 1)))

    def shares(self, jobs: int, checked: Checked) -> list[Share]:
        return [Share()] * jobs

    def start(self, packed: Any, share: Share) -> "_RayJob":
        variables = {"PJRT_NPROC": "1"} | {key: os.environ[key] for key in _PASSED_ON if os.environ.get(key)}
        return _RayJob(self._ray, self._remote.remote(packed, Share(variables=variables)))


class _RayJob:
    """A `Job` that a Ray actor holds."""

    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray, self._actor, self._answered = ray, actor, False
        self._reply = actor.poll.remote()

    def poll(self) -> list[Message]:
        try:
            if not self._ray.wait([self._reply], timeout=0)[0]:
                return []
            messages = self._ray.get(self._reply)
        except self._ray.exceptions.RayError as error:
            return [Ended(error=f"Ray lost its worker: {error}", lost=True)]
        self._reply, self._answered = self._actor.poll.remote(_SECONDS_A_POLL), True
        return messages

    def stop(self) -> None:
        if self._answered:
            self._actor.stop.remote()
        else:
            self.close()  # It may wait for a place for ever.

    def close(self) -> None:
        self._ray.kill(self._actor)


Engine = ThisMachine | RayCluster
