"""Logging is global state, so most of these run in a process of their own."""

import os
import pty
import re
import subprocess
import sys
import textwrap
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from border_jax.utils.terminal import printable

PRELUDE = "import logging, sys\nfrom border_jax import logging as bl\n"


@pytest.fixture
def run(tmp_path):
    def run(code):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert result.returncode == 0, result.stderr
        return result

    return run


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.characters(max_codepoint=0xFF) | st.characters()))
def test_printable_leaves_no_control_character_but_newline_and_tab(text):
    shown = printable(text)
    assert {char for char in shown if unicodedata.category(char) in ("Cc", "Cs")} <= {"\n", "\t"}
    assert printable(shown) == shown


def test_printable_spells_out_escapes_and_keeps_text():
    assert printable("é [b]\t\x1b[2J\r\n") == "é [b]\t\\x1b[2J\\r\n"


def test_import_and_plain_getlogger_change_nothing(run):
    result = run("""
        bl.getLogger("x")
        print(logging.root.handlers, logging.root.level, {"rich", "jax"} & set(sys.modules))
    """)
    assert result.stdout == "[] 30 set()\n"


def test_piped_output_is_plain_and_on_stderr_once(run):
    result = run("""
        bl.try_init_root(bl.INFO)
        bl.try_init_root()
        bl.debug("hidden")
        bl.info("[bold]%s[/x] \\x1b[2J", "a")
    """)
    assert result.stdout == ""
    assert re.fullmatch(r"[\d: -]{19} INFO \[bold\]a\[/x\] \\x1b\[2J\n", result.stderr)


def test_a_users_handler_is_kept_and_sees_the_callers_line(run):
    result = run("""
        logging.basicConfig(format="%(funcName)s %(levelname)s %(message)s")
        def mine():
            bl.warning("w")
            bl.log(bl.ERROR, "l")
            try:
                1 / 0
            except ZeroDivisionError:
                bl.exception("e")
        mine()
    """)
    assert result.stderr.startswith("mine WARNING w\nmine ERROR l\nmine ERROR e\nTraceback")


def test_files_get_their_folders_and_are_attached_once(run, tmp_path):
    result = run("""
        bl.getLogger("a", bl.INFO, ["deep/er/a.log", "deep/../deep/er/a.log"])
        bl.getLogger("a.b", with_files="deep/er/a.log").info("naïve")
    """)
    assert (tmp_path / "deep/er/a.log").read_text(encoding="utf-8").count("naïve") == 1
    assert result.stderr.count("naïve") == 1


@pytest.mark.parametrize(
    ("setup", "on_terminal"),
    [
        ("pass", ["warned"]),
        ("logging.basicConfig()", ["warned"]),
        ("logger.addHandler(logging.StreamHandler())", ["warned"]),
        ("logging.basicConfig(level=logging.ERROR)", []),
        ("logging.basicConfig(level=logging.INFO)", ["informed", "warned"]),
        ("logging.basicConfig(); child.setLevel(logging.INFO)", ["informed", "warned"]),
    ],
)
def test_log_to_file_gets_info_and_leaves_the_terminal_as_it_was(run, tmp_path, setup, on_terminal):
    result = run(f"""
        logger, child = logging.getLogger("lib"), logging.getLogger("lib.part")
        {setup}
        def state():
            return [(x.level, [(h, h.filters[:]) for h in x.handlers]) for x in (logger, logging.root)]
        before = state()
        with bl.log_to_file(logger, "run/train.log"):
            child.info("informed")
            child.warning("warned")
        assert state() == before and not logging.lastResort.filters
        child.critical("afterwards")
    """)
    assert re.findall("informed|warned", result.stderr) == on_terminal
    assert re.findall("informed|warned|afterwards", (tmp_path / "run/train.log").read_text()) == [
        "informed",
        "warned",
    ]


def test_a_terminal_gets_colour_and_lines_that_clear_the_progress_bar():
    code = PRELUDE + textwrap.dedent("""
        from border_jax.utils.terminal import terminal_console
        from rich.progress import Progress
        bl.try_init_root(bl.INFO)
        with Progress(console=terminal_console(), auto_refresh=False) as progress:
            progress.add_task("training")
            progress.refresh()
            bl.info("[bold]kept[/x]")
    """)
    environment = {key: value for key, value in os.environ.items() if key != "NO_COLOR"} | {"TERM": "xterm"}
    reader, terminal = pty.openpty()
    with os.fdopen(reader, "rb", buffering=0) as screen, os.fdopen(terminal, "wb") as stderr:
        subprocess.run([sys.executable, "-c", code], stderr=stderr, env=environment, check=True)
        shown = screen.read(1 << 16).decode()
    before, after = shown.split("[bold]kept[/x]")
    assert "\x1b[2K" in before.rpartition("training")[2]
    assert "training" in after


def test_lines_carry_the_rank_when_distributed(run):
    result = run("""
        bl.is_distributed, bl.get_rank = lambda: True, lambda: 3
        bl.warning("hello")
    """)
    assert re.fullmatch(r"\[rank 3\] .* WARNING hello\n", result.stderr)
