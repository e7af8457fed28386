"""Time `tb_extract_log` against TensorBoard's `EventAccumulator`, at sizes that double up to --scalars.

Each scalar is an event of its own, as most programs write them. Growth is linear if the time per scalar
holds steady.
"""

import argparse
import tempfile
import time

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from border_jax.record import TensorboardRecorder
from border_jax.tensorboard import tb_extract_log

N_TAGS = 10


def write_log(folder, count):
    recorder = TensorboardRecorder(folder)
    for index in range(count):
        step, tag = divmod(index, N_TAGS)
        recorder.store(step, {f"series_{tag}": index / count})
    recorder.close()


def read_with_border_jax(folder):
    return tb_extract_log(folder).drop(columns="step").count().sum()


def read_with_tensorboard(folder):
    accumulator = EventAccumulator(folder, size_guidance={"scalars": 0}).Reload()
    return sum(len(accumulator.Scalars(tag)) for tag in accumulator.Tags()["scalars"])


def time_readers(count):
    seconds = []
    with tempfile.TemporaryDirectory() as folder:
        write_log(folder, count)
        for read in (read_with_border_jax, read_with_tensorboard):
            began = time.perf_counter()
            assert read(folder) == count
            seconds.append(time.perf_counter() - began)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scalars", type=int, default=1_000_000, help="the largest size")
    largest = parser.parse_args().scalars
    time_readers(N_TAGS)  # Keeps imports out of the timings.
    print("| scalars | border-jax (s) | per scalar (µs) | EventAccumulator (s) | speed-up |")
    print("|--:|--:|--:|--:|--:|")
    for count in (largest // 4, largest // 2, largest):
        ours, theirs = time_readers(count)
        print(f"| {count:,} | {ours:.2f} | {1e6 * ours / count:.1f} | {theirs:.2f} | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
