import sqlite3
import threading
from contextlib import closing

import pytest

from border_jax.errors import ConfigError
from border_jax.record import MemoryRecorder, NullRecorder, RunInfo
from border_jax.record.group import RecorderGroup


def run_from(first_step):
    return RunInfo("run", "id", None, {}, first_step)


class Flaky(MemoryRecorder):
    """Fails in the methods named in `broken`."""

    def __init__(self, *broken):
        super().__init__()
        self.broken, self.calls = set(broken), []

    def _enter(self, method):
        self.calls.append(method)
        if method in self.broken:
            raise OSError("server is away")

    def start(self, run):
        self._enter("start")
        super().start(run)

    def store(self, step, record):
        self._enter("store")
        super().store(step, record)

    def flush(self):
        self._enter("flush")

    def close(self):
        self._enter("close")


class PerSeed(NullRecorder):
    def __init__(self, *broken):
        self.broken, self.children = broken, {}

    def for_seed(self, seed):
        return self.children.setdefault(seed, Flaky(*self.broken))


def test_a_resume_drops_void_records_from_memory():
    recorder = MemoryRecorder()
    for step in (50, 100, 150):
        recorder.store(step, {"a": step / 50})
    recorder.start(run_from(100))
    recorder.store(100, {"b": 7.0})
    assert recorder.series("a") == [(50, 1.0)]
    assert recorder.records == [(50, {"a": 1.0}), (100, {"b": 7.0})]


def test_one_seed_has_no_prefix_and_hooks_are_optional(tmp_path, caplog):
    memory, per_seed = MemoryRecorder(), PerSeed()
    recorders = RecorderGroup([NullRecorder(), memory, per_seed], [3])
    recorders.start(run_from(0))
    recorders.store(1, [{"a": 1.0}])
    recorders.store_best(tmp_path)
    recorders.close()
    assert memory.records == [(1, {"a": 1.0})]
    assert not per_seed.children
    assert not caplog.records


def test_several_seeds_use_the_hook_or_else_prefixes():
    memory, per_seed = MemoryRecorder(), PerSeed()
    RecorderGroup([memory, per_seed], [3, 5]).store(1, [{"a": 1.0}, {"a": 2.0}])
    assert memory.records == [(1, {"seed_3/a": 1.0, "seed_5/a": 2.0})]
    assert per_seed.children[3].records == [(1, {"a": 1.0})]
    assert per_seed.children[5].records == [(1, {"a": 2.0})]


def test_a_failure_warns_once_spares_the_others_and_is_retried(caplog):
    flaky, healthy = Flaky("store", "flush", "close"), MemoryRecorder()
    recorders = RecorderGroup([flaky, healthy], [0])
    for step in (1, 2, 3):
        if step == 3:
            flaky.broken.remove("store")
        recorders.store(step, [{"a": 1.0}])
        recorders.flush()
    recorders.close()
    (warning,) = caplog.messages
    assert "Flaky.store failed (OSError: server is away)" in warning
    assert flaky.series("a") == [(3, 1.0)]
    assert len(healthy.records) == 3


def test_the_seeds_of_one_recorder_share_a_warning(caplog):
    RecorderGroup([PerSeed("store")], [0, 1, 2]).store(1, [{"a": 1.0}] * 3)
    assert len(caplog.messages) == 1


def test_a_failed_first_start_is_bad_input_and_closes_what_had_started():
    started, broken = Flaky(), Flaky("start")
    recorders = RecorderGroup([started, broken], [0])
    with pytest.raises(ConfigError, match=r"recorders: Flaky\.start failed .*server is away"):
        recorders.start(run_from(0))
    recorders.close()
    assert started.calls.count("close") == 1
    assert broken.calls == ["start"]


def test_records_wait_for_a_start_that_failed_on_resume(caplog):
    flaky = Flaky("start")
    recorders = RecorderGroup([flaky], [0])
    recorders.start(run_from(101))
    recorders.store(110, [{"a": 1.0}])
    assert not flaky.records
    flaky.broken.clear()
    recorders.store(120, [{"a": 2.0}])
    assert flaky.series("a") == [(110, 1.0), (120, 2.0)]
    assert len(caplog.messages) == 1


@pytest.mark.hanging_recorder
def test_a_recorder_that_hangs_holds_up_nothing_and_catches_up_in_order():
    class Hangs(Flaky):
        def flush(self):
            asked.set()
            answers.wait()
            super().flush()

    asked, answers, recorder, healthy = threading.Event(), threading.Event(), Hangs(), Flaky()
    recorders = RecorderGroup([recorder, healthy], [0])
    for step in range(5):
        recorders.store(step, [{"a": 1.0}])
        recorders.flush()
    assert asked.wait(100) and recorder.calls == ["store"]
    answers.set()
    recorders.close()
    assert recorder.records == healthy.records and len(healthy.records) == 5
    assert recorder.calls[-2:] == ["flush", "close"]


@pytest.mark.hanging_recorder
def test_a_process_that_must_end_leaves_a_dead_recorder_behind(caplog, monkeypatch):
    monkeypatch.setattr("border_jax.record.group.HURRIED_SECONDS", 0.1)

    class Dead(NullRecorder):
        def flush(self):
            never.wait()

    never = threading.Event()
    RecorderGroup([Dead()], [0], hurry=lambda: True).close()
    never.set()
    assert caplog.messages == ["Dead does not answer, so it lacks the last records"]


def test_all_calls_come_on_one_thread_so_a_sqlite_connection_from_start_works(caplog):
    class Table(NullRecorder):
        def start(self, run):
            self.database = sqlite3.connect("steps.db")
            self.database.execute("create table steps (step)")

        def store(self, step, record):
            self.database.execute("insert into steps values (?)", [step])

        def close(self):
            self.database.commit()
            self.database.close()

    recorders = RecorderGroup([Table()], [0])
    recorders.start(run_from(0))
    recorders.store(7, [{"a": 1.0}])
    recorders.close()
    with closing(sqlite3.connect("steps.db")) as database:
        assert database.execute("select * from steps").fetchall() == [(7,)] and not caplog.records


@pytest.mark.parametrize("wrong", ["runs/a", MemoryRecorder])
def test_what_is_not_a_recorder_is_refused(wrong):
    with pytest.raises(ConfigError, match=r"store\(step, record\)"):
        RecorderGroup([wrong], [0])
