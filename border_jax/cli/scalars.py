"""Print TensorBoard scalars as CSV."""

import argparse
import csv
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logdir", type=Path, metavar="LOGDIR", help="a folder with event files in or under it")
    parser.add_argument("--tag", action="append", default=[], help="print only this tag; may be repeated")


def run(args: argparse.Namespace) -> int:
    from border_jax.analysis.escaping import csv_text
    from border_jax.analysis.events import read_tree, unknown_tag

    logs = dict(read_tree(args.logdir))
    known = {tag for scalars in logs.values() for tag in scalars}
    for tag in args.tag:
        if tag not in known:
            raise unknown_tag(tag, known)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["run", "tag", "step", "value", "wall_time"])
    for folder, scalars in logs.items():
        for tag, series in scalars.items():
            if not args.tag or tag in args.tag:
                names = csv_text(folder.relative_to(args.logdir).as_posix()), csv_text(tag)
                points = zip(series.step.tolist(), series.value.tolist(), series.wall_time.tolist(), strict=True)
                writer.writerows(names + point for point in points)
    return 0
