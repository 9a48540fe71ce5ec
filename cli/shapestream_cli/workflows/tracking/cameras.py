"""Tracking many live sources at once.

Each camera has a thread that connects, reconnects and tracks, so none delays another. The main
thread writes all tables, so a stop signal closes them even while a connection hangs.
"""

import math
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from shapestream.client import Client
from shapestream.media.frames import Source
from shapestream.media.live import LiveConfig
from shapestream.media.sources import open_source, open_url
from shapestream_cli.app import print_error
from shapestream_cli.outputs.interrupts import defer_interrupts, is_stop_requested
from shapestream_cli.outputs.messages import print_warning
from shapestream_cli.outputs.tables import TableFile, TableWriter
from shapestream_cli.workflows.tracking.camera_list import Camera
from shapestream_cli.workflows.tracking.session import (
    TrackConfig,
    TrackedFrame,
    report_losses,
    track_source,
)
from shapestream_core.errors import UnavailableError

# A table needs every frame more than it needs low latency.
_LIVE_CONFIG = LiveConfig(max_delay_seconds=2.0)
_POLL_SECONDS = 0.1
_DRAIN_SECONDS = 1.0
_QUEUE_CAPACITY = 1024

type _Results = queue.Queue[tuple[Camera, TrackedFrame]]


def open_camera_source(
    camera: Camera, reconnect_seconds: float, stop: threading.Event | None = None
) -> Source:
    """Open `camera` once. A URL then reports each outage, and retries for `reconnect_seconds`."""
    if isinstance(camera.address, int):
        return replace(open_source(camera.address), name=camera.name)
    return open_url(
        camera.address,
        name=camera.name,
        config=replace(_LIVE_CONFIG, reconnect_seconds=reconnect_seconds),
        stop=stop,
        on_outage=lambda cause: print_warning(f"{camera.name}: {cause}; reconnecting"),
    )


class SegmentedTables:
    """A series of tables per camera in `directory`, each named by its start time in UTC.

    Args:
        table_format: `csv`, `jsonl` or `parquet`.
        segment_seconds: The age at which a table is closed, and the camera's next one starts.
    """

    def __init__(
        self, directory: Path, table_format: str, segment_seconds: float, config: TrackConfig
    ) -> None:
        self._directory, self._table_format = directory, table_format
        self._segment_seconds, self._config = segment_seconds, config
        self._open_tables: dict[Camera, tuple[TableWriter, float]] = {}
        directory.mkdir(parents=True, exist_ok=True)

    def get_table(self, camera: Camera) -> TableWriter:
        """Return the camera's current table, and start one if it has none."""
        if camera not in self._open_tables:
            settings = self._config.settings | {"source": camera.name}
            table = TableWriter(self._find_free_file(camera), self._config.schema, settings, True)
            self._open_tables[camera] = table, time.monotonic() + self._segment_seconds
        return self._open_tables[camera][0]

    def close_tables(self, deadline: float, failed: Sequence[Camera]) -> None:
        """Close the tables that expire by `deadline`, a `time.monotonic` value.

        Those of the `failed` cameras are marked as incomplete.
        """
        with ExitStack() as stack:  # an error in one table does not leave the others open
            for camera, (table, expiry) in list(self._open_tables.items()):
                if expiry <= deadline:
                    del self._open_tables[camera]
                    table.has_errors = camera in failed
                    stack.callback(table.close)

    def _find_free_file(self, camera: Camera) -> TableFile:
        stem = f"{camera.file_stem}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}"
        names = (Path(f"{stem}_{index}" if index > 1 else stem) for index in count(1))
        files = (TableFile.in_directory(self._directory, n, self._table_format) for n in names)
        return next(file for file in files if not file.path.exists())


class _CameraThread(threading.Thread):
    """Puts one camera's results into `results` until `stop` is set."""

    def __init__(
        self, camera: Camera, client: Client, config: TrackConfig, results: _Results
    ) -> None:
        super().__init__(name=f"shapestream-track {camera.name}", daemon=True)
        self.camera, self.stop = camera, threading.Event()
        self.source: Source | None = None
        self.has_failed_to_open = False
        self.error: Exception | None = None
        self._has_ended = False
        self._client, self._config, self._results = client, config, results

    @property
    def is_incomplete(self) -> bool:
        """Whether the source failed, never opened, or is a recording that was stopped early."""
        if self.error or not self.source:
            return True
        return self.stop.is_set() and not (self.source.is_live or self._has_ended)

    def run(self) -> None:
        try:
            if source := self._open_with_retries():
                self.source = source
                with closing(track_source(self._client, source, self._config)) as frames:
                    for frame in frames:
                        # Without its pixels, so that the queue's memory stays small.
                        self._results.put((self.camera, frame._replace(image=b"")))
                        if not source.is_live and self.stop.is_set():
                            return
                self._has_ended = True
        except Exception as error:
            self.error = error
            print_error(f"{self.camera.name}: {error}")

    def _open_with_retries(self) -> Source | None:
        while True:
            try:
                return open_camera_source(self.camera, math.inf, self.stop)
            except UnavailableError as error:
                if not self.has_failed_to_open:
                    print_warning(f"{error}; retrying")
                self.has_failed_to_open = True
            if self.stop.wait(_LIVE_CONFIG.max_backoff_seconds):
                return None


def track_cameras(
    client: Client,
    config: TrackConfig,
    cameras: Sequence[Camera],
    output: TableWriter | SegmentedTables,
) -> bool:
    """Track `cameras` until a stop signal arrives or all have ended. Return whether all succeed.

    Raises:
        UnavailableError: The first attempt to open each camera failed.
    """
    results: _Results = queue.Queue(_QUEUE_CAPACITY)
    threads = [_CameraThread(camera, client, config, results) for camera in cameras]

    def close_tables(deadline: float) -> None:
        failed = [thread.camera for thread in threads if thread.is_incomplete]
        if isinstance(output, SegmentedTables):
            output.close_tables(deadline, failed)
        else:
            output.has_errors = bool(failed)

    def write_results(is_done: Callable[[], bool]) -> None:
        while not is_done():
            with suppress(queue.Empty):
                camera, frame = results.get(timeout=_POLL_SECONDS)
                frame.write_to(
                    output if isinstance(output, TableWriter) else output.get_table(camera)
                )
            close_tables(time.monotonic())

    def is_finished() -> bool:
        if all(thread.has_failed_to_open and not thread.source for thread in threads):
            raise UnavailableError("none of the cameras could be opened")
        return is_stop_requested() or not any(thread.is_alive() for thread in threads)

    with defer_interrupts():
        try:
            for thread in threads:
                thread.start()
            write_results(is_finished)
            for thread in threads:
                thread.stop.set()
            deadline = time.monotonic() + _DRAIN_SECONDS
            opened = [thread for thread in threads if thread.source]
            write_results(
                lambda: time.monotonic() > deadline or not any(t.is_alive() for t in opened)
            )
            write_results(results.empty)
        finally:
            for thread in threads:
                thread.stop.set()
                if thread.source:
                    report_losses(thread.source)
            close_tables(math.inf)
    return not any(thread.error for thread in threads)
