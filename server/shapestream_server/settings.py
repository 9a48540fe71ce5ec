"""The server's settings. Each field is a flag of `shapestream serve` and a variable."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from shapestream_core.limits import MIB, Limits

READY_MESSAGE = "ShapeStream is ready on"
"""Printed with the address once the server accepts calls."""

Words = Annotated[
    list[str], NoDecode, BeforeValidator(lambda v: v.split() if isinstance(v, str) else v)
]
"""A repeatable flag. In a variable, the values are separated by spaces."""


class ServerSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SHAPESTREAM_", env_ignore_empty=True, frozen=True)

    host: str = Field("127.0.0.1", description="On any other than loopback, calls need a token.")
    port: int = Field(50051, ge=0, le=65535, description="0 selects a free port.")
    model: Words = Field([], description="A name or directory; repeatable. Default: all bundled.")
    device: Literal["auto", "tensorrt", "cuda", "cpu"] = Field(
        "auto", description="auto is CUDA if a GPU is visible, else the CPU."
    )
    backend: Literal["auto", "adaptive", "fused"] = Field(
        "auto", description="auto is fused on CUDA, else adaptive."
    )
    cache: Path | None = Field(None, description="The directory for TensorRT engines.")
    cuda_graphs: bool = Field(True, description="On a GPU, replay each batch as one launch.")
    workers: int = Field(1, ge=0, description="Processes on one port; 0 is one per core, up to 8.")
    token: str | None = Field(
        None, repr=False, description="Prefer the variable: other users can read a command line."
    )
    open_access: bool = Field(False, description="Do not generate a token for other hosts.")
    tls_certificate: Path | None = Field(None, description="A PEM certificate chain.")
    tls_key: Path | None = Field(None, description="The certificate's unencrypted PEM key.")
    trusted_proxy: Words = Field(
        [], description="An address or network whose x-shapestream-client header is trusted."
    )
    health_port: int | None = Field(
        None, ge=1, le=65535, description="Also serve health checks on this port, without TLS."
    )
    metrics_port: int | None = Field(
        None, ge=1, le=65535, description="Serve Prometheus metrics on this port, over HTTP."
    )
    json_logs: bool = Field(False, description="Log one JSON object per line.")
    drain_seconds: float = Field(10, ge=0, description="The time limit for a graceful shutdown.")
    message_bytes: int = Field(
        Limits.message_bytes, ge=1 << 16, lt=1 << 31, description="The maximum message size."
    )
    picture_pixels: int = Field(
        Limits.picture_pixels, ge=1, le=Limits.picture_pixels, description="The maximum image size."
    )
    pictures_per_request: int = Field(
        Limits.pictures_per_request, ge=1, lt=1 << 32, description="The maximum images per request."
    )
    boxes_per_picture: int = Field(
        Limits.boxes_per_picture, ge=1, lt=1 << 32, description="The maximum boxes or regions."
    )
    crops_per_message: int = Field(
        Limits.crops_per_message, ge=1, lt=1 << 32, description="The maximum crops per batch."
    )
    open_calls: int = Field(
        Limits.open_calls, ge=1, lt=1 << 32, description="The maximum concurrent calls and streams."
    )
    waiting_bytes: int = Field(
        Limits.waiting_bytes, ge=0, description="The budget for messages that await a response."
    )
    decoding_bytes: int = Field(
        Limits.decoding_bytes, ge=128 * MIB, description="The budget for decoded images."
    )

    @property
    def limits(self) -> Limits:
        return Limits(**{field.name: getattr(self, field.name) for field in fields(Limits)})

    def format_address(self, port: int) -> str:
        """Return `host:port`, with brackets around an IPv6 address."""
        host = self.host.strip("[]")
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
