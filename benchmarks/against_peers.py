"""Times ShapeStream against MediaPipe and dlib. docs/performance.md describes the method."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import cv2
import typer

from harness import report
from harness.inputs import Inputs
from peers.comparison import HEADER, Comparison, save_chart
from peers.process import start_peer_process
from peers.trials import TRIALS, Context
from shapestream import Client
from shapestream_cli.app import Data
from shapestream_cli.local_server import start_local_server

app = typer.Typer(add_completion=False)


@app.command(help=f"The trials are {', '.join(TRIALS)}. --out also draws against-peers.png.")
def main(
    data: Data,
    mesh_python: Annotated[
        Path, typer.Option(exists=True, help="An interpreter with MediaPipe 0.10.14 and dlib.")
    ],
    landmarker_python: Annotated[
        Path, typer.Option(exists=True, help="An interpreter with MediaPipe 1.5.")
    ],
    landmarker_model: Annotated[
        Path, typer.Option(exists=True, help="Google's face_landmarker.task.")
    ],
    names: report.TrialNames = None,
    page: report.OutputPage = None,
    tuning: report.Tuning = False,
) -> None:
    trials = report.select_trials(TRIALS, names, page)
    comparisons: list[Comparison] = []
    cv2.setNumThreads(1)

    def run_trials(context: Context) -> Iterator[Sequence[str]]:
        for trial in trials.values():
            for comparison in trial(context):
                comparisons.append(comparison)
                yield comparison.format_cells()

    with (
        tempfile.TemporaryDirectory() as scratch_directory,
        start_peer_process(mesh_python) as mesh,
        start_peer_process(landmarker_python) as landmarker,
        start_local_server("--device", "cpu", "--model", "fast") as server,
        Client(server.address, token=server.token) as remote,
        Client(device="cpu") as local,
    ):
        inputs = Inputs(data, Path(scratch_directory), tuning)
        context = Context(inputs, mesh, landmarker, landmarker_model, server, remote, local)
        table = report.print_table(HEADER, run_trials(context))
    notes = [f"- {note}" for note in context.notes]
    print(*notes, sep="\n")
    if page:
        report.write_section(page, "peers", [*table, "", *notes])
        save_chart(comparisons, page.with_name("against-peers.png"))


if __name__ == "__main__":
    app()
