"""The short examples, at a tiny size."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import border_jax as bj
from border_jax.cli import main

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(name, **size):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](**size)


def test_own_env(capsys):
    run("own_env", max_opts=10)
    assert re.fullmatch(r"step 10: \d+% of goals reached\ntowards the upper right: \[.+\]\n", capsys.readouterr().out)
    assert bj.load_policy("runs/reach").opt_steps == 10


def test_own_network(capsys):
    run("own_network", max_opts=10)
    assert re.fullmatch(r"step 10: return \d+\nwhen the pole leans right: [01]\n", capsys.readouterr().out)


@pytest.mark.slow
def test_the_first_releases_example_of_an_algorithm_still_learns(capsys):
    runpy.run_path(str(Path(__file__).parent / "fixtures" / "algorithm_of_0_1_0.py"))["main"](max_opts=6_000)
    assert max(map(int, re.findall(r"return (\d+)", capsys.readouterr().out))) > 100


@pytest.mark.optimized
@pytest.mark.slow
def test_new_algorithm_learns(capsys):
    run("new_algorithm", max_opts=6_000)
    assert max(map(int, re.findall(r"return (-\d+)", capsys.readouterr().out))) > -400


@pytest.mark.optimized
def test_hindsight_bits_learns(capsys):
    run("hindsight_bits")
    assert float(re.findall(r"([\d.]+)%", capsys.readouterr().out)[-1]) > 80


def test_new_algorithm_is_an_agent_of_the_command_line(capsys, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    arguments = ["agent.name=new_algorithm:CrossQ", "agent.momentum=0.1", "replay.per_config={}"]
    assert main(["check", "sac_pendulum", *arguments]) == 0
    assert "momentum: 0.1" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.optimized
def test_vouchers_go_to_the_keenest_fifth():
    done = subprocess.check_output([sys.executable, EXAMPLES / "vouchers_on_a_budget.py"], text=True)
    assert float(done.split()[-1]) == pytest.approx(0.82, abs=0.04)


def test_by_hand(capsys):
    run("by_hand", max_opts=100)
    steps = [int(step) for step in re.findall(r"step (\d+): mean return", capsys.readouterr().out)]
    assert steps and steps == sorted(set(steps)) and steps[-1] <= 100
