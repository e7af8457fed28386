"""Recording how fast a run is."""

import time

from border_jax.record import Record
from border_jax.training.sources.base import Source


class ComputeCost:
    """Rates over the wall time since the last record, and mean times within the chunks."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._restart()

    def _restart(self) -> None:
        source = self._source
        self._began, self._position, self._sampling = (
            time.monotonic(),
            source.position,
            source.seconds_sampling,
        )
        self.seconds_in_chunks = 0.0

    def take(self) -> Record:
        source, seconds = self._source, time.monotonic() - self._began
        vector_steps, opt_steps = (now - before for now, before in zip(source.position, self._position, strict=True))
        record: Record = {}
        if opt_steps:
            sampling = (source.seconds_sampling or 0.0) - (self._sampling or 0.0)
            record = {
                "fps": vector_steps * source.schedule.num_envs / seconds,
                "opt_steps_per_sec": opt_steps / seconds,
                "average_opt_time": 1000 * (self.seconds_in_chunks - sampling) / opt_steps,
                **source.record(seconds),
            }
            if source.seconds_sampling is not None:
                record["average_sample_time"] = 1000 * sampling / max(vector_steps, 1)
        self._restart()
        return record
