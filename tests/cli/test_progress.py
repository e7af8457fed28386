"""The progress bar on a terminal, and its plain lines elsewhere."""

import contextlib
import logging
import os
import pty
import re
import subprocess
from types import SimpleNamespace

from border_jax.training.running import progress
from tests.support.runs import COMMAND, tiny, write_config

TEXT = r"[\d,]+/1,000,000,000 steps, [\d,]+/s, [\w ,:]+ left, score \d"


def test_a_terminal_gets_a_bar_with_rate_time_left_and_score():
    path = write_config(tiny(overrides={"trainer.max_opts": 10**9}))
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen([*COMMAND, "train", path], stderr=theirs, env=environment)
    os.close(theirs)
    shown = b""
    try:
        while not re.search(TEXT.encode(), shown):
            shown += os.read(ours, 4096)
    finally:
        process.terminate()
        with contextlib.suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while more := terminal.read(4096):
                shown += more
    assert process.wait() == 143
    assert "━" in shown.decode()
    assert shown.rindex(b"\x1b[?25h") > shown.rindex(b"\x1b[?25l")  # the cursor is back


def test_a_pipe_gets_plain_lines_whose_estimate_leaves_out_the_start_and_ends_with_a_stall(monkeypatch, caplog):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(progress, "time", clock)
    with caplog.at_level(logging.INFO, "border_jax"), progress.Progress(500, 10_501, "steps") as lines:
        for now, done in [(10, 500), (100, 501), (110, 5501), (130, 5501)]:
            clock.monotonic = lambda now=now: now
            lines.update(done, None)
    assert [message.partition("steps, ")[2] for message in caplog.messages] == [
        "collecting",
        "starting",
        "500/s, 0:00:10 left",
        "no step for 20 s",
    ]
