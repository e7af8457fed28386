"""Enter the peers' environment: `launch.py SCRIPT JSON_ARGUMENTS RUN_FOLDER`."""

import importlib
import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    script, arguments, run_folder = sys.argv[1:]
    main = importlib.import_module(script).main
    os.chdir(run_folder)
    Path("summary.json").write_text(json.dumps(main(**json.loads(arguments))))
