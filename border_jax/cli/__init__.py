"""The `border-jax` program.

Each command is a module with a docstring, `add_arguments(parser)` and `run(args) -> exit status`.
Commands import anything heavy inside `run`, so that `--help` answers at once.
"""

import argparse
import importlib
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence

from border_jax.errors import BorderError, CheckpointError, ConfigError, FolderTaken

_RUNNING = ("train", "sweep", "tune", "check", "presets")
_USING = ("eval", "report", "collect", "predict", "export", "serve")
COMMANDS = (*_RUNNING, *_USING, "scalars", "plot", "table")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="border-jax", description="Off-policy and offline reinforcement learning in JAX."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"border_jax.cli.{name}")
        command = subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    if argv and argv[0] in COMMANDS:
        # Only a parser without subcommands lets overrides and flags come in any order.
        return subparsers.choices[argv[0]].parse_intermixed_args(argv[1:])
    return parser.parse_args(argv)


def _leave_errors_to_us() -> None:
    """A save that fails, as on a full disk, would bury its one message under the tracebacks of libraries."""
    for library in ("absl", "asyncio", "concurrent.futures"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    logging.raiseExceptions = False
    report = sys.unraisablehook
    # TensorStore's other writes end after Orbax has given up on them.
    sys.unraisablehook = lambda event: None if str(event.exc_value) == "Event loop is closed" else report(event)


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(sys.argv[1:] if argv is None else argv)
    from border_jax.logging import try_init_root
    from border_jax.utils.secrets import scrubbed
    from border_jax.utils.terminal import printable

    try_init_root(logging.WARNING)
    logging.getLogger("border_jax").setLevel(logging.INFO)
    _leave_errors_to_us()
    try:
        return args.run(args)
    except BrokenPipeError:
        # The reader left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (BorderError, OSError) as error:
        print(f"error: {printable(scrubbed(str(error)))}", file=sys.stderr)
        if isinstance(error, CheckpointError):
            # The save's other writes fail too, in their own threads, while Python exits.
            sys.unraisablehook = lambda event: None
            threading.excepthook = lambda event: None
        return 2 if isinstance(error, ConfigError | FolderTaken) else 1  # A restart would take the run back.
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
