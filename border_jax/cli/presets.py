"""List the presets."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(args: argparse.Namespace) -> int:
    from border_jax.config.experiment_file import presets

    known = presets()
    for name, path in known.items():
        description = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        print(f"{name:{max(map(len, known))}}  {description}")
    return 0
