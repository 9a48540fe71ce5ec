"""The gRPC I/O behind one interface: `BlockingChannel` on threads, `AsyncioChannel` on grpc.aio."""

import asyncio
import os
import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

import grpc

from shapestream.transports.remote.retry import CallError
from shapestream_core.auth import format_bearer_token
from shapestream_core.files import read_bytes
from shapestream_proto.v1 import landmarks_pb2 as pb

Method = Literal["Describe", "Locate", "LocateStream", "LocateCrops", "Track"]

_CHANNEL_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,  # images go only to the given address
    "grpc.use_local_subchannel_pool": 1,  # servers schedule fairly by connection
    "grpc.lb_policy_name": "round_robin",  # a name may resolve to several replicas
    # The default of 30 s outlasts the reconnect window when a replica gets a new address.
    "grpc.dns_min_time_between_resolutions_ms": 1_000,
    "grpc.keepalive_time_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1_000,
}


@dataclass(frozen=True)
class Endpoint:
    address: str
    token: str | None = field(repr=False)
    tls: bool | str | os.PathLike[str]
    """False, True to trust the public certificate authorities, or the path of a PEM file."""


class StreamingCall(Protocol):
    def write(self, request: Any) -> None:
        """Queue `request` without waiting."""

    async def read(self, timeout: float | None) -> Any:
        """Return the next response, a `CallError` if the call has ended, or None on a timeout."""

    def cancel(self) -> None: ...


class Channel(Protocol):
    async def call(self, method: Method, request: Any, timeout: float | None) -> Any:
        """Return the response to one request, or raise `CallError`. `method` may be streaming."""

    def start_stream(self, method: Method) -> StreamingCall: ...

    async def close(self) -> None: ...


def _open_channel(api: Any, endpoint: Endpoint) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Return a channel of `api` (grpc or grpc.aio), and its unary and streaming callables."""
    options = list(_CHANNEL_OPTIONS.items())
    if endpoint.tls is False:
        channel = api.insecure_channel(endpoint.address, options)
    else:
        roots = None if endpoint.tls is True else read_bytes(Path(endpoint.tls))
        channel = api.secure_channel(endpoint.address, grpc.ssl_channel_credentials(roots), options)
    # On the wire, a unary call is a stream of one message, and it costs the client no threads.
    service = pb.DESCRIPTOR.services_by_name["Landmarks"]
    unary, streaming = {}, {}
    for method in service.methods:
        arguments = (
            f"/{service.full_name}/{method.name}",
            getattr(pb, method.input_type.name).SerializeToString,
            getattr(pb, method.output_type.name).FromString,
        )
        unary[method.name] = channel.unary_unary(*arguments)
        streaming[method.name] = channel.stream_stream(*arguments)
    return channel, unary, streaming


def _create_metadata(endpoint: Endpoint) -> tuple[tuple[str, str], ...]:
    return (("authorization", format_bearer_token(endpoint.token)),) if endpoint.token else ()


def _convert_error(error: Any) -> CallError:
    status, details = error.code().name, error.details() or ""
    # When a write finds the call ended, grpc.aio replaces the call's status with this one.
    if status == "INTERNAL" and details == "Internal error from Core":
        return CallError("UNAVAILABLE", "the call ended during a write")
    retry_after_ms = dict(tuple(error.trailing_metadata() or ())).get("retry-after-ms", "")
    retry_after = int(retry_after_ms) / 1000 if retry_after_ms.isdecimal() else None
    return CallError(status, details, retry_after)


def _create_end_of_stream_error() -> CallError:
    return CallError("UNAVAILABLE", "the server ended the stream")


class BlockingChannel:
    def __init__(self, endpoint: Endpoint) -> None:
        self._metadata = _create_metadata(endpoint)
        self._channel, self._unary, self._streaming = _open_channel(grpc, endpoint)

    async def call(self, method: Method, request: Any, timeout: float | None) -> Any:
        try:
            return self._unary[method](request, timeout=timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            raise _convert_error(error) from None

    def start_stream(self, method: Method) -> StreamingCall:
        return _BlockingCall(
            lambda requests: self._streaming[method](requests, metadata=self._metadata)
        )

    async def close(self) -> None:
        self._channel.close()


class _BlockingCall:
    """gRPC's own reads have no timeout, so a thread moves the responses into a queue."""

    def __init__(self, start_call: Callable[[Any], Any]) -> None:
        requests = self._requests = queue.SimpleQueue[Any]()
        responses = self._responses = queue.SimpleQueue[Any]()
        started = Future[Any]()

        def read_responses() -> None:
            try:
                # On the main thread, Ctrl-C could leave a half-started call and block `close`.
                started.set_result(call := start_call(iter(requests.get, None)))
                for response in call:
                    responses.put(response)
                responses.put(_create_end_of_stream_error())
            except grpc.RpcError as error:
                responses.put(_convert_error(error))
            except ValueError as error:  # the channel is closed
                responses.put(CallError("CANCELLED", str(error)))

        def cancel_call() -> None:
            started.add_done_callback(lambda future: future.result().cancel())
            requests.put(None)

        threading.Thread(target=read_responses, name="shapestream-reader", daemon=True).start()
        # This also runs if the owner is garbage-collected without being closed.
        self._finalizer = weakref.finalize(self, cancel_call)

    def write(self, request: Any) -> None:
        self._requests.put(request)

    async def read(self, timeout: float | None) -> Any:
        with suppress(queue.Empty):
            return self._responses.get(timeout=timeout)

    def cancel(self) -> None:
        self._finalizer()


class AsyncioChannel:
    def __init__(self, endpoint: Endpoint) -> None:
        self._metadata = _create_metadata(endpoint)
        self._channel, self._unary, self._streaming = _open_channel(grpc.aio, endpoint)

    async def call(self, method: Method, request: Any, timeout: float | None) -> Any:
        try:
            return await self._unary[method](request, timeout=timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            raise _convert_error(error) from None

    def start_stream(self, method: Method) -> StreamingCall:
        return _AsyncioCall(self._streaming[method](metadata=self._metadata))

    async def close(self) -> None:
        await self._channel.close()


class _AsyncioCall:
    """Tasks do the I/O, because cancelling a read or a write of grpc.aio cancels the whole call."""

    def __init__(self, call: Any) -> None:
        self._call = call
        self._requests, self._responses = asyncio.Queue[Any](), asyncio.Queue[Any]()
        self._writer = asyncio.create_task(self._write_requests())
        self._reader = asyncio.create_task(self._read_responses())

    async def _write_requests(self) -> None:
        with suppress(grpc.RpcError, asyncio.InvalidStateError):  # the reader reports the status
            while True:
                await self._call.write(await self._requests.get())

    async def _read_responses(self) -> None:
        try:
            while (response := await self._call.read()) is not grpc.aio.EOF:
                self._responses.put_nowait(response)
            self._responses.put_nowait(_create_end_of_stream_error())
        except grpc.RpcError as error:
            self._responses.put_nowait(_convert_error(error))
        except asyncio.CancelledError:
            self._responses.put_nowait(CallError("CANCELLED", "the client was closed"))
            raise
        finally:
            self._writer.cancel()

    def write(self, request: Any) -> None:
        self._requests.put_nowait(request)

    async def read(self, timeout: float | None) -> Any:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await self._responses.get()

    def cancel(self) -> None:
        self._call.cancel()
        self._writer.cancel()
        self._reader.cancel()
