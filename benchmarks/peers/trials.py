"""The trials of `against_peers.py`. Each yields its comparisons."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness.inputs import FPS, ImageSet, Inputs
from harness.streams import StreamReplayer, create_track_streams
from harness.timing import Contender, create_contender, get_process_clock, measure_interleaved
from peers.comparison import DLIB, FACE_LANDMARKER, FACE_MESH, Comparison
from peers.process import PeerProcess
from shapestream import Client, Face
from shapestream.media.images import read_pixels
from shapestream.media.video_writer import VideoWriter
from shapestream_cli.local_server import LocalServer
from shapestream_core.arrays import Pixels
from shapestream_core.geometry.metrics import compute_nme

_SIZE_720P, _SIZE_1080P = (1280, 720), (1920, 1080)
# MediaPipe's detector has a 128 px input, and misses faces below this fraction of the longer side.
_MEDIAPIPE_MIN_FACE_FRACTION = 1 / 12
_LONG_VIDEO_REPEATS = 9
_BOX_COUNT = 320


@dataclass(frozen=True)
class Context:
    inputs: Inputs
    mesh_process: PeerProcess
    """Runs Face Mesh and dlib."""
    landmarker_process: PeerProcess
    landmarker_model: Path
    server: LocalServer
    remote_client: Client
    local_client: Client
    notes: list[str] = field(default_factory=list)
    """Results that are not comparisons, as sentences."""

    def time_server(self, run: Callable[[], int]) -> Contender:
        return create_contender(run, get_process_clock(self.server.process.pid))

    def time_track(self, frames: list[Any], pipelined: bool = True, **options: Any) -> Contender:
        """Time the server. The client pipelines a list, and awaits each frame of an iterator."""

        def track() -> int:
            results = self.remote_client.track(
                frames if pipelined else iter(frames), FPS, **options
            )
            return _count_faces(result.faces for result in results)

        return self.time_server(track)

    def time_face_mesh(self, images: ImageSet, max_faces: int, **options: Any) -> Contender:
        options = {"directory": images.directory, "max_faces": max_faces, "video": True, **options}
        return self.mesh_process.create_contender("face_mesh", **options)

    def time_face_landmarker(self, images: ImageSet, max_faces: int, **options: Any) -> Contender:
        options = {"directory": images.directory, "max_faces": max_faces, "video": True, **options}
        return self.landmarker_process.create_contender(
            "face_landmarker", model=self.landmarker_model, **options
        )

    def time_dlib_predictor(self, name: str, grays: Iterable[Pixels], boxes: Any) -> Contender:
        archive = self.inputs.scratch_directory / f"{name}.npz"
        np.savez(archive, *grays, boxes=boxes)
        return self.mesh_process.create_contender("dlib_predictor", archive=archive)


def compare_one_face(context: Context) -> Iterator[Comparison]:
    video = context.inputs.signing_video
    mesh, landmarker, pipelined, sequential, limited = measure_interleaved(
        context.time_face_mesh(video, 1),
        context.time_face_landmarker(video, 1),
        context.time_track(video.jpegs),
        context.time_track(video.jpegs, pipelined=False),
        context.time_track(video.jpegs, max_faces=1),
    )
    work, frame_count = "Track, 480p JPEG, one stream", len(video.jpegs)
    for suffix, ours in (("", pipelined), (", frame by frame", sequential)):
        yield Comparison(work + suffix, FACE_MESH, ours, mesh, frame_count, 2)
        yield Comparison(work + suffix, FACE_LANDMARKER, ours, landmarker, frame_count, 3.5)
    yield Comparison(f"{work}, max_faces=1", FACE_MESH, limited, mesh, frame_count, 2)


def compare_concurrent_streams(context: Context) -> Iterator[Comparison]:
    video = context.inputs.signing_video
    streams = create_track_streams(context.inputs.signing_clips, 16)
    with StreamReplayer(context.server, "Track", streams) as replayer:
        ours, mesh, landmarker = measure_interleaved(
            context.time_server(replayer.replay),
            context.time_face_mesh(video, 1),
            context.time_face_landmarker(video, 1),
        )
    work, frame_count = "Track, 480p JPEG, 16 streams", sum(map(len, streams))
    yield Comparison(work, FACE_MESH, ours, mesh, frame_count, 3, len(video.jpegs))
    yield Comparison(work, FACE_LANDMARKER, ours, landmarker, frame_count, 5, len(video.jpegs))


def compare_four_faces(context: Context) -> Iterator[Comparison]:
    clip = context.inputs.create_swaying_clip("four-faces", _SIZE_720P, 4, 160)
    ours, mesh, landmarker = measure_interleaved(
        context.time_track(clip.jpegs),
        context.time_face_mesh(clip, 4),
        context.time_face_landmarker(clip, 4),
    )
    work = "Track, 720p JPEG, four faces"
    yield Comparison(work, FACE_MESH, ours, mesh, len(clip.jpegs), 2)
    yield Comparison(work, FACE_LANDMARKER, ours, landmarker, len(clip.jpegs))


def compare_regions(context: Context) -> Iterator[Comparison]:
    for name, size, face_width in (("720p", _SIZE_720P, 220), ("1080p", _SIZE_1080P, 330)):
        clip = context.inputs.create_swaying_clip(f"regions-{name}", size, 1, face_width)
        ours, mesh = measure_interleaved(
            context.time_track(clip.arrays), context.time_face_mesh(clip, 1)
        )
        yield Comparison(f"Track with regions, {name}", FACE_MESH, ours, mesh, len(clip.jpegs), 4)
        (region_bytes, region_nme), (frame_bytes, frame_nme) = (
            _measure_traffic(context.remote_client, clip, regions) for regions in (True, False)
        )
        context.notes.append(
            f"Regions at {name} take {region_bytes / 1000:.1f} kB per frame, "
            f"{frame_bytes / region_bytes:.0f} times less than full JPEG frames; "
            f"the NME is {region_nme:.2f} against {frame_nme:.2f}."
        )


def compare_in_process(context: Context) -> Iterator[Comparison]:
    def time_track(clip: ImageSet) -> Contender:
        frames, track = clip.arrays, context.local_client.track
        return create_contender(lambda: _count_faces(x.faces for x in track(frames, FPS)))

    clip = context.inputs.signing_video
    ours, mesh, landmarker = measure_interleaved(
        time_track(clip),
        context.time_face_mesh(clip, 1, raw=True),
        context.time_face_landmarker(clip, 1, raw=True),
    )
    yield Comparison("Client().track, raw 480p", FACE_MESH, ours, mesh, len(clip.jpegs), 2.5)
    yield Comparison("Client().track, raw 480p", FACE_LANDMARKER, ours, landmarker, len(clip.jpegs))
    clip = context.inputs.create_swaying_clip("raw", _SIZE_720P, 1, 220)
    ours, mesh = measure_interleaved(time_track(clip), context.time_face_mesh(clip, 1, raw=True))
    yield Comparison("Client().track, raw 720p", FACE_MESH, ours, mesh, len(clip.jpegs), 2.5)


def compare_crops(context: Context) -> Iterator[Comparison]:
    crops = context.inputs.create_crops(_BOX_COUNT)
    boxes = [(0, 0, crop.shape[1] - 1, crop.shape[0] - 1) for crop in crops]
    ours, dlib = measure_interleaved(
        create_contender(lambda: len(context.local_client.locate_crops(crops))),
        context.time_dlib_predictor("crops", crops, boxes),
    )
    yield Comparison("Client().locate_crops, 112 px", DLIB, ours, dlib, _BOX_COUNT, 2.5)


def compare_boxes(context: Context) -> Iterator[Comparison]:
    labels = context.inputs.get_labels(_BOX_COUNT)
    boxes = [image_boxes[:1] for image_boxes in context.inputs.read_boxes(labels)]
    grays = [read_pixels(label.image_path, channels=1) for label in labels]
    ours, dlib = measure_interleaved(
        create_contender(lambda: _count_faces(context.local_client.locate_many(grays, boxes))),
        context.time_dlib_predictor("boxes", grays, np.concatenate(boxes)),
    )
    yield Comparison("Client().locate_many, from boxes", DLIB, ours, dlib, _BOX_COUNT, 2)


def compare_photos(context: Context) -> Iterator[Comparison]:
    """Face Mesh's input is 192 px, so it decodes a downscaled JPEG if the faces are large."""

    def time_locate(photos: ImageSet, smallest_face: float | None) -> Contender:
        locate = context.local_client.locate
        return create_contender(
            lambda: _count_faces(locate(x, smallest_face=smallest_face) for x in photos.jpegs)
        )

    for name, size, face_count, face_width, photo_count, downscale in (
        ("a portrait", (600, 800), 1, 240, 20, 1),
        ("a group of 12", (1600, 1066), 12, 150, 4, 1),
        ("12 megapixels", (4000, 3000), 2, 800, 1, 4),
    ):
        photos = context.inputs.create_group_photos(size, face_count, face_width, photo_count)
        default, dlib, large_only, mesh = measure_interleaved(
            time_locate(photos, None),
            context.mesh_process.create_contender("dlib_detection", directory=photos.directory),
            time_locate(photos, max(size) * _MEDIAPIPE_MIN_FACE_FRACTION),
            context.time_face_mesh(photos, face_count, video=False, downscale=downscale),
        )
        work = f"Client().locate, {name}"
        yield Comparison(work, DLIB, default, dlib, photo_count, 2)
        yield Comparison(f"{work}, large faces only", FACE_MESH, large_only, mesh, photo_count, 1)


def compare_locate_command(context: Context) -> Iterator[Comparison]:
    photos = context.inputs.create_labelled_photos(1000)
    yield _compare_command(context, "locate", photos.directory, len(photos.jpegs), "photos")


def compare_track_command(context: Context) -> Iterator[Comparison]:
    path = context.inputs.scratch_directory / "long.mp4"
    frames = context.inputs.signing_video.arrays * _LONG_VIDEO_REPEATS
    with VideoWriter(path, FPS) as writer:
        for frame in frames:
            writer.write(frame)
    yield _compare_command(context, "track", path, len(frames), "frames")


def compare_startup(context: Context) -> Iterator[Comparison]:
    photo = str(context.inputs.labels[0].image_path)
    our_program = f"import shapestream; shapestream.Client(device='cpu').locate({photo!r})"
    mesh_program = (
        "import cv2, mediapipe; "
        f"mediapipe.solutions.face_mesh.FaceMesh(True).process(cv2.imread({photo!r}))"
    )
    ours, mesh = measure_interleaved(
        _time_command([sys.executable, "-c", our_program]),
        _time_command([context.mesh_process.python, "-c", mesh_program]),
    )
    yield Comparison("Start to first result, wall time", FACE_MESH, ours, mesh, 1, 1)


def _count_faces(results: Iterable[list[Face]]) -> int:
    return sum(map(len, results))


def _measure_traffic(client: Client, clip: ImageSet, regions: bool) -> tuple[float, float]:
    """Return the bytes sent per frame, and the mean NME in percent."""
    with client.tracker(fps=FPS, regions=regions) as tracker:
        points = np.array([tracker.update(jpeg)[0].points for jpeg in clip.jpegs])
    errors = compute_nme(points, np.array(clip.points)[:, 0], client.model_card().scheme)
    return tracker.bytes_sent / len(points), float(errors.mean())


def _compare_command(
    context: Context, command: str, source: Path, item_count: int, unit: str
) -> Comparison:
    our_path, mesh_path = (
        context.inputs.scratch_directory / f"{command}-{name}.jsonl" for name in ("ours", "mesh")
    )
    script = Path(__file__).with_name("face_mesh_script.py")
    ours, mesh = measure_interleaved(
        _time_command(
            [sys.executable, "-m", "shapestream", command, source, "--out", our_path], our_path
        ),
        _time_command([context.mesh_process.python, script, source, mesh_path], mesh_path),
    )
    work = f"shapestream {command}, {item_count:,} {unit}, wall time"
    return Comparison(work, FACE_MESH, ours, mesh, item_count, 2)


def _time_command(command: Sequence[str | Path], output_path: Path | None = None) -> Contender:
    """Measure wall time. The faces are counted in the JSONL file `output_path`."""

    def run() -> int:
        subprocess.run(command, check=True, capture_output=True)
        return output_path.read_text().count('"points"') if output_path else 0

    return create_contender(run, time.perf_counter)


TRIALS: dict[str, Callable[[Context], Iterator[Comparison]]] = {
    "one-stream": compare_one_face,
    "16-streams": compare_concurrent_streams,
    "four-faces": compare_four_faces,
    "regions": compare_regions,
    "in-process": compare_in_process,
    "crops": compare_crops,
    "boxes": compare_boxes,
    "photos": compare_photos,
    "locate-command": compare_locate_command,
    "track-command": compare_track_command,
    "startup": compare_startup,
}
