"""`shapestream serve`. Its flags are generated from `ServerSettings`."""

from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from shapestream_core.errors import InvalidInputError
from shapestream_core.extras import require_extra
from shapestream_server.settings import ServerSettings


def serve(stop_with_stdin: bool, **flags: Any) -> None:
    """Serve landmarks over gRPC. Each flag has a variable, such as SHAPESTREAM_METRICS_PORT."""
    with require_extra("cpu", "Serving"):
        from shapestream_server.processes.launch import launch_server

    try:
        settings = ServerSettings(**{k: value for k, value in flags.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        name = str(first["loc"][0])
        raise InvalidInputError(
            f"invalid {_get_flag(name)} (SHAPESTREAM_{name.upper()}): {first['msg']}"
        ) from None
    launch_server(settings, stop_with_stdin)


def _get_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _create_parameter(name: str, field: FieldInfo) -> Parameter:
    """An absent flag is None, so that the variable or the default applies."""
    flag, has_default = _get_flag(name), field.default not in (None, [], False)
    if field.default is True:
        flag += f"/--no-{flag[2:]}"
    default = f" Default: {field.default}." if has_default else ""
    option = typer.Option(flag, help=f"{field.description}{default}", show_default=False)
    annotation: Any = field.annotation
    return Parameter(
        name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[annotation | None, option]
    )


_parameters = [
    *(_create_parameter(name, field) for name, field in ServerSettings.model_fields.items()),
    Parameter(
        "stop_with_stdin",
        Parameter.KEYWORD_ONLY,
        default=False,
        annotation=Annotated[bool, typer.Option(hidden=True)],
    ),
]
serve.__signature__ = Signature(_parameters)  # type: ignore[attr-defined]
serve.__annotations__ = {parameter.name: parameter.annotation for parameter in _parameters}
