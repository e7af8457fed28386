import os

# Set before JAX starts, here and in the processes that tests launch. The accelerator's tests undo the first in theirs.
os.environ.setdefault("PLATFORMS_OUTSIDE_TESTS", os.environ.get("JAX_PLATFORMS", ""))
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["SDL_VIDEODRIVER"] = "dummy"
# Compiling is most of the tests' time. Sharing it among threads changes no code, and both cores are busy anyway.
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_parallel_codegen_split_count=1"
os.environ.pop("BORDER_JAX_BACKEND", None)

import gc
import logging
from pathlib import Path

import jax
import pytest
from hypothesis import settings
from jax._src import compiler

from border_jax.training.compilation_cache import drop_oldest

gc.set_threshold(50_000)  # tracing makes many objects, and few cycles
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_configure(config):
    """All workers and child processes share one compilation cache, which is kept until `--cache-clear`."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        drop_oldest(folder := config.cache.mkdir("compiled"))
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    root = str(Path(__file__).parent.parent)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    seen = set()
    # Searches are few tests that take long, so they start first, and no core waits for them at the end.
    items.sort(key=lambda item: item.path.parent.name not in ("sweeps", "checkpoint"))
    for item in items:
        if item.get_closest_marker("slow_but_first") and item.function in seen:
            item.add_marker(pytest.mark.slow)
        seen.add(item.function)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """A test that is marked `optimized` compiles as users' runs do. The others barely run their programs."""
    optimized = item.get_closest_marker("optimized")
    jax.config.update("jax_disable_most_optimizations", not optimized)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not optimized)
    os.environ["XLA_FLAGS"] = _XLA_FLAGS if optimized else f"{_XLA_FLAGS} {_QUICK_TO_COMPILE}"


def _compile_options(*arguments, _usual=compiler.get_compile_options, **options):
    """Unoptimized programs also skip XLA's newer code generator, which is slow to run. JAX has no setting for it."""
    if jax.config.read("jax_disable_most_optimizations"):
        overrides = options.get("env_options_overrides") or {}
        options["env_options_overrides"] = {**overrides, "xla_cpu_use_fusion_emitters": False}
    return _usual(*arguments, **options)


_XLA_FLAGS, _QUICK_TO_COMPILE = os.environ["XLA_FLAGS"], ""
if jax.__version_info__ < (0, 11):
    compiler.get_compile_options, _QUICK_TO_COMPILE = _compile_options, "--xla_cpu_use_fusion_emitters=false"
compiler.get_compile_options(1, 1)  # XLA reads its flags once, so later changes reach child processes alone.


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _levels_restored():
    """The command line sets them for its whole process."""
    levels = {logger: logger.level for logger in (logging.getLogger(), logging.getLogger("border_jax"))}
    yield
    for logger, level in levels.items():
        logger.setLevel(level)


@pytest.fixture(autouse=True)
def _patient_with_recorders(request, monkeypatch):
    """Otherwise a loaded machine would decide whether a recorder is still waited for."""
    if not request.node.get_closest_marker("hanging_recorder"):
        monkeypatch.setattr("border_jax.record.group.CALL_SECONDS", 100)
        monkeypatch.setattr("border_jax.record.group.START_SECONDS", 100)
        monkeypatch.setattr("border_jax.record.call_queue._SLOW_SECONDS", 100)


@pytest.fixture
def accelerator_path(monkeypatch):
    monkeypatch.setenv("BORDER_JAX_BACKEND", "accelerator")


@pytest.fixture(params=["cpu", "accelerator"])
def either_path(request, monkeypatch):
    monkeypatch.setenv("BORDER_JAX_BACKEND", request.param)
    return request.param
