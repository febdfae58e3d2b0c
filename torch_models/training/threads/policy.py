"""From the free cores to how the threads should work.

Patient threads sleep rather than spin. That changes no result, so it comes at once. Fewer threads add up in another
order, which changes the rounding, so that comes only if the shortage lasts.
"""

from __future__ import annotations

from torch_models.training.threads.free_cores import Reading

_CALM_SECONDS = 0.75  # without a shortage, before the threads spin again
_LASTING_SECONDS = 2.0  # of readings that agree, before the number of threads changes
_ENOUGH = 0.85  # of a core for each thread. One busy neighbour on two cores leaves at most 0.75.


class Policy:
    def __init__(self, fewest: int, most: int) -> None:
        self.fewest, self.most = fewest, most
        self.threads, self.is_patient = most, False
        self._readings: list[Reading] = []

    def follow(self, reading: Reading) -> None:
        self._readings.append(reading)
        self._readings = self._recent(_LASTING_SECONDS)
        if reading.end - self._readings[0].start >= _LASTING_SECONDS:
            self.threads = self._threads_that_fit()
        least_free = min(each.free for each in self._recent(_CALM_SECONDS))
        self.is_patient = self.threads > 1 and least_free < _ENOUGH * self.threads

    def _recent(self, seconds: float) -> list[Reading]:
        return [each for each in self._readings if each.end > self._readings[-1].end - seconds]

    def _threads_that_fit(self) -> int:
        """The present number, unless every reading is above it, or every one below."""
        free = [round(each.free) for each in self._readings]
        fitting = _clamped(self.threads, min(free), max(free))
        return _clamped(fitting, self.fewest, self.most)


def _clamped(value: int, least: int, most: int) -> int:
    return max(least, min(value, most))
