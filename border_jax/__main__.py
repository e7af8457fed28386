import sys
from pathlib import Path

if __name__ == "__main__":
    if sys.path and Path(sys.path[0]) == Path.cwd():
        del sys.path[0]  # The commands that need the working folder put it last.
    from border_jax.cli import main

    sys.exit(main())
