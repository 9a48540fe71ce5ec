"""`shapestream health`."""

from typing import Annotated

import typer

from shapestream_core.errors import UnavailableError
from shapestream_core.extras import require_extra

_TIMEOUT_SECONDS = 3


def health(
    host: Annotated[str, typer.Option()] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(envvar=["SHAPESTREAM_HEALTH_PORT", "SHAPESTREAM_PORT"])
    ] = 50051,
) -> None:
    """Exit with 0 if the server is ready for calls. It needs no token, and does not use TLS."""
    with require_extra("cpu", "The health check"):
        import grpc
        from grpc_health.v1 import health_pb2, health_pb2_grpc

    with grpc.insecure_channel(f"{host}:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        try:
            status = check(health_pb2.HealthCheckRequest(), timeout=_TIMEOUT_SECONDS).status
        except grpc.RpcError:
            raise UnavailableError(f"no server responds at {host}:{port}") from None
    if status != health_pb2.HealthCheckResponse.SERVING:
        raise UnavailableError(f"the server at {host}:{port} is starting or stopping")
    print("ready")
