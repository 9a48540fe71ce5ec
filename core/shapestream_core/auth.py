"""The format of the token in a call's `authorization` metadata."""

from shapestream_core.errors import InvalidInputError


def format_bearer_token(token: str) -> str:
    """Return the header value for `token`, ignoring a trailing newline from a secret file."""
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InvalidInputError("a token must be one line of printable ASCII characters")
    return f"Bearer {token}"
