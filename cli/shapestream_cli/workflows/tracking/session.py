"""Tracking one source into records and an optional drawn video."""

from collections import deque
from collections.abc import Callable, Generator
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from shapestream.client import Client
from shapestream.drawing import draw
from shapestream.media.frames import Frames, Source
from shapestream.media.images import Image
from shapestream_cli.outputs.interrupts import defer_interrupts, raise_pending_interrupt
from shapestream_cli.outputs.messages import print_warning
from shapestream_cli.outputs.records import Record, TableSchema
from shapestream_cli.outputs.tables import TableWriter


@dataclass(frozen=True)
class TrackConfig:
    """Everything that a process needs to track sources into tables."""

    server: str | None
    reconnect_seconds: float
    options: dict[str, Any]
    """Keyword arguments for `Client.track`."""
    schema: TableSchema
    settings: dict[str, Any]
    """For each table's metadata."""


class TrackedFrame(NamedTuple):
    """One frame's results, and what its source lost since the previous one."""

    record: Record
    image: Image
    dropped_frames: int
    outages: int

    def write_to(self, table: TableWriter) -> None:
        """Append the record, and add a live source's losses to the table's metadata."""
        if self.record.wall_time is not None:
            table.counts.update(dropped_frames=self.dropped_frames, outages=self.outages)
        table.write(self.record)


def track_source(client: Client, source: Source, config: TrackConfig) -> Generator[TrackedFrame]:
    """Yield the results for each frame of `source`."""
    wall_times: deque[float | None] = deque()  # of the frames in flight

    def read_frames() -> Frames:
        with closing(source.frames):
            for frame in source.frames:
                wall_times.append(frame.wall_time)
                yield frame

    omit = config.schema.omitted_signals
    results = client.track(replace(source, frames=read_frames()), omit=omit, **config.options)
    with closing(results):
        for result in results:
            time = round(result.time, 6)
            record = Record(source.name, result.index, time, result.faces, wall_times.popleft())
            yield TrackedFrame(record, result.frame, result.dropped_frames, result.source_outages)


def record_source(
    client: Client,
    source: Source,
    config: TrackConfig,
    table: TableWriter,
    drawing_path: Path | None,
    on_frame: Callable[[], None] = lambda: None,
) -> None:
    """Track `source` into `table`, and into a drawn video at `drawing_path`, on the main thread.

    An incomplete drawing is kept only if it replaces no file.
    """
    from shapestream.media.video_writer import VideoWriter  # imports PyAV

    drawing = VideoWriter(drawing_path, source.fps, source.audio) if drawing_path else None
    is_complete = False
    try:
        # An interrupt within a pipelined call could leave one of the client's locks held. A live
        # source is not pipelined, and may never deliver the next frame.
        deferral = nullcontext() if source.is_live else defer_interrupts()
        with deferral, closing(track_source(client, source, config)) as frames:
            for frame in frames:
                frame.write_to(table)
                if drawing:
                    with defer_interrupts():
                        drawing.write(draw(frame.image, frame.record.faces), frame.record.time)
                on_frame()
                raise_pending_interrupt()
        is_complete = True
    except KeyboardInterrupt:
        is_complete = source.is_live
        raise
    finally:
        if source.stats.corrupt_frames:
            table.counts["corrupt_frames"] += source.stats.corrupt_frames
        report_losses(source)
        if drawing and drawing_path:
            with defer_interrupts(), closing(drawing):
                if is_complete or not (drawing_path.exists() or drawing.has_failed):
                    drawing.commit(include_trailing_audio=is_complete)


def report_losses(source: Source) -> None:
    """Print a warning with the counts of skipped frames and outages, unless all are 0."""
    counts = vars(source.stats).items()
    if losses := [f"{name.replace('_', ' ')}: {count}" for name, count in counts if count]:
        print_warning(f"{source.name}: {', '.join(losses)}")
