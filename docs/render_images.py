"""Render `demo.jpg` and `landmarks.png` from the default model. Needs Chromium on the PATH.

Run: python docs/render_images.py
"""

import shutil
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from playwright.sync_api import expect, sync_playwright

from shapestream import Client
from shapestream.media.demo import open_demo_source
from shapestream_cli.local_server import start_local_server
from shapestream_cli.viewer.playback import play_source
from shapestream_cli.viewer.server import serve_page
from shapestream_cli.viewer.state import ViewerConfig, ViewerState
from shapestream_core.model.manifest import ModelManifest

OUTPUT_DIRECTORY = Path(__file__).parent


class _UnfinishedState(ViewerState):
    """Stays at the last frame, so that the screenshot does not show the end of the stream."""

    def finish(self, error: Exception | None = None) -> None:
        pass


def render_viewer(client: Client, output_path: Path) -> None:
    """Save a screenshot of the viewer at the last frame of the demo."""
    source = open_demo_source()
    state = _UnfinishedState(source.name, config=ViewerConfig(stall_seconds=600, chart_seconds=8))
    play_source(source, client.track, state)
    with serve_page(state) as server, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1240, "height": 640}, device_scale_factor=1.5)
        page.goto(server.url)
        expect(page.locator("#openness")).to_be_visible()
        page.screenshot(path=output_path, quality=88)


def render_landmarks(manifest: ModelManifest, output_path: Path) -> None:
    """Save a diagram of the mean shape, with the index of each point."""
    points = np.array(manifest.mean_shape)
    label_positions = points.copy()
    # The corners of the outer lips are so close to the inner ones that their labels would overlap.
    label_positions[[48, 54]] += points[[48, 54]] - points[[60, 64]]
    figure = Figure(figsize=(9, 9.4), layout="constrained")
    axes = figure.subplots()
    for name, part in manifest.scheme.parts.items():
        polyline = points[[*part.points, *part.points[: part.closed]]]
        title = f"{name}: {min(part.points)} to {max(part.points)}"
        (line,) = axes.plot(*polyline.T, linewidth=2, label=title)
        circle = {"boxstyle": "circle,pad=0.25", "fc": "white", "ec": line.get_color(), "lw": 1.5}
        for index in part.points:
            position = label_positions[index]
            axes.annotate(f"{index:2}", position, ha="center", va="center", bbox=circle)
    axes.set_aspect("equal")
    axes.invert_yaxis()
    axes.set_axis_off()
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(output_path, dpi=100)


if __name__ == "__main__":
    with start_local_server() as server, Client(server.address, token=server.token) as client:
        render_landmarks(client.model_card(), OUTPUT_DIRECTORY / "landmarks.png")
        render_viewer(client, OUTPUT_DIRECTORY / "demo.jpg")
