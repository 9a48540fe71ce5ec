"""`shapestream locate`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from shapestream.client import Client
from shapestream.drawing import draw
from shapestream.media.images import BoxList, read_pixels
from shapestream_cli.app import (
    MaxFaces,
    Model,
    ReconnectSeconds,
    Server,
    SmallestFace,
    create_progress_bar,
    get_provenance,
    print_error,
)
from shapestream_cli.outputs.images import get_crop_path, get_drawing_path, write_crops, write_image
from shapestream_cli.outputs.interrupts import (
    defer_interrupts,
    install_stop_handlers,
    raise_pending_interrupt,
)
from shapestream_cli.outputs.messages import print_warning
from shapestream_cli.outputs.ownership import claim_names
from shapestream_cli.outputs.paths import Inputs, check_no_overwrite, find_inputs
from shapestream_cli.outputs.records import Record, TableSchema
from shapestream_cli.outputs.tables import TableFile, TableWriter
from shapestream_core.annotations.image_files import IMAGE_SUFFIXES
from shapestream_core.annotations.tables import read_boxes
from shapestream_core.errors import InvalidInputError, ShapeStreamError

_INPUT_SUFFIXES = IMAGE_SUFFIXES | {
    *(".gif", ".jfif", ".jpe", ".mpo", ".pgm", ".pnm", ".ppm", ".heic", ".heif", ".hif", ".avif")
}


def locate(
    images: Annotated[list[Path], typer.Argument(help="Images, or directories of them.")],
    boxes: Annotated[
        Path | None,
        typer.Option(help="A CSV of file, x0, y0, x1, y1. An image with no row gets no faces."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="A .jsonl, .csv or .parquet file. Default: print JSONL.")
    ] = None,
    draw_directory: Annotated[
        Path | None, typer.Option("--draw", help="A directory for copies with the points drawn.")
    ] = None,
    crop_directory: Annotated[
        Path | None, typer.Option("--crops", help="A directory for an aligned crop of each face.")
    ] = None,
    crop_size: Annotated[
        int, typer.Option(min=1, max=4096, help="The crops' width and height, in pixels.")
    ] = 112,
    crop_margin: Annotated[
        float,
        typer.Option(min=0, max=10, help="Context on each side, as a fraction of an ArcFace crop."),
    ] = 0.0,
    blendshapes: Annotated[
        bool, typer.Option("--blendshapes", help="Add the blendshapes to the table.")
    ] = False,
    smallest_face: SmallestFace = None,
    max_faces: MaxFaces = None,
    model: Model = None,
    server: Server = None,
    reconnect_seconds: ReconnectSeconds = 10.0,
) -> None:
    """Predict the landmarks in images. An unreadable file is reported, and the rest continue."""
    install_stop_handlers()
    inputs = find_inputs(images, _INPUT_SUFFIXES, "images")
    table_file = TableFile(out) if out else None
    names = _plan_image_outputs(inputs, boxes, table_file, draw_directory, crop_directory)
    box_lists, box_errors = _match_boxes(boxes, inputs.files) if boxes else (None, [])
    for input_error in (input_errors := inputs.errors + box_errors):
        print_error(input_error)

    with Client(server, reconnect_seconds=reconnect_seconds) as client:
        schema = TableSchema(client.model_card(model), blendshapes, has_crops=bool(crop_directory))
        settings = get_provenance(client, model) | {
            "boxes": boxes and str(boxes),
            "smallest_face": smallest_face,
            "max_faces": max_faces,
            **({"crop_size": crop_size, "crop_margin": crop_margin} if crop_directory else {}),
        }
        image_errors: list[ShapeStreamError] = []
        results = client.locate_many(
            inputs.files,
            box_lists,
            model=model,
            smallest_face=smallest_face,
            max_faces=max_faces,
            omit=schema.omitted_signals,
            on_error=image_errors.append,
        )
        table = TableWriter(table_file, schema, settings)
        # An interrupt within a pipelined call could leave one of the client's locks held.
        with table, defer_interrupts(), closing(results), create_progress_bar(out) as progress:
            table.has_errors = bool(input_errors)
            counted = progress.track(results, len(inputs.files), description="Images")
            for index, faces in enumerate(counted):
                file, crops = inputs.files[index], []
                try:
                    if image_errors:
                        raise image_errors.pop()
                    if names:
                        pixels = read_pixels(file, channels=3)
                    if draw_directory:
                        path = get_drawing_path(draw_directory, names[draw_directory][index])
                        write_image(path, draw(pixels, faces))
                    if crop_directory:
                        name = names[crop_directory][index]
                        crops = write_crops(
                            crop_directory, name, pixels, faces, crop_size, crop_margin
                        )
                except ShapeStreamError as error:
                    table.has_errors = True
                    print_error(error, path=file)
                else:
                    table.write(Record(str(file), index, None, faces, crops=crops))
                raise_pending_interrupt()
    raise typer.Exit(int(table.has_errors))


def _plan_image_outputs(
    inputs: Inputs,
    boxes: Path | None,
    table_file: TableFile | None,
    draw_directory: Path | None,
    crop_directory: Path | None,
) -> dict[Path, list[Path]]:
    """Return the inputs' names in each output directory, or raise if a file would be lost."""

    def check_outputs(names: dict[Path, list[Path]]) -> None:
        outputs = list(table_file.all_paths) if table_file else []
        if draw_directory:
            outputs += (get_drawing_path(draw_directory, name) for name in names[draw_directory])
        if crop_directory:
            outputs += (get_crop_path(crop_directory, name, 0) for name in names[crop_directory])
        check_no_overwrite([*inputs.files, boxes], outputs)

    requested = {}
    for directory in filter(None, (draw_directory, crop_directory)):
        inputs.check_outside(directory)
        requested[directory] = inputs.get_relative_names()
    check_outputs(requested)
    claimed = {key: claim_names(key, inputs.files, names) for key, names in requested.items()}
    if claimed != requested:
        check_outputs(claimed)
    return claimed


def _match_boxes(path: Path, files: list[Path]) -> tuple[list[BoxList], list[InvalidInputError]]:
    """Return each file's boxes from the CSV at `path`, and an error per image that is missing."""
    boxes_by_image, images = read_boxes(path), [file.resolve() for file in files]
    unmatched = sorted(boxes_by_image.keys() - set(images))
    if len(unmatched) == len(boxes_by_image):
        raise InvalidInputError(
            f"no row of {path} matches an input image; its names are relative to its directory"
        )
    if unused := [image for image in unmatched if image.is_file()]:
        print_warning(
            f"{path} has boxes for {len(unused)} image(s) that are not inputs, such as {unused[0]}"
        )
    errors = [
        InvalidInputError(f"{path} has a box for {image}, which does not exist")
        for image in unmatched
        if not image.is_file()
    ]
    return [boxes_by_image.get(image, []) for image in images], errors
