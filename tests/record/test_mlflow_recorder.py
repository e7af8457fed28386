"""Against the real MLflow, with a SQLite store."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest

from border_jax.errors import ConfigError
from border_jax.record import MlflowRecorder, RunInfo
from border_jax.record.group import RecorderGroup


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.chdir(folder)  # Artifacts go under the working directory.
        from mlflow import MlflowClient

        yield MlflowClient(f"sqlite:///{folder}/mlflow.db")


def runs_of(client, experiment):
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return sorted(runs, key=lambda run: run.info.run_name)


def history(client, run, name):
    return sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, name))


def test_a_resume_continues_the_run_with_each_step_once_and_one_best_policy(client, tmp_path):
    for first_step, budget in ((0, 150), (101, 200)):
        config = {
            "agent": {"hidden": [8, 8]},
            "trainer": {"max_opts": budget},
            "recorders": [{"uri": "secret"}],
        }
        recorder = MlflowRecorder(client.tracking_uri, "resume", tags={"team": 7})
        recorder.start(RunInfo("it's mine", "abc", None, config, first_step))
        assert runs_of(client, "resume")[0].info.status == "RUNNING"
        for step in range(50, budget + 1, 50):
            if step >= first_step:
                recorder.store(step, {"loss": step / 50})
        best = tmp_path / str(budget)
        best.mkdir()
        (best / f"weights{budget}").write_text("w")
        recorder.store_best(best)
        recorder.close()

    (run,) = runs_of(client, "resume")
    assert (run.info.run_name, run.info.status) == ("it's mine", "FINISHED")
    assert history(client, run, "loss") == [(50, 1), (100, 2), (150, 3), (200, 4)]
    assert run.data.params == {"agent.hidden": "[8, 8]", "trainer.max_opts": "150"}
    assert (run.data.tags["team"], run.data.tags["latest.trainer.max_opts"]) == ("7", "200")
    assert [file.path for file in client.list_artifacts(run.info.run_id, "best")] == ["best/weights200"]


def test_each_seed_is_a_run(client):
    recorders = RecorderGroup([MlflowRecorder(client.tracking_uri, "seeds")], [3, 5])
    recorders.start(RunInfo("sac", "abc", None, {"seed": [3, 5]}, 0))
    recorders.store(1, [{"a": 1.0}, {"a": 2.0}])
    recorders.close()
    assert [(run.info.run_name, run.data.params, run.data.metrics) for run in runs_of(client, "seeds")] == [
        ("sac/seed_3", {"seed": "3"}, {"a": 1.0}),
        ("sac/seed_5", {"seed": "5"}, {"a": 2.0}),
    ]


def test_one_object_serves_two_runs_of_the_same_name(client):
    recorder = MlflowRecorder(client.tracking_uri, "twice")
    for value in (1, 2):
        recorder.start(RunInfo("sac", f"id{value}", None, {}, 0))
        recorder.store(1, {"a": value})
        recorder.close()
    assert sorted(run.data.metrics["a"] for run in runs_of(client, "twice")) == [1, 2]


def test_without_start_odd_names_and_long_batches_arrive(client):
    recorder = MlflowRecorder(client.tracking_uri, "plain", run_name="by hand")
    recorder.store(0, {"q[0]": 1.0, "/../x/": 2.0, "nan": math.nan, "image": np.eye(2), "text": "t"})
    recorder.close()
    for step in range(1100):
        recorder.store(step, {"a": step})
    recorder.close()
    (run,) = runs_of(client, "plain")
    assert set(run.data.metrics) == {"q_0_", "_/_/x/_", "nan", "a"}
    assert history(client, run, "a") == [(step, step) for step in range(1100)]


def test_numbers_that_the_store_refused_are_sent_later(client, caplog):
    recorders = RecorderGroup([MlflowRecorder(client.tracking_uri, "outage")], [0])
    recorders.start(RunInfo("sac", "abc", None, {}, 0))
    (run,) = runs_of(client, "outage")
    client.delete_run(run.info.run_id)
    recorders.store(1, [{"a": 1.0}])
    recorders.flush()
    assert "MlflowRecorder.flush failed" in caplog.text
    client.restore_run(run.info.run_id)
    recorders.close()
    assert history(client, run, "a") == [(1, 1.0)]


def test_a_bad_uri_is_bad_input_and_the_constructor_writes_nothing(client):
    MlflowRecorder("sqlite:///unused.db").close()
    assert not Path("unused.db").exists()
    with pytest.raises(ConfigError, match="nonsense"):
        RecorderGroup([MlflowRecorder("nonsense://x")], [0]).start(RunInfo("sac", "abc", None, {}, 0))


@pytest.mark.parametrize(("key", "value"), [("uri", 5), ("experiment", ""), ("experiment", None), ("tags", ["a"])])
def test_bad_settings_are_refused_by_name(key, value):
    with pytest.raises(ConfigError, match=f"^{key}: expected"):
        MlflowRecorder(**{key: value})


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(ConfigError, match=r"border-jax\[mlflow\]"):
        MlflowRecorder()


def test_usage_reports_are_off_unless_the_user_has_chosen(client, monkeypatch):
    from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY

    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY")
    MlflowRecorder()
    assert MLFLOW_DISABLE_TELEMETRY.get()
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "false")
    MlflowRecorder()
    assert not MLFLOW_DISABLE_TELEMETRY.get()
