"""The options, progress bar and error reporting that all commands share."""

import hashlib
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import cv2
import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from shapestream.client import Client
from shapestream_core.errors import ShapeStreamError

Server = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Use this server instead of in-process models."),
]
ReconnectSeconds = Annotated[
    float,
    typer.Option(
        min=0,
        envvar="SHAPESTREAM_RECONNECT_SECONDS",
        help="How long to retry when the server is unreachable or overloaded.",
    ),
]
Model = Annotated[
    str | None, typer.Option(help="A model's name; without --server, also a model directory.")
]
Data = Annotated[
    Path, typer.Option(envvar="SHAPESTREAM_DATA", help="The directory that contains the data sets.")
]
Categories = Annotated[
    list[str] | None,
    typer.Option(
        "--category",
        metavar="NAME",
        help="The label category to read, if there are several. Repeat it to merge categories.",
    ),
]
SmallestFace = Annotated[
    float | None, typer.Option(min=1, help="The minimum face size to detect, in pixels.")
]
MaxFaces = Annotated[
    int | None, typer.Option(min=1, help="Keep only this many faces, the largest.")
]


def create_app() -> typer.Typer:
    """Return a Typer app whose tracebacks omit local variables, which may hold credentials."""
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def create_progress_bar(output_path: Path | None) -> Progress:
    """Return a progress bar on standard error.

    It is disabled if that is not a terminal, or if results go to the terminal (no `output_path`).
    """
    is_enabled = sys.stderr.isatty() and (output_path is not None or not sys.stdout.isatty())
    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    return Progress(
        *columns, console=Console(stderr=True), redirect_stdout=False, disable=not is_enabled
    )


def get_provenance(client: Client, model: str | None) -> dict[str, Any]:
    """Return the version, model and provider behind `client`'s results, to store with a table."""
    description, manifest = client.describe(model), client.model_card(model)
    served_model = next(entry for entry in description.models if model in (None, entry.name))
    return {
        "shapestream": description.version,
        "model": served_model.name,
        "model_card_sha256": hashlib.sha256(served_model.card_json.encode()).hexdigest(),
        "scheme": manifest.scheme.name,
        "terms": manifest.terms,
        "provider": description.provider,
        "precision": served_model.precision,
    }


def escape_unprintable(text: object) -> str:
    """Escape the control characters in user-supplied `text`, for a terminal or a log."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def print_error(message: object, path: Path | None = None) -> None:
    """Print `message` as one line on standard error, after `path` unless it contains that."""
    if path and str(path) not in str(message):
        message = f"{path}: {message}"
    print(f"error: {escape_unprintable(message)}", file=sys.stderr)


def run_app(app: typer.Typer) -> None:
    """Run `app`. An expected error prints one line and exits with status 1."""
    # gRPC and OpenCV also report their failures as exceptions, so their logs add nothing.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        app()
    except (ShapeStreamError, OSError) as error:
        print_error(error)
        sys.exit(1)
