"""Stop signals as `KeyboardInterrupt`, deferred to points where stopping is safe."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# A process often receives one stop request twice: directly, and through its process group.
_DUPLICATE_SIGNAL_SECONDS = 5.0


@dataclass
class _State:
    defer_depth: int = 0
    is_pending: bool = False
    first_signal_time: float | None = None


_state = _State()


def install_stop_handlers() -> None:
    """Make SIGINT, SIGTERM and SIGHUP raise `KeyboardInterrupt`, unless they are ignored."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP
        if number and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _handle_stop_signal)


def is_stop_requested() -> bool:
    """Return whether a stop signal has arrived."""
    return _state.first_signal_time is not None


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Delay `KeyboardInterrupt` until the block ends. Use this on the main thread only.

    A signal that is repeated after several seconds is not delayed, so a blocked write can be ended.
    """
    _state.defer_depth += 1
    try:
        yield
    finally:
        _state.defer_depth -= 1
    if not _state.defer_depth:
        raise_pending_interrupt()


def raise_pending_interrupt() -> None:
    """Raise a deferred `KeyboardInterrupt` now, at a point where the caller can safely stop."""
    if _state.is_pending:
        _state.is_pending = False
        raise KeyboardInterrupt


def _handle_stop_signal(*_: object) -> None:
    if _state.first_signal_time is None:
        _state.first_signal_time = time.monotonic()
        _state.is_pending = _state.defer_depth > 0
        if not _state.is_pending:
            raise KeyboardInterrupt
    elif time.monotonic() - _state.first_signal_time > _DUPLICATE_SIGNAL_SECONDS:
        raise KeyboardInterrupt
