"""A closed-loop client that replays fixed messages, so that every round has the same input."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self

import grpc

from harness.inputs import FPS
from shapestream_cli.local_server import LocalServer
from shapestream_proto.v1 import landmarks_pb2 as pb
from shapestream_proto.v1.landmarks_pb2_grpc import LandmarksStub

OWN_CONNECTION = (("grpc.use_local_subchannel_pool", 1),)
"""Without this option, the channels of one process share a connection."""


def create_track_streams(clips: Sequence[Sequence[bytes]], stream_count: int) -> list[list[Any]]:
    """Return the `TrackRequest`s of `stream_count` streams, which play the JPEG `clips` in turn."""
    return [
        [
            pb.TrackRequest(picture=pb.Picture(encoded=jpeg), time=index / FPS)
            for index, jpeg in enumerate(clips[stream_index % len(clips)])
        ]
        for stream_index in range(stream_count)
    ]


def count_faces(response: Any) -> int:
    """Return the number of faces in any streamed response. Raise if it contains an error."""
    if isinstance(response, pb.TrackResponse):
        return count_faces(response.result)
    if response.HasField("error"):
        raise RuntimeError(f"{response.error.status}: {response.error.message}")
    if isinstance(response, pb.LocateResponse):
        return sum(map(count_faces, response.results))
    return int(response.count) if isinstance(response, pb.PackedFaces) else len(response.faces)


class StreamReplayer:
    """Each stream has its own connection, which stays open between rounds."""

    def __init__(
        self, server: LocalServer, method: str, streams: Sequence[Sequence[Any]], in_flight: int = 1
    ) -> None:
        """`streams` has the requests of each stream; `in_flight` of them may await a response."""
        self._server, self._method = server, method
        self._streams, self._in_flight = streams, in_flight
        self._runner = asyncio.Runner()
        self._channels: list[grpc.aio.Channel] = []

    def replay(self) -> int:
        """Send all streams concurrently, and return the number of faces in the responses."""
        return self._runner.run(self._replay_all())

    async def _replay_all(self) -> int:
        self._channels = self._channels or [
            grpc.aio.insecure_channel(self._server.address, OWN_CONNECTION) for _ in self._streams
        ]
        calls = map(self._replay_stream, self._channels, self._streams, strict=True)
        return sum(await asyncio.gather(*calls))

    async def _replay_stream(self, channel: grpc.aio.Channel, requests: Sequence[Any]) -> int:
        metadata = [("authorization", f"Bearer {self._server.token}")]
        call = getattr(LandmarksStub(channel), self._method)(metadata=metadata, timeout=120)
        face_count = 0
        for index in range(len(requests) + self._in_flight):
            if index >= self._in_flight:
                face_count += count_faces(await call.read())
            if index < len(requests):
                await call.write(requests[index])
        await call.done_writing()
        await call.code()
        return face_count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for channel in self._channels:
            self._runner.run(channel.close())
        self._runner.close()
