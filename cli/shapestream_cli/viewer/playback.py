"""The tracking loop: real-time playback, pausing and looping."""

import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace

from shapestream.media.sources import Frames, Source
from shapestream.results import FrameResult
from shapestream_cli.viewer.state import ViewerState
from shapestream_core.errors import ShapeStreamError

# After a longer delay, such as a pause, playback continues at normal speed and does not catch up.
_MAX_LAG_SECONDS = 0.25


def play_source(
    source: Source,
    track: Callable[[Source], Generator[FrameResult]],
    state: ViewerState,
    reopen_source: Callable[[], Source] | None = None,
    loop: bool | None = None,
) -> None:
    """Publish the results of `source` to `state`, followed by its end or its error.

    Args:
        track: Yields the results of a source. Each repetition is a new stream, with new ids.
        reopen_source: Opens the source again. None if it cannot be repeated.
        loop: Whether to repeat the source. By default, a short one repeats while a page is open.
    """
    try:
        while (duration := _play_once(source, track, state)) is not None and reopen_source:
            is_short = duration <= state.config.max_loop_seconds
            if not (is_short and state.is_page_open if loop is None else loop):
                break
            source = reopen_source()
    except ShapeStreamError as error:
        state.finish(error)
        raise
    except KeyboardInterrupt:
        pass
    state.finish()


def _play_once(
    source: Source, track: Callable[[Source], Generator[FrameResult]], state: ViewerState
) -> float | None:
    """Return the time of the last frame in seconds, or None if there were no frames."""
    duration = None
    state.set_awaited_peer("server")
    paced_source = replace(source, frames=_read_frames(source, state), is_stored=False)
    with closing(track(paced_source)) as results:
        for result in results:
            state.publish_result(result)
            state.wait_while_paused()
            duration = result.time
    return duration


def _read_frames(source: Source, state: ViewerState) -> Frames:
    """Yield stored frames in real time, and record in `state` which peer is awaited."""
    start_time = -float("inf")
    state.set_awaited_peer("source")
    with closing(source.frames):
        for frame in source.frames:
            if not source.is_live:
                if time.perf_counter() - frame.time - start_time > _MAX_LAG_SECONDS:
                    start_time = time.perf_counter() - frame.time
                while (delay := start_time + frame.time - time.perf_counter()) > 0:
                    state.set_awaited_peer("source")  # a gap in a recording is not an outage
                    time.sleep(min(delay, _MAX_LAG_SECONDS))
            state.set_awaited_peer("server")
            yield frame
            state.set_awaited_peer("source")
