"""`shapestream track`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from shapestream.client import Client
from shapestream.media.live import LiveConfig
from shapestream.media.sources import Source, open_source, parse_source_argument
from shapestream_cli.app import (
    MaxFaces,
    Model,
    ReconnectSeconds,
    Server,
    SmallestFace,
    create_progress_bar,
    escape_unprintable,
    get_provenance,
    print_error,
)
from shapestream_cli.outputs.interrupts import install_stop_handlers
from shapestream_cli.outputs.ownership import claim_names
from shapestream_cli.outputs.paths import Inputs, check_no_overwrite, find_inputs
from shapestream_cli.outputs.records import TableSchema
from shapestream_cli.outputs.tables import TableFile, TableWriter
from shapestream_cli.workflows.tracking.camera_list import Camera, name_cameras, read_cameras
from shapestream_cli.workflows.tracking.cameras import (
    SegmentedTables,
    open_camera_source,
    track_cameras,
)
from shapestream_cli.workflows.tracking.session import TrackConfig, record_source
from shapestream_cli.workflows.tracking.videos import claim_tables, track_videos
from shapestream_core.errors import InvalidInputError

_VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3gpp", ".3g2", ".f4v", ".ismv", ".mj2", ".insv"),
    *(".mkv", ".webm", ".avi", ".divx", ".wmv", ".asf", ".flv", ".ogv", ".ogm", ".rm", ".rmvb"),
    *(".ts", ".mts", ".m2ts", ".m2t", ".tod", ".mpg", ".mpeg", ".mpe", ".vob", ".vro", ".mod"),
    *(".mxf", ".gxf", ".dv", ".nut", ".wtv", ".dav", ".ivf", ".y4m", ".gif", ".apng", ".amv"),
    *(".264", ".h264", ".avc", ".265", ".h265", ".hevc", ".h263", ".m1v", ".m2v", ".mpv", ".obu"),
    *(".mjpg", ".mjpeg"),
}


def track(
    sources: Annotated[
        list[str] | None,
        typer.Argument(help="Videos or directories of them; or URLs and camera indexes."),
    ] = None,
    camera_file: Annotated[
        Path | None, typer.Option("--cameras", help="A CSV of name, url: the cameras to track.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A .jsonl, .csv or .parquet file; or a directory, for tables per video or camera. "
            "Default: print JSONL."
        ),
    ] = None,
    table_format: Annotated[
        Literal["csv", "jsonl", "parquet"],
        typer.Option("--format", help="The format of the tables in a directory."),
    ] = "csv",
    segment_seconds: Annotated[
        float, typer.Option(min=1, help="In a directory, start a camera's next table this often.")
    ] = 900.0,
    drawing: Annotated[
        Path | None, typer.Option("--draw", help="A video, or a directory, for the drawn frames.")
    ] = None,
    blendshapes: Annotated[
        bool, typer.Option("--blendshapes", help="Add the blendshapes to the table.")
    ] = False,
    smoothing: Annotated[float, typer.Option(min=0, max=100, help="0 disables smoothing.")] = 1.0,
    box: Annotated[
        tuple[float, float, float, float] | None,
        typer.Option(metavar="X0 Y0 X1 Y1", help="The shape's box in the first frame, in pixels."),
    ] = None,
    smallest_face: SmallestFace = None,
    max_faces: MaxFaces = None,
    model: Model = None,
    server: Server = None,
    reconnect_seconds: ReconnectSeconds = 10.0,
) -> None:
    """Track the faces in videos or cameras. With --out DIRECTORY, a rerun on videos resumes."""
    install_stop_handlers()
    cameras, inputs = _parse_sources(sources or [], camera_file)
    directory = out if out and (out.is_dir() or not out.suffix) else None
    table_file = TableFile(out) if out and not directory else None
    drawings = _plan_drawings(drawing, inputs, len(cameras), bool(directory))
    table_paths = table_file.all_paths if table_file else ()
    check_no_overwrite([*inputs.files, camera_file], [*table_paths, *drawings])
    for error in inputs.errors:
        print_error(error)
    options = {
        "model": model,
        "smoothing": smoothing,
        "smallest_face": smallest_face,
        "max_faces": max_faces,
        "first_boxes": box and [list(box)],
    }
    with Client(server, reconnect_seconds=reconnect_seconds) as client:
        schema = TableSchema(client.model_card(model), blendshapes, has_wall_time=bool(cameras))
        settings = options | {"blendshapes": blendshapes} | get_provenance(client, model)
        config = TrackConfig(server, reconnect_seconds, options, schema, settings)
        if cameras and directory:
            tables = SegmentedTables(directory, table_format, segment_seconds, config)
            is_success = track_cameras(client, config, cameras, tables)
        elif len(cameras) > 1:
            with TableWriter(table_file, schema, settings, is_live=True) as table:
                is_success = track_cameras(client, config, cameras, table)
        elif cameras:
            source = open_camera_source(cameras[0], LiveConfig.reconnect_seconds)
            config = replace(config, schema=replace(schema, has_wall_time=source.is_live))
            with TableWriter(table_file, config.schema, settings, source.is_live) as table:
                is_success = _track_into_table(
                    client, config, [lambda: source], drawings, table, out
                )
        elif directory:
            files = claim_tables(directory, inputs.files, inputs.get_relative_names(), table_format)
            is_success = track_videos(client, config, inputs.files, files, drawings)
        else:
            openers = [partial(open_source, file) for file in inputs.files]
            with TableWriter(table_file, schema, settings) as table:
                table.has_errors = bool(inputs.errors)
                is_success = _track_into_table(client, config, openers, drawings, table, out)
    raise typer.Exit(int(not is_success or bool(inputs.errors)))


def _parse_sources(arguments: list[str], camera_file: Path | None) -> tuple[list[Camera], Inputs]:
    """Return the cameras and the video files. Exactly one of the two is empty."""
    if bool(arguments) == bool(camera_file):
        raise typer.BadParameter("pass either videos, URLs or camera indexes, or --cameras FILE")
    sources = [parse_source_argument(argument) for argument in arguments]
    addresses = [source for source in sources if isinstance(source, int) or "://" in source]
    if addresses and len(addresses) < len(sources):
        raise InvalidInputError("track video files and cameras or URLs in separate commands")
    cameras = read_cameras(camera_file) if camera_file else name_cameras(addresses)
    paths = [] if cameras else [Path(argument) for argument in arguments]
    return cameras, find_inputs(paths, _VIDEO_SUFFIXES, "videos")


def _plan_drawings(
    drawing: Path | None, inputs: Inputs, camera_count: int, has_output_directory: bool
) -> list[Path | None]:
    """Return the path of each source's drawn video, given the value of `--draw`."""
    source_count = camera_count + len(inputs.files)
    if drawing is None:
        return [None] * source_count
    from shapestream.media.video_writer import VIDEO_FORMATS  # imports PyAV

    if camera_count and (camera_count > 1 or has_output_directory):
        raise InvalidInputError(
            "--draw takes only one camera or URL, and then --out must be a file"
        )
    inputs.check_outside(drawing)
    if drawing.suffix.lower() in VIDEO_FORMATS and source_count == 1:
        return [drawing]
    if camera_count or (drawing.suffix and not drawing.is_dir()):
        raise InvalidInputError(
            f"--draw takes a {', '.join(VIDEO_FORMATS)} file for one video, "
            "and a directory for several"
        )
    names = claim_names(drawing, inputs.files, inputs.get_relative_names())
    return [drawing / f"{name}.mp4" for name in names]


def _track_into_table(
    client: Client,
    config: TrackConfig,
    openers: Sequence[Callable[[], Source]],
    drawings: Sequence[Path | None],
    table: TableWriter,
    output_path: Path | None,
) -> bool:
    """Track the sources that `openers` return, one after another. Return whether all succeed."""
    with create_progress_bar(output_path) as progress:
        for open_next, drawing in zip(openers, drawings, strict=True):
            try:
                source = open_next()
                label = escape_unprintable(source.name)[-40:]
                advance = partial(
                    progress.advance, progress.add_task(label, total=source.frame_count)
                )
                record_source(client, source, config, table, drawing, advance)
            except InvalidInputError as error:
                table.has_errors = True
                print_error(error)
    return not table.has_errors
