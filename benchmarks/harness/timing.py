"""Interleaved measurement, so that drift in a machine's speed affects all contenders equally."""

import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import psutil

_ROUND_COUNT = 3

type Clock = Callable[[], float]


class Measurement(NamedTuple):
    seconds: float
    face_count: int


type Contender = Callable[[], Measurement]


def measure_interleaved(*contenders: Contender) -> list[Measurement]:
    """Return each contender's fastest of three rounds, after one warm-up round."""
    _, *rounds = [[measure() for measure in contenders] for _ in range(1 + _ROUND_COUNT)]
    return [min(measurements) for measurements in zip(*rounds, strict=True)]


def create_contender(run: Callable[[], int], clock: Clock = time.process_time) -> Contender:
    """Return a function that times `run` on `clock`. `run` returns the number of faces found."""

    def measure() -> Measurement:
        started, face_count = clock(), run()
        return Measurement(clock() - started, face_count)

    return measure


def get_process_clock(pid: int) -> Clock:
    """Return a clock of the user and system seconds of process `pid`, over all threads."""
    if sys.platform == "linux":
        # The result of clock_getcpuclockid. psutil's resolution is only 10 ms.
        return lambda: time.clock_gettime(~pid << 3 | 2)
    return lambda: float(sum(psutil.Process(pid).cpu_times()[:2]))
