"""`shapestream bench`."""

import itertools
import json
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import typer
from rich.console import Console
from rich.table import Table

from shapestream.client import Client
from shapestream.media.demo import open_demo_source
from shapestream.media.images import encode_jpeg, read_pixels
from shapestream.media.sources import open_source
from shapestream_cli.app import Model, Server, escape_unprintable
from shapestream_cli.local_server import start_local_server
from shapestream_core.cpu_quota import get_usable_core_count

_FRAME_COUNT = 60
_MAX_PROCESSES = 8


def bench(
    video: Annotated[
        Path | None, typer.Argument(help="The source of the frames. Default: a two-face demo.")
    ] = None,
    streams: Annotated[int, typer.Option(min=1, max=512, help="Concurrent streams.")] = 8,
    seconds: Annotated[float, typer.Option(min=0.01, help="The duration of each row.")] = 2.0,
    device: Annotated[
        Literal["auto", "tensorrt", "cuda", "cpu"], typer.Option(help="Without --server.")
    ] = "auto",
    backend: Annotated[
        Literal["auto", "adaptive", "fused"], typer.Option(help="Without --server.")
    ] = "auto",
    workers: Annotated[
        int | None,
        typer.Option(
            min=1, help="Without --server, also test this many. Default: half the cores, up to 8."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    model: Model = None,
    server: Server = None,
) -> None:
    """Measure the throughput, latency and CPU time of a server, or of this machine."""
    # Imported here, so that other commands start without gRPC.
    from shapestream_cli.workflows.benchmark import create_workloads, time_graphs
    from shapestream_cli.workflows.load_generator import LoadGenerator

    with closing((open_source(video) if video else open_demo_source()).frames) as source:
        frames = itertools.islice(source, _FRAME_COUNT)
        jpegs = [encode_jpeg(read_pixels(frame.image, 3)) for frame in frames]
    process_count = min(max(get_usable_core_count() // 2, 1), _MAX_PROCESSES)
    flags = ["--device", device, "--backend", backend, "--model", model or "fast"]
    with ExitStack() as stack:
        address, token = server or "", None
        if not server:
            private = stack.enter_context(start_local_server(*flags))
            address, token = private.address, private.token
        with Client(address, token=token) as client:
            name = model if server else None
            description = client.describe(name)
            served = next(entry for entry in description.models if name in (None, entry.name))
            workloads = create_workloads(client, served, jpegs, streams)
        generator = stack.enter_context(LoadGenerator(address, token, process_count))
        rows = [generator.measure(workload, seconds) for workload in workloads]
    worker_count = workers or process_count
    if not server and worker_count > 1:
        # Connections reach workers at random, so each worker needs several.
        busiest = {w.name: replace(w, streams=max(streams, 4 * worker_count)) for w in workloads}
        with (
            start_local_server(*flags, "--workers", str(worker_count)) as private,
            LoadGenerator(private.address, private.token, process_count) as generator,
        ):
            rows += [generator.measure(workload, seconds) for workload in busiest.values()]
    graphs = [] if server else time_graphs(model or "fast", device, backend, seconds / 8)

    setup = {
        "model": served.name,
        "provider": description.provider,
        "precision": served.precision,
        "backend": description.backend,
    }
    if as_json:
        tables = {"load": [r._asdict() for r in rows], "graphs": [g._asdict() for g in graphs]}
        print(json.dumps(setup | tables))
        return
    print(
        escape_unprintable(
            "{model} in {precision}, on {provider}, {backend} backend".format(**setup)
        )
    )
    _print_table("Through gRPC. Packed N is LocateCrops with N 112 px crops per message.", rows)
    if graphs:
        _print_table("The landmark graphs alone", graphs)


def _print_table(title: str, rows: Sequence[NamedTuple]) -> None:
    headers = (name.replace("_a_", "_per_").replace("_", "\n") for name in rows[0]._fields)
    table = Table(*headers, title=title, box=None, title_justify="left", padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*map(_format_cell, row))
    Console(width=120).print("", table)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:.{2 + (abs(value) < 1)}f}"
    return str(value)
