"""Two real processes on loopback, and the helpers that tell them apart."""

import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.support.runs import COMMAND, assert_same_bits, command, logged, saved_arrays, tiny, write_config

pytestmark = pytest.mark.timeout(600)
ONE_CPU = {"JAX_NUM_CPU_DEVICES": "1"}
CONFIG = tiny("dqn", {"devices": "all", "env.num_envs": 2, "trainer.save_interval": 20})
ENDLESS = "trainer.max_opts=1000000"


@contextmanager
def two_processes(folder, *overrides):
    """Training into `folder`/run, with their output in `folder`/0.log and 1.log."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    train = [*COMMAND, "train", write_config(CONFIG, folder / "experiment.yaml"), *overrides, "--out", "run"]
    processes = []
    try:
        for rank in range(2):
            cluster = ["--coordinator", address, "--num-processes", "2", "--process-id", str(rank)]
            with (folder / f"{rank}.log").open("w") as log:
                options = {"cwd": folder, "env": os.environ | ONE_CPU, "stdout": log, "stderr": log}
                processes.append(subprocess.Popen([*train, *cluster], **options))
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def last_step(run):
    return max((int(path.name) for path in run.glob("checkpoints/[0-9]*")), default=0)


def wait_for_a_save(processes, folder):
    before = last_step(folder / "run")
    while last_step(folder / "run") == before:
        assert all(process.poll() is None for process in processes), (folder / "0.log").read_text()
        time.sleep(0.05)


@pytest.fixture(scope="module")
def eventful(tmp_path_factory):
    """One run that is signalled, killed and then finished, and what was seen on the way."""
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip("gloo listens on the address of the host's name, which is not loopback here")
    folder = tmp_path_factory.mktemp("two-processes")
    seen = {"run": folder / "run"}
    with two_processes(folder, ENDLESS) as processes:
        wait_for_a_save(processes, folder)
        sockets = [each for process in processes for each in psutil.Process(process.pid).net_connections()]
        seen["addresses"] = {ipaddress.ip_address(each.laddr.ip) for each in sockets}
        processes[1].send_signal(signal.SIGTERM)
        seen["signalled"] = [process.wait(120) for process in processes]
    seen["logs"] = [(folder / f"{rank}.log").read_text() for rank in range(2)]
    seen["summary"] = json.loads((folder / "run/summary.json").read_text())
    seen["event_files"] = list(folder.glob("run/tensorboard/*"))
    seen["stopped_at"] = last_step(folder / "run")

    with two_processes(folder, ENDLESS) as processes:
        wait_for_a_save(processes, folder)
        processes[1].kill()
        seen["survivor"] = processes[0].wait(90)

    seen["end"] = last_step(folder / "run") // 20 * 20 + 40
    with two_processes(folder, f"trainer.max_opts={seen['end']}") as processes:
        assert [process.wait(300) for process in processes] == [0, 0], (folder / "0.log").read_text()
    return seen


def test_a_loopback_coordinator_keeps_every_socket_on_loopback(eventful):
    addresses = {getattr(address, "ipv4_mapped", None) or address for address in eventful["addresses"]}
    assert addresses and all(address.is_loopback for address in addresses)


def test_only_the_main_process_logs_and_records(eventful):
    main, other = eventful["logs"]
    assert "[rank 0]" in main and "Devices: 2 x cpu" in main and "eval_reward" in main
    assert "INFO" not in other
    assert "[rank 1]" not in (eventful["run"] / "train.log").read_text()
    assert len(eventful["event_files"]) == 1


def test_a_signal_to_one_process_stops_both_with_a_save_of_that_step(eventful):
    assert eventful["signalled"] == [128 + signal.SIGTERM] * 2
    assert eventful["summary"]["status"] == "interrupted"
    assert eventful["summary"]["opt_steps"] == eventful["stopped_at"]


def test_killing_one_process_ends_the_other_with_a_failure(eventful):
    assert eventful["survivor"] != 0


def test_a_run_that_was_signalled_and_killed_ends_on_the_same_bits(eventful, tmp_path):
    with two_processes(tmp_path, f"trainer.max_opts={eventful['end']}") as processes:
        assert [process.wait(300) for process in processes] == [0, 0]
    assert_same_bits(saved_arrays(eventful["run"]), saved_arrays("run"))
    assert logged(eventful["run"], "loss_critic") == logged("run", "loss_critic")


@pytest.mark.slow
def test_programs_that_are_compiled_to_repeat_run_on_two_processes(eventful, tmp_path, accelerator_path):
    with two_processes(tmp_path, "trainer.max_opts=20") as processes:
        assert [process.wait(300) for process in processes] == [0, 0], (tmp_path / "0.log").read_text()
    assert logged("run", "loss_critic")[0] == pytest.approx(logged(eventful["run"], "loss_critic")[0], rel=1e-3)


def test_each_process_steps_its_own_env(eventful):
    rows = saved_arrays(eventful["run"])["transitions.obs"]
    assert len(rows) == 2 and not np.isin(rows[0, ..., 0], rows[1, ..., 0]).any()


def test_the_policy_of_two_processes_plays_on_one_cpu(eventful):
    done = command("eval", eventful["run"], "--episodes", 2, "--json", env=os.environ | ONE_CPU)
    assert len(json.loads(done.stdout)["returns"]) == 2


def test_host_envs_refuse_to_resume_on_another_number_of_processes(eventful):
    two_cpus = os.environ | {"JAX_NUM_CPU_DEVICES": "2"}
    done = command("train", write_config(CONFIG), ENDLESS, "--out", eventful["run"], status=2, env=two_cpus)
    assert "2 processes, not 1" in done.stderr


def test_a_process_id_beyond_the_number_of_processes_exits_2():
    cluster = ["--coordinator", "127.0.0.1:1", "--num-processes", 2, "--process-id", 2]
    done = command("train", write_config(CONFIG), *cluster, status=2)
    assert "cannot join the other processes" in done.stderr and not Path("runs").exists()


def test_a_lone_process_is_the_main_one_without_importing_jax():
    program = (
        "import sys; from border_jax.distributed import *; "
        "print(is_distributed(), get_rank(), get_world_size(), is_main_process(), 'jax' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False 0 1 True False\n"
