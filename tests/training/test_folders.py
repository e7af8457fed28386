"""Run folders as they are really named, moved, shared and mounted."""

import errno
import fcntl
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

import border_jax as bj
from border_jax.checkpoint import lookup
from border_jax.cli import main
from border_jax.training import compilation_cache
from border_jax.training.run_folder import lock
from tests.support.faulty import TRAPPED, Scores
from tests.support.runs import COMMAND, command, saved_steps, tiny, write_config

CONFIG = tiny(overrides={"trainer.save_interval": 20})


@pytest.mark.parametrize("name", ["runs/hidden=[64,64]", "a*b?c #1 %20 {x}|ü", "./gs:/bucket/run"])
def test_any_path_works(name):
    bj.train(CONFIG, {"trainer.max_opts": 20}, out=name)
    assert bj.train(CONFIG, out=name)["opt_steps"] == bj.load_policy(name, "last").opt_steps == 60


def test_a_checkpoint_that_does_not_open_is_not_reported_and_rotates_nothing_away(monkeypatch):
    bj.train(CONFIG, {"trainer.max_opts": 20}, out="run")
    monkeypatch.setattr("orbax.checkpoint.PyTreeCheckpointHandler.finalize", lambda *arguments, **options: None)
    with pytest.raises(bj.CheckpointError, match="cannot save a checkpoint"):
        bj.train(CONFIG, {"trainer.keep_checkpoints": 1}, out="run")
    assert saved_steps() == [20]


def test_a_url_never_becomes_a_local_folder(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "obstore", None)
    path = write_config(CONFIG)
    for url, advice in [("s3://bucket/run", "border-jax[cloud]"), ("az://bucket/run", "an s3:// or gs:// URL")]:
        for arguments in (["train", path, "--out", url], ["eval", url]):
            assert main(arguments) == 2 and advice in capsys.readouterr().err
    for write in (bj.TensorboardRecorder, bj.TrainerConfig().save):
        with pytest.raises(bj.ConfigError, match="is a URL"):
            write("s3://bucket/file")
    assert list(Path().iterdir()) == [Path(path)]


def test_a_dataset_may_move_and_its_content_decides():
    rng = np.random.default_rng(0)
    columns = {"observations": rng.normal(size=(99, 4)), "actions": rng.integers(2, size=99), "terminals": np.zeros(99)}
    Path("job_2").mkdir()
    for path, reward in [("d.npz", 0), ("job_2/d.npz", 0), ("other.npz", 1)]:
        np.savez(path, **columns, rewards=np.full(99, reward))
    for max_opts, path in enumerate(["d.npz", "./d.npz", "job_2/d.npz"], 1):
        assert bj.train(CONFIG, {"dataset": path, "trainer.max_opts": max_opts}, out="run")["exact"]
    with pytest.raises(bj.ConfigError, match="the content of dataset has changed"):
        bj.train(CONFIG, {"dataset": "other.npz"}, out="run")


def test_init_from_may_be_respelled_but_not_name_another_run():
    for parent in ("parent", "stranger"):
        bj.train(CONFIG, {"trainer.max_opts": 1}, out=parent)
    for max_opts, spelling in enumerate(["parent", "./parent/"], 1):
        assert bj.train(CONFIG, {"init_from": spelling, "trainer.max_opts": max_opts}, out="run")["exact"]
    with pytest.raises(bj.ConfigError, match=r"init_from.run was .* and is now \"stranger\""):
        bj.train(CONFIG, {"init_from": "stranger"}, out="run")


@pytest.mark.parametrize("also_gone", ["run/summary.json", "run/.saved"])
def test_a_run_whose_checkpoints_were_deleted_does_not_start_again(also_gone):
    bj.train(CONFIG, out="run")
    shutil.rmtree("run/checkpoints")
    Path(also_gone).unlink()
    with pytest.raises(bj.ConfigError, match=r"checkpoints are gone.*Put checkpoints/ back, or choose another folder"):
        bj.train(CONFIG, out="run")
    assert len(list(Path("run/tensorboard").iterdir())) == 1


@pytest.mark.parametrize(
    "part", ["checkpoints/60/agent", "checkpoints/60/manifest/metadata", "checkpoints/60", "replay"]
)
@pytest.mark.slow
def test_what_may_not_be_read_is_not_called_damaged(part):
    bj.train(CONFIG, out="run")
    Path("run", part).chmod(0)
    # Root reads anything, unless it gives that right up.
    prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    done = subprocess.run(
        [*prefix, *COMMAND, "train", write_config(CONFIG), "--out", "run"], capture_output=True, text=True
    )
    Path("run", part).chmod(0o700)
    assert done.returncode == 1 and "Permission denied" in done.stderr and "damaged" not in done.stderr
    assert saved_steps() == [60, 40, 20]


def test_a_reader_that_meets_a_rotation_reads_the_newer_checkpoint(caplog):
    config = tiny(overrides={"trainer.keep_checkpoints": 1})
    bj.train(config, {"trainer.max_opts": 20}, out="run")

    def read_late(checkpoint):
        bj.train(config, out="run")
        checkpoint.read_arrays("policy")
        return checkpoint.info["opt_steps"]

    assert lookup.read_run("run", "last", read_late) == 60 and "damaged" not in caplog.text


@pytest.fixture
def without_flock(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.5)


def test_without_flock_a_live_trainer_keeps_others_out_and_one_that_died_elsewhere_does_not(without_flock):
    leases = []

    def start_another(step, record):
        leases.append(Path("run/.lease").read_text())
        with pytest.raises(bj.ConfigError, match="in use by another trainer"):
            bj.train(CONFIG, out="run")
        return True

    bj.train(CONFIG, out="run", on_eval=start_another)
    Path("run/.lease").write_text(leases[0].replace(socket.gethostname(), "another-node"))
    assert bj.train(CONFIG, out="run")["status"] == "finished"


def test_a_trainer_that_has_lost_its_lease_writes_no_more(without_flock):
    def lose_it(step, record):
        if step == 40:
            while not saved_steps():
                time.sleep(0.01)
            Path("run/.lease").unlink()

    with pytest.raises(bj.CheckpointError, match="another trainer has taken over"):
        bj.train(CONFIG, out="run", on_eval=lose_it)
    assert saved_steps() == [20] and json.loads(Path("run/summary.json").read_text())["status"] == "running"


def test_a_tie_goes_to_the_later_policy():
    config = bj.TrainerConfig(max_opts=4, warmup_period=20, eval_interval=1, model_dir="run")
    trainer = bj.Trainer.build(config, bj.EnvConfig("CartPole-v1"), replay_buffer_config=bj.ReplayBufferConfig(100))
    trainer.train(bj.DQN(hidden=(8,), batch_size=8), evaluator=Scores({1: 500, 2: 9, 3: 500, 4: 499}))
    assert bj.load_policy("run").opt_steps == 3


@pytest.mark.slow
def test_a_torn_entry_of_the_compilation_cache_is_replaced_and_the_oldest_give_way(tmp_path):
    bj.train(CONFIG, out="run")
    env = {key: value for key, value in os.environ.items() if key != "JAX_COMPILATION_CACHE_DIR"}
    env["XDG_CACHE_HOME"] = str(tmp_path)
    scores = command("eval", "run", env=env).stdout
    entry = max(Path("border-jax").glob("*-cache"), key=lambda path: path.stat().st_size)
    whole = entry.stat().st_size
    os.truncate(entry, whole // 2)
    with Path("border-jax/old-cache").open("wb") as file:
        file.truncate(compilation_cache.MAX_BYTES)
    os.utime("border-jax/old-cache", (0, 0))
    done = command("eval", "run", env=env)
    assert (done.stdout, done.stderr) == (scores, "")
    assert entry.stat().st_size > 0.9 * whole and not Path("border-jax/old-cache").exists()


def test_the_library_caches_its_own_programs_and_none_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    shared = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        before = dict(jax.config.values)
        bj.train(CONFIG, {"trainer.max_opts": 1}, out="run")
        entries = list(Path("border-jax").iterdir())
        jax.jit(lambda x: 3 * x + 17)(1.0)
        assert entries and list(Path("border-jax").iterdir()) == entries and jax.config.values == before
    finally:
        jax.config.update("jax_compilation_cache_dir", shared)
        reset_cache()


@pytest.mark.slow
def test_an_mlflow_server_that_fails_does_not_hold_up_the_save_after_sigterm():
    """MLflow retries for four minutes."""
    pytest.importorskip("mlflow")

    class Unavailable(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503)

    bj.train(config := tiny(overrides=TRAPPED), {"trainer.max_opts": 1}, out="run")
    with ThreadingHTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        path = write_config(
            config | {"recorders": [{"name": "mlflow", "uri": f"http://127.0.0.1:{server.server_port}"}]}
        )
        done = command(
            "train", path, "--out", "run", status=143, env=os.environ | {"TRAP": "SIGTERM training 30"}, timeout=120
        )
        server.shutdown()
    assert "MlflowRecorder does not answer" in done.stderr and saved_steps()[0] > 1
