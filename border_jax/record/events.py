"""Records as the bytes of a TensorBoard event file."""

import struct
import time
from typing import Any

import numpy as np
from tensorboardX.proto import event_pb2, types_pb2
from tensorboardX.record_writer import masked_crc32c
from tensorboardX.summary import make_histogram, make_image

from border_jax.record.base import Record, plain_value

Event: Any = event_pb2.Event
_IMAGE_CHANNELS = (1, 3, 4)  # They stand for grey, RGB and RGBA.
_HISTOGRAM_BINS = 30


def file_header() -> bytes:
    return _framed(Event(file_version="brain.Event:2"))


def purge_marker(first_step: int) -> bytes:
    """Tells readers to drop what they have read at `first_step` and after."""
    return _framed(Event(step=first_step, session_log={"status": "START"}))


def record_event(step: int, record: Record) -> bytes:
    event = Event(step=step)
    for tag, raw in record.items():
        value = plain_value(raw)
        if isinstance(value, float):
            event.summary.value.add(tag=tag, simple_value=value)
        elif isinstance(value, str):
            text = {"dtype": types_pb2.DT_STRING, "string_val": [value.encode(errors="replace")]}
            event.summary.value.add(tag=tag, tensor=text, metadata={"plugin_data": {"plugin_name": "text"}})
        elif not np.isfinite(value).any():
            continue
        elif value.ndim == 2 or (value.ndim == 3 and value.shape[2] in _IMAGE_CHANNELS):
            event.summary.value.add(tag=tag, image=make_image(_pixels(np.atleast_3d(value))))
        else:
            finite = value[np.isfinite(value)].astype(np.float64)
            event.summary.value.add(tag=tag, histo=make_histogram(finite, _HISTOGRAM_BINS))
    return _framed(event)


def _framed(event: Any) -> bytes:
    """tensorboardX's RecordWriter owns its file, and so cannot write a torn record again."""
    event.wall_time = time.time()
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in (length, data))


def _pixels(image: np.ndarray) -> np.ndarray:
    """uint8 pixels show as they are. Any others are stretched from black to white."""
    if image.dtype != np.uint8:
        values = image.astype(np.float64)
        finite = values[np.isfinite(values)]
        scaled = (values - finite.min()) / (np.ptp(finite) or 1.0)
        image = np.rint(255 * np.nan_to_num(scaled).clip(0, 1)).astype(np.uint8)
    return image.repeat(3, axis=2) if image.shape[2] == 1 else image
