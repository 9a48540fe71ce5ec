"""`shapestream label`."""

from pathlib import Path
from typing import Annotated

import typer

from shapestream_cli.app import Data
from shapestream_core.extras import require_extra


def label(
    teacher: Annotated[str, typer.Option(help="The model whose B labels the faces.")],
    student: Annotated[str, typer.Option(help="The model whose false positives are collected.")],
    data: Data,
    out: Annotated[Path, typer.Option(help="The output directory for the tables.")] = Path(
        "runs/model-labelled"
    ),
    lookalikes: Annotated[bool, typer.Option(help="Also mine the hard negatives.")] = True,
) -> None:
    """Write model-labelled training data: more faces, and hard negatives."""
    with require_extra("cpu,train", "Labelling"):
        from shapestream_cli.workflows import model_labels
        from shapestream_cli.workflows.hard_negatives import find_hard_negatives
        from shapestream_cli.workflows.teachers import load_teachers
        from shapestream_inference.model_repository import resolve_model_directory
        from shapestream_training.datasets.label_tables import ShapeRow, write_shape_rows

    def write_table(name: str, rows: list[ShapeRow]) -> None:
        write_shape_rows(out / name, rows)
        print(f"Wrote {len(rows)} shapes to {out / name}")

    teachers, student_directory = (
        load_teachers(resolve_model_directory(teacher)),
        resolve_model_directory(student),
    )
    faces = model_labels.read_unlabelled_faces(data, teachers.mean_shape)
    write_table("faces.csv", model_labels.label_faces(teachers, faces))
    faces = model_labels.read_labelled_faces(data)
    write_table("relabelled.csv", model_labels.label_faces(teachers, faces))
    if lookalikes:
        write_table("lookalikes.csv", find_hard_negatives(student_directory, data))
