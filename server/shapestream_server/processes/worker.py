"""The lifecycle of one serving process: bind, load and warm up the models, serve, drain."""

import asyncio
import gc
import logging
import signal
import threading
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial

import cv2
import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from shapestream_core.errors import DeviceError, SetupError
from shapestream_core.files import read_bytes
from shapestream_inference.backends.devices import select_device
from shapestream_inference.model_repository import ModelRepository, list_bundled_models
from shapestream_inference.scheduling.scheduler import SchedulerConfig
from shapestream_server.observability import metrics
from shapestream_server.rpc.access import ClientIdentifier, TokenInterceptor
from shapestream_server.rpc.reader import FLOW_CONTROL_BYTES
from shapestream_server.rpc.service import SERVICE_NAME, LandmarksService
from shapestream_server.scheduling.dispatcher import Dispatcher, ServerEventLoop
from shapestream_server.settings import ServerSettings

_logger = logging.getLogger(__name__)
_GRPC_OPTIONS = {
    # A fixed flow-control window. Otherwise each stalled stream buffers 4 MiB of stale video.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": FLOW_CONTROL_BYTES,
    "grpc.http.tarpit": 0,  # otherwise rejecting an oversized message takes up to a second
    # A burst of calls is accepted one per loop iteration. By default, gRPC cancels them after 30 s.
    "grpc.server_max_unrequested_time_in_server": 600,
    "grpc.keepalive_time_ms": 60_000,
    "grpc.http2.min_ping_interval_without_data_ms": 5_000,
    # Open streams continue, but new calls resolve the name again and so find new replicas.
    "grpc.max_connection_age_ms": 300_000,
}
_EXIT_SECONDS = 0.3
"""The part of the drain time that is reserved for the process to exit."""


def create_bind_error(address: str) -> SetupError:
    return SetupError(
        f"cannot listen on {address}: the port is in use, or the host is not this one"
    )


def run_worker(
    settings: ServerSettings,
    on_ready: Callable[[int], None],
    wait_for_parent: Callable[[], object] | None,
) -> None:
    """Serve until SIGINT or SIGTERM, or until `wait_for_parent` returns.

    `on_ready` is called with the port. If the GPU fails permanently, health turns to NOT_SERVING,
    the server drains, and `DeviceError` is raised.
    """
    asyncio.run(_serve(settings, on_ready, wait_for_parent), loop_factory=ServerEventLoop)


async def _serve(
    settings: ServerSettings,
    on_ready: Callable[[int], None],
    wait_for_parent: Callable[[], object] | None,
) -> None:
    cv2.setNumThreads(1)
    device = select_device(settings.device, settings.backend, settings.cache, settings.cuda_graphs)
    models, limits = settings.model or list_bundled_models(), settings.limits
    load_models = partial(ModelRepository, device, limits, models)
    stop_requested, device_errors = asyncio.Event(), list[DeviceError]()

    def handle_device_error(error: DeviceError) -> None:
        device_errors.append(error)
        stop_requested.set()

    dispatcher = Dispatcher(
        SchedulerConfig(limits.decoding_bytes),
        handle_device_error,
        metrics.count_slice if settings.metrics_port else None,
    )
    service = LandmarksService(dispatcher, ClientIdentifier(settings.trusted_proxy), limits)
    # A worker that listened on a shared port while loading would take calls from ready workers.
    repository = await asyncio.to_thread(load_models) if settings.workers > 1 else None
    health_service = health.aio.HealthServicer()
    await _set_health(health_service, health_pb2.HealthCheckResponse.NOT_SERVING)
    async with AsyncExitStack() as stack:
        port = await _start_servers(settings, service, health_service, stack)
        stack.callback(service.drain, 0.8 * _get_grace_seconds(settings))
        stack.push_async_callback(health_service.enter_graceful_shutdown)
        repository = repository or await asyncio.to_thread(load_models)
        _install_stop_handlers(stop_requested, wait_for_parent)
        if settings.metrics_port:
            metrics.enable(repository)
        gc.freeze()  # later collections skip the libraries and the models
        service.start_serving(repository)
        await _set_health(health_service, health_pb2.HealthCheckResponse.SERVING)
        _logger.info(
            "Running %s on %s with the %s backend%s, because %s.",
            ", ".join(f"{name} in {e.precision}" for name, e in repository.engines.items()),
            device.provider,
            device.backend,
            " and CUDA graphs" if repository.uses_cuda_graphs else "",
            device.reason,
        )
        on_ready(port)
        await stop_requested.wait()
    if device_errors:
        raise device_errors[0]


def _get_grace_seconds(settings: ServerSettings) -> float:
    return max(settings.drain_seconds - _EXIT_SECONDS, settings.drain_seconds / 4)


async def _set_health(health_service: health.aio.HealthServicer, status: int) -> None:
    for name in ("", SERVICE_NAME):
        await health_service.set(name, status)


async def _start_servers(
    settings: ServerSettings,
    service: LandmarksService,
    health_service: health.aio.HealthServicer,
    stack: AsyncExitStack,
) -> int:
    """Start the main server and any plain health server until `stack` exits; return the port."""
    # Without an explicit 0, two independent servers would silently share a port.
    reuse_port = {"grpc.so_reuseport": int(settings.workers > 1)}
    message_limit = {"grpc.max_receive_message_length": settings.message_bytes}
    server = grpc.aio.server(
        handlers=[service.create_handler()],
        interceptors=[TokenInterceptor(settings.token)] if settings.token else [],
        options=list((_GRPC_OPTIONS | reuse_port | message_limit).items()),
    )
    names = [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)
    port = _bind(server, settings.format_address(settings.port), _load_credentials(settings))
    servers = [(server, _get_grace_seconds(settings))]
    if settings.health_port:
        servers.insert(0, (grpc.aio.server(options=list(reuse_port.items())), 0))
        _bind(servers[0][0], settings.format_address(settings.health_port))
    for server, grace in servers:
        health_pb2_grpc.add_HealthServicer_to_server(health_service, server)
        await server.start()
        stack.push_async_callback(server.stop, grace)
    return port


def _bind(
    server: grpc.aio.Server, address: str, credentials: grpc.ServerCredentials | None = None
) -> int:
    try:
        if credentials:
            return int(server.add_secure_port(address, credentials))
        return int(server.add_insecure_port(address))
    except RuntimeError:
        raise create_bind_error(address) from None


def _load_credentials(settings: ServerSettings) -> grpc.ServerCredentials | None:
    if not (settings.tls_key and settings.tls_certificate):
        return None
    pair = read_bytes(settings.tls_key), read_bytes(settings.tls_certificate)
    return grpc.ssl_server_credentials([pair])


def _install_stop_handlers(
    stop_requested: asyncio.Event, wait_for_parent: Callable[[], object] | None
) -> None:
    loop = asyncio.get_running_loop()

    def request_stop(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop_requested.set)

    # Windows lacks loop.add_signal_handler.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, request_stop)
    if wait_for_parent:
        threading.Thread(target=lambda: request_stop(wait_for_parent()), daemon=True).start()
