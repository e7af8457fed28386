"""Python and XLA's worker share a core during a chunk of cheap steps, and at no other time."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux, and two cores"
)

PROGRAM = """
import json, os, time
import jax
from border_jax.backend.one_core import OneCore
from border_jax.backend.own_client import xla_workers

def cores():
    return [sorted(os.sched_getaffinity(thread)) for thread in (0, *xla_workers())]

def during(one_core, env_seconds, then=lambda: None):
    with one_core.for_chunk(env_seconds):
        seen = cores()
        then()
    return seen

jax.devices()
seen = {"before": cores(), "slow env": during(OneCore(xla_workers()), 0.01)}
one_core = OneCore(xla_workers())
seen["cheap env"] = during(one_core, 1e-5, lambda: time.sleep(0.1))
seen["crowded"], seen["again"] = during(one_core, 1e-5), during(one_core, 1e-5)
try:
    during(OneCore(xla_workers()), 1e-5, lambda: 1 / 0)
except ZeroDivisionError:
    seen["after a failure"] = cores()
print(json.dumps(seen))
"""


def cores_seen(workers):
    environment = os.environ | {"PJRT_NPROC": str(workers), "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    return json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM], env=environment))


def test_one_worker_joins_python_for_cheap_steps_alone():
    seen = cores_seen(workers=1)
    for caller, worker in (seen.pop("cheap env"), seen.pop("again")):
        assert caller == worker and len(caller) == 1
    assert list(seen.values()) == [[sorted(os.sched_getaffinity(0))] * 2] * 4


def test_several_workers_keep_all_cores():
    assert list(cores_seen(workers=2).values()) == [[sorted(os.sched_getaffinity(0))] * 3] * 6
