"""Measure the time and memory that loading an .npz dataset or a table takes (Linux)."""

import argparse
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import describe_machine, print_machine, print_table

# The sizes of an observation and an action.
SHAPES = {"HalfCheetah": (17, 6), "Pendulum": (3, 1)}


def write_dataset(path: Path, rows: int, shape: tuple[int, int]) -> int:
    """Compressed, as `collect` writes it. Returns the bytes of its arrays."""
    rng = np.random.default_rng(0)
    observations = rng.standard_normal((rows + 1, shape[0]), np.float32)
    columns = {
        "observations": observations[:-1],
        "next_observations": observations[1:],
        "actions": 2 * rng.random((rows, shape[1]), np.float32) - 1,
        "rewards": rng.standard_normal(rows, np.float32),
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % 1000 == 999,
    }
    np.savez_compressed(path, **columns)
    return sum(column.nbytes for column in columns.values())


def status_bytes(name: str) -> int:
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def load(path: Path, columns: dict | None = None) -> tuple[float, int]:
    """Seconds and added peak memory for all that a run does with a dataset: read, check, digest and place it."""
    import jax

    from border_jax.config import DatasetConfig
    from border_jax.datasets.dataset import load_dataset
    from border_jax.parallel.layout import Layout

    layout = Layout.of((0,), 1)
    layout.replicate(np.zeros(1))
    Path("/proc/self/clear_refs").write_text("5")  # this process's peak starts again from here
    before, began = status_bytes("VmRSS"), time.perf_counter()
    dataset = load_dataset(DatasetConfig(path, columns=columns), None)
    dataset.digest(), dataset.statistics()
    jax.block_until_ready(layout.replicate(dataset.ring))
    return time.perf_counter() - began, status_bytes("VmHWM") - before


def loading_row(path: Path, name: str, rows: int) -> list[str]:
    size = write_dataset(path, rows, SHAPES[name])
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        seconds, peak = pool.apply(load, [path])
    return [
        name,
        f"{rows:,}",
        f"{size / 1e6:,.0f} MB",
        f"{seconds:.2f}",
        f"{peak / 1e6:,.0f} MB",
        f"{peak / size:.2f}x",
    ]


def table_row(path: Path, rows: int) -> list[str]:
    """Interleaved episodes of 50 rows. Their size is that of the columns as pandas would hold them."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    rng = np.random.default_rng(0)
    numbers = {name: rng.standard_normal(rows).round(4) for name in ("stock", "price", "profit")}
    order = pa.array(["hold", "buy", "sell"]).take(rng.integers(3, size=rows))
    table = pa.table(numbers | {"order": order, "customer": np.arange(rows) % (rows // 50)})
    (csv.write_csv if path.suffix == ".csv" else parquet.write_table)(table, path)
    columns = {"observations": ["stock", "price"], "actions": "order", "rewards": "profit", "episode": "customer"}
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        seconds, peak = pool.apply(load, [path, columns])
    size = table.nbytes
    return [
        path.suffix,
        f"{rows:,}",
        f"{size / 1e6:,.0f} MB",
        f"{seconds:.2f}",
        f"{peak / 1e6:,.0f} MB",
        f"{peak / size:.2f}x",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="transitions (default: 1,000,000)")
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "data.npz")
        cases = [("HalfCheetah", rows // 2), ("HalfCheetah", rows), ("HalfCheetah", 2 * rows), ("Pendulum", rows)]
        tables = [("log.csv", 5 * rows), ("log.csv", 10 * rows), ("log.parquet", 10 * rows)]
        print_table(
            ["Spaces", "Transitions", "Size", "Seconds", "Peak memory", "Of their size"],
            [loading_row(path, *case) for case in cases] + [table_row(Path(scratch, name), n) for name, n in tables],
        )
    print_machine(describe_machine())


if __name__ == "__main__":
    main()
