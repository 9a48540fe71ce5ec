"""Assignment of output names, so that one input's results never replace another's.

An output directory has a hidden, append-only log of which input owns each name. A claim counts only
if it names the current owner as the previous one, so concurrent runs agree without a lock.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shapestream_cli.outputs.messages import print_warning
from shapestream_core.errors import InvalidInputError

_LOG_NAME = ".shapestream-inputs"


class InputId(NamedTuple):
    """Identifies an input file, also after it is moved."""

    path: str
    byte_count: int | None
    modified_time: float | None

    def is_same_input(self, current: InputId) -> bool:
        """Return whether `current` is this recorded input: at the same path, or moved."""
        return self.path == current.path or (
            self[1:] == current[1:] and not Path(self.path).exists()
        )


def get_input_id(file: Path) -> InputId:
    """Return the resolved path, size and modification time of `file`, which need not exist."""
    with suppress(OSError):
        status = file.stat()
        return InputId(str(file.resolve()), status.st_size, status.st_mtime)
    return InputId(str(file.resolve()), None, None)


def claim_names(
    directory: Path,
    files: Sequence[Path],
    names: Sequence[Path],
    get_unlogged_owner: Callable[[Path], InputId | None] = lambda _: None,
) -> list[Path]:
    """Return, for each input file, the relative name for its outputs in `directory`.

    That is its entry in `names`, unless another input owns it. Then the file's parent directories
    are prepended until the name is free: `cam.mkv` becomes `day2/cam.mkv`.

    Args:
        get_unlogged_owner: Returns the owner of a name that is not in the log, or None if free.
    """
    log_path, input_ids = directory / _LOG_NAME, [get_input_id(file) for file in files]
    while True:
        owners, claims, assigned = _read_owners(log_path), [], []
        for input_id, name in zip(input_ids, names, strict=True):
            for candidate in _generate_candidates(Path(input_id.path), name):
                logged = owners.get(key := candidate.as_posix().casefold())
                owner = logged or get_unlogged_owner(candidate)
                if owner is None or owner.is_same_input(input_id):
                    break
            else:
                raise InvalidInputError(f"{directory} has no free name for {input_id.path}")
            assigned.append(candidate)
            if logged != input_id and input_id.byte_count is not None:
                owners[key] = input_id
                claims.append([key, logged, input_id])
        if not claims:
            break
        directory.mkdir(parents=True, exist_ok=True)
        with log_path.open("ab") as log:
            log.write("".join(f"\n{json.dumps(claim)}" for claim in claims).encode())
    if renamed := [pair for pair in zip(names, assigned, strict=True) if pair[0] != pair[1]]:
        name, new_name = renamed[0]
        print_warning(
            f"in {directory}, {len(renamed)} name(s) belong to other inputs, so longer ones are "
            f"used: {new_name} for {name}"
        )
    return assigned


def _generate_candidates(file: Path, name: Path) -> Iterator[Path]:
    yield name
    for parent in reversed(file.parts[1 : -len(name.parts)]):
        yield (name := parent / name)


def _read_owners(log_path: Path) -> dict[str, InputId]:
    owners: dict[str, InputId] = {}
    for line in log_path.read_bytes().splitlines() if log_path.exists() else []:
        with suppress(ValueError):  # an empty line, or one that a full disk truncated
            key, previous, owner = json.loads(line)
            if owners.get(key) == (previous and InputId(*previous)):
                owners[key] = InputId(*owner)
    return owners
