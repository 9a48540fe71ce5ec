"""`stream_webcam.py`: tracks a camera or a video through a server, and shows it on a web page."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from shapestream.client import Client
from shapestream.media.camera import get_camera_hint
from shapestream.media.demo import open_demo_source
from shapestream.media.sources import Source, open_source, parse_source_argument
from shapestream_cli.app import (
    MaxFaces,
    Model,
    ReconnectSeconds,
    SmallestFace,
    create_app,
    escape_unprintable,
    run_app,
)
from shapestream_cli.local_server import start_local_server
from shapestream_cli.viewer.browser import open_browser
from shapestream_cli.viewer.playback import play_source
from shapestream_cli.viewer.server import serve_page
from shapestream_cli.viewer.state import ViewerState
from shapestream_core.errors import UnavailableError


def _open_video(argument: str | None) -> tuple[Source, Callable[[], Source] | None]:
    """Return the source and, if it can be repeated, a function that opens it again."""
    if not argument:
        try:
            return open_source(0), None
        except UnavailableError:
            print(f"No camera could be opened, so a short demo is played. {get_camera_hint()}")
            return open_demo_source(), open_demo_source
    location = parse_source_argument(argument)
    source = open_source(location)
    is_repeatable = source.is_stored and ("://" in argument or Path(str(location)).is_file())
    return source, partial(open_source, location) if is_repeatable else None


def stream_webcam(
    source_argument: Annotated[
        str | None,
        typer.Option(
            "--source",
            envvar="SHAPESTREAM_SOURCE",
            help="A camera's index, a video or a URL. Default: camera 0, else a demo.",
        ),
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Default: start a server, and stop it on exit."),
    ] = None,
    model: Model = None,
    smallest_face: SmallestFace = None,
    max_faces: MaxFaces = None,
    loop: Annotated[
        bool | None,
        typer.Option(help="Repeat a video. Default: one of up to 60 s, while the page is open."),
    ] = None,
    reconnect_seconds: ReconnectSeconds = 10.0,
    page_port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
) -> None:
    """Show the landmarks of every face in a webcam or video on a web page. Ctrl-C stops."""
    source, reopen_source = _open_video(source_argument)
    is_local_camera = source.is_live and (source_argument or "0").isdecimal()
    state = ViewerState(source.name, is_mirrored=is_local_camera)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        token, tls = None, None
        if server is None:
            child = stack.enter_context(start_local_server(*(["--model", model] if model else [])))
            server, token, tls, model = child.address, child.token, False, None
        client = stack.enter_context(
            Client(server, token=token, tls=tls, reconnect_seconds=reconnect_seconds)
        )
        client.model_card(model)  # raises for an unknown model before a browser opens
        page_server = stack.enter_context(serve_page(state, page_port))
        print(f"Watch {escape_unprintable(source.name)} at {page_server.url}", flush=True)
        if browser and stack.enter_context(open_browser(page_server.url)) and not source.is_live:
            state.wait_for_page()
        stack.callback(lambda: print(state.statistics.format_summary()))
        track = partial(client.track, model=model, smallest_face=smallest_face, max_faces=max_faces)
        play_source(source, track, state, reopen_source, loop)


def main() -> None:
    """Run the viewer with the process's arguments."""
    app = create_app()
    app.command()(stream_webcam)
    run_app(app)
