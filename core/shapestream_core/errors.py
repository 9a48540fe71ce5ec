"""ShapeStream's exception hierarchy. Each class names the gRPC status that it maps to."""


class ShapeStreamError(Exception):
    """The base class of all ShapeStream errors."""

    status = "INTERNAL"


class InvalidInputError(ShapeStreamError, ValueError):
    """An image, box, file or setting is invalid."""

    status = "INVALID_ARGUMENT"


class UnknownModelError(ShapeStreamError):
    """No model has the requested name."""

    status = "NOT_FOUND"


class LimitError(ShapeStreamError):
    """A request exceeds one of the server's limits, or the server is at capacity."""

    status = "RESOURCE_EXHAUSTED"


class UnavailableError(ShapeStreamError):
    """A server or camera cannot be reached."""

    status = "UNAVAILABLE"


class DeviceError(UnavailableError):
    """The GPU has failed, and this process cannot use it again."""


class DeadlineExceededError(ShapeStreamError, TimeoutError):
    """A result did not arrive within the caller's timeout."""

    status = "DEADLINE_EXCEEDED"


class AccessError(ShapeStreamError):
    """The server requires a token, and the call had none or a wrong one."""

    status = "UNAUTHENTICATED"


class SetupError(ShapeStreamError):
    """A package, device, port or model directory cannot be used."""

    status = "FAILED_PRECONDITION"


ERROR_CLASSES = {cls.status: cls for cls in ShapeStreamError.__subclasses__()} | {
    ShapeStreamError.status: ShapeStreamError
}
"""The class for each status. Subclasses that other modules define later are not included."""


def create_error(status: str, message: str) -> ShapeStreamError:
    """Return the error that a server sent as a gRPC `status` name and a `message`."""
    return ERROR_CLASSES.get(status, ShapeStreamError)(message)
