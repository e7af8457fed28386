"""Keep a prepared measurement waiting: `serve.py SCRIPT JSON_ARGUMENTS`. Each line of input is its seconds."""

import json
import os
import runpy
import sys

if __name__ == "__main__":
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print too
    measure = runpy.run_path(sys.argv[1])["prepare"](**json.loads(sys.argv[2]))
    print("{}", file=answers)
    for line in sys.stdin:
        print(json.dumps(measure(float(line))), file=answers)
