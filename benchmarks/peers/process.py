"""The parent's side of `worker.py`."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from harness.timing import Contender, Measurement


@dataclass(frozen=True)
class PeerProcess:
    python: Path
    process: subprocess.Popen[str]
    log_file: IO[str]

    def create_contender(self, job: str, **arguments: Any) -> Contender:
        """Return a function that runs `job` of `worker.py` with `arguments`."""

        def measure() -> Measurement:
            assert self.process.stdout
            print(json.dumps([job, arguments], default=str), file=self.process.stdin, flush=True)
            if not (response := self.process.stdout.readline()):
                self.log_file.seek(0)
                raise RuntimeError(f"{job} failed in {self.python}:\n{self.log_file.read()}")
            seconds, face_count = response.split()
            return Measurement(float(seconds), int(face_count))

        return measure


@contextmanager
def start_peer_process(python: Path) -> Iterator[PeerProcess]:
    """Run `worker.py` in the interpreter `python`. Its log is shown only if it fails."""
    command = [python, Path(__file__).with_name("worker.py")]
    with (
        tempfile.TemporaryFile("w+") as log_file,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log_file, text=True
        ) as process,
    ):
        yield PeerProcess(python, process, log_file)
