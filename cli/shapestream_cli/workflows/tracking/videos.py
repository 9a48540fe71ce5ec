"""Tracking video files into a directory, with one table each. A rerun resumes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from shapestream.client import Client
from shapestream.media.sources import open_source
from shapestream_cli.app import create_progress_bar, print_error
from shapestream_cli.outputs.ownership import InputId, claim_names, get_input_id
from shapestream_cli.outputs.paths import check_no_overwrite
from shapestream_cli.outputs.tables import TableFile, TableWriter
from shapestream_cli.workflows.tracking.session import TrackConfig, record_source
from shapestream_cli.workflows.tracking.worker_pool import run_jobs
from shapestream_core.cpu_quota import get_usable_core_count
from shapestream_core.errors import ShapeStreamError

# The metadata keys of an `InputId`'s fields.
_INPUT_KEYS = ("source", "source_bytes", "source_changed")


@dataclass(frozen=True)
class VideoJob:
    """One video and its outputs."""

    video: Path
    table: TableFile
    drawing: Path | None
    settings: dict[str, Any]
    """For the table's metadata."""


def claim_tables(
    directory: Path, videos: Sequence[Path], names: Sequence[Path], table_format: str
) -> list[TableFile]:
    """Return a table in `directory` for each video, at a name that no other video's table has."""

    def get_unlogged_owner(name: Path) -> InputId | None:
        table = TableFile.in_directory(directory, name, table_format)
        if not table.path.exists():
            return None
        path, byte_count, modified_time = map((table.read_metadata() or {}).get, _INPUT_KEYS)
        return InputId(str(path or table.path), byte_count, modified_time)

    claimed = claim_names(directory, videos, names, get_unlogged_owner)
    return [TableFile.in_directory(directory, name, table_format) for name in claimed]


def track_videos(
    client: Client,
    config: TrackConfig,
    videos: Sequence[Path],
    tables: Sequence[TableFile],
    drawings: Sequence[Path | None],
) -> bool:
    """Track the videos with incomplete outputs, on every core. Return whether all succeed."""
    check_no_overwrite(videos, [*(path for table in tables for path in table.all_paths), *drawings])
    jobs = []
    for video, table, drawing in zip(videos, tables, drawings, strict=True):
        settings = config.settings | dict(zip(_INPUT_KEYS, get_input_id(video), strict=True))
        settings["drawing"] = drawing and str(drawing.resolve())
        if not table.is_complete(settings) or (drawing and not drawing.exists()):
            jobs.append(VideoJob(video, table, drawing, settings))
    if complete_count := len(videos) - len(jobs):
        print(f"Skipping {complete_count} of {len(videos)} videos, which are complete.")
    if len(jobs) == 1:
        outcomes = ((job, _run_job(client, config, job)) for job in jobs)
    else:
        outcomes = run_jobs(partial(_start_worker, config), jobs, get_usable_core_count())
    has_errors = False
    with create_progress_bar(tables[0].path) as progress, closing(outcomes):
        for job, error in progress.track(outcomes, len(jobs), description="Videos"):
            if error:
                print_error(error, path=job.video)
                has_errors = True
    return not has_errors


@contextmanager
def _start_worker(config: TrackConfig) -> Iterator[Callable[[VideoJob], str | None]]:
    with Client(config.server, reconnect_seconds=config.reconnect_seconds) as client:
        yield partial(_run_job, client, config)


def _run_job(client: Client, config: TrackConfig, job: VideoJob) -> str | None:
    """Return an error message, or None on success."""
    try:
        source = open_source(job.video)
        with TableWriter(job.table, config.schema, job.settings) as table:
            record_source(client, source, config, table, job.drawing)
    except (ShapeStreamError, OSError) as error:
        return str(error)
    return None
