"""What a run says about its device."""

import dataclasses
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from border_jax.cli import main
from border_jax.training.planning.machine import advise_on_device
from tests.support.runs import tiny, write_config
from tests.support.sources import planned


def add_plugin(monkeypatch):
    Path("jax_cuda12_plugin-1.0.dist-info").mkdir()
    Path("jax_cuda12_plugin-1.0.dist-info/METADATA").write_text("Name: jax-cuda12-plugin\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(Path.cwd())


def add_gpu(monkeypatch):
    Path("nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA L4 (UUID: GPU-0)'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)


@pytest.mark.parametrize(("platforms", "warned"), [("", True), ("cpu", False)])
@pytest.mark.parametrize(
    ("add", "words"),
    [(add_plugin, ["jax-cuda12-plugin is installed, but"]), (add_gpu, ["NVIDIA L4", 'install "border-jax[cuda13]"'])],
)
def test_an_accelerator_that_goes_unused_is_a_warning(add, words, platforms, warned, monkeypatch, caplog, capsys):
    add(monkeypatch)
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    assert main(["check", write_config(tiny())]) == 0
    assert "device_kind: cpu" in capsys.readouterr().err
    assert {word in caplog.text for word in words} == {warned}


@pytest.mark.parametrize(
    ("overrides", "hinted"), [({}, True), ({"env.backend": "jax"}, False), ({"agent.hidden": [256]}, False)]
)
def test_a_small_network_on_a_host_env_gets_a_hint_on_a_gpu(overrides, hinted, caplog):
    caplog.set_level("INFO", "border_jax")
    plan = planned(overrides)
    on_gpu = dataclasses.replace(plan.layout, devices=(SimpleNamespace(platform="gpu"),))
    advise_on_device(dataclasses.replace(plan, layout=on_gpu))
    assert ("set JAX_PLATFORMS=cpu" in caplog.text) == hinted
