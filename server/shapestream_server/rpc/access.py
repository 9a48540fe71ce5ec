"""Token authentication, and the identity of clients for fair sharing."""

import hmac
import ipaddress
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import unquote

import grpc

from shapestream_core.auth import format_bearer_token
from shapestream_core.errors import AccessError, SetupError
from shapestream_server.observability import metrics

CLIENT_HEADER = "x-shapestream-client"
_HEALTH_METHOD_PREFIX = "/grpc.health.v1.Health/"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


class ClientIdentifier:
    """A client is a connection or, behind a trusted proxy, the value of `CLIENT_HEADER`."""

    def __init__(self, trusted_proxies: Sequence[str]) -> None:
        try:
            self._proxies = [ipaddress.ip_network(proxy, strict=False) for proxy in trusted_proxies]
        except ValueError as error:
            raise SetupError(f"--trusted-proxy: {error}") from None

    def get_client_id(self, context: grpc.aio.ServicerContext) -> str:
        peer: str = context.peer()  # such as ipv4:10.0.0.1:4000 or ipv6:%5B::1%5D:4000
        if self._proxies:
            host = unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")
            if any(ipaddress.ip_address(host) in proxy for proxy in self._proxies):
                return str(dict(context.invocation_metadata()).get(CLIENT_HEADER, peer))
        return peer


async def _reject_unauthenticated(_: object, context: grpc.aio.ServicerContext) -> None:
    metrics.ERRORS.labels(AccessError.status).inc()
    await context.abort(
        grpc.StatusCode[AccessError.status],
        "this server needs its token: set SHAPESTREAM_TOKEN, or send 'authorization: Bearer TOKEN'",
    )


class TokenInterceptor(grpc.aio.ServerInterceptor):  # type: ignore[misc]
    """Rejects every call that lacks the token, except health checks."""

    def __init__(self, token: str) -> None:
        self._expected = format_bearer_token(token).encode()

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable[Any]], call: Any
    ) -> Any:
        actual = dict(call.invocation_metadata).get("authorization", "").encode()
        is_health_check = call.method.startswith(_HEALTH_METHOD_PREFIX)
        if is_health_check or hmac.compare_digest(actual, self._expected):
            return await continuation(call)
        # A streaming handler runs before any message is buffered, also for a unary call.
        return grpc.stream_stream_rpc_method_handler(_reject_unauthenticated)
