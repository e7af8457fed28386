import subprocess

import pytest

from tests.support.runs import COMMAND


@pytest.fixture
def start():
    """Starts `border-jax`, which does not outlive a test that fails."""
    processes = []

    def start(*arguments, **options):
        processes.append(subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
