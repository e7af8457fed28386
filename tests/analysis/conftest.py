import csv
import io
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from border_jax.cli import main
from border_jax.record import TensorboardRecorder


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_log():
    def write_log(folder, final, tag="eval_reward", steps=(10, 20)):
        recorder = TensorboardRecorder(folder)
        for step in steps:
            recorder.store(step, {tag: final * step / steps[-1], "env_steps": 1000 * step})
        recorder.close()

    return write_log


@pytest.fixture
def write_run(write_log):
    def write_run(folder, finals, **agent):
        """A run folder, with a final score for each seed."""
        for seed, final in finals.items():
            write_log(Path(folder, "tensorboard", f"seed_{seed}" if len(finals) > 1 else ""), final)
        config = {
            "seed": list(finals) if len(finals) > 1 else next(iter(finals)),
            "agent": {"name": "sac", "tau": 0.005, **agent},
            "trainer": {"model_dir": folder, "max_opts": 20},
            "recorders": [{"name": "mlflow", "tags": {"folder": folder}}],
        }
        Path(folder, "config.yaml").write_text(yaml.safe_dump(config))

    return write_run


@pytest.fixture
def cli(capsys, monkeypatch):
    def cli(*args):
        status = main(args)
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err, rows=list(csv.DictReader(io.StringIO(out))))

    monkeypatch.setattr(sys, "path", sys.path.copy())
    return cli
