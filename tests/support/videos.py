"""Video files and loopback cameras for tests."""

import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import numpy as np
from av.video.reformatter import Interpolation

PASSWORD = "hunter2"


def create_noise_frames(count, width=64, height=48):
    return np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)


def encode_video(path, frames, codec="libx264", times=None, audio=None, configure=None, **options):
    """Encode BGR `frames` at 30 fps, or at `times` in seconds.

    `audio` is mono float32 at 48 kHz. `configure` receives the video stream before encoding.
    `options` go to `av.open`.
    """
    with av.open(path, "w", **options) as container:
        stream = container.add_stream(codec, 30)
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        stream.cctx.time_base = Fraction(1, 30)
        if configure:
            configure(stream)
        if audio is not None:
            audio_stream = container.add_stream("aac", 48_000, layout="mono")
            samples = av.AudioFrame.from_ndarray(audio[None], "fltp", "mono")
            samples.sample_rate, samples.pts = 48_000, 0
            container.mux(audio_stream.encode(samples) + audio_stream.encode(None))
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "bgr24")
            frame = frame.reformat(
                format="yuv420p", interpolation=Interpolation.BILINEAR | Interpolation.ACCURATE_RND
            )
            frame.pts = index if times is None else round(30 * times[index])
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


@contextmanager
def serve_http(respond):
    """Yield the loopback address of a server that passes each GET's handler to `respond`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with suppress(ConnectionError):
                respond(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send_content(handler, content):
    handler.send_response(200)
    handler.send_header("Content-Length", str(len(content)))
    handler.end_headers()
    handler.wfile.write(content)


class MjpegCamera:
    """Motion JPEG over HTTP. `state` is "up", "down" (status 401) or "hung" (no response)."""

    def __init__(self, jpeg, fps=30, frames_per_connection=1 << 30, state="up"):
        self.state, self.connection_count, self.url = state, 0, None
        self._fps, self._frames_per_connection = fps, frames_per_connection
        header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
        self._part = header.encode() + jpeg + b"\r\n"

    @contextmanager
    def serve(self):
        with serve_http(self._respond) as address:
            self.url = f"http://admin:{PASSWORD}@{address}/video?password={PASSWORD}"
            try:
                yield self
            finally:
                self.state = "down"

    def _respond(self, handler):
        self.connection_count += 1
        while self.state == "hung":
            time.sleep(0.05)
        handler.send_response(200 if self.state == "up" else 401)
        handler.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        handler.end_headers()
        for _ in range(self._frames_per_connection):
            if self.state != "up":
                return
            handler.wfile.write(self._part)
            time.sleep(1 / self._fps)
