"""Helpers that run the commands in subprocesses and read their output."""

import csv
import json
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
SHAPESTREAM = [sys.executable, "-m", "shapestream"]
WEBCAM = [sys.executable, str(ROOT / "client/stream_webcam.py"), "--no-browser"]


def run_command(*command, **options):
    arguments = [str(part) for part in command]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=300, **options)


def run_shapestream(*arguments, **options):
    return run_command(*SHAPESTREAM, *arguments, **options)


def assert_rejected(process, cause):
    """Check for exit status 1 and an error message that contains `cause`."""
    assert process.returncode == 1, process.stderr
    assert cause in process.stderr
    assert "Traceback" not in process.stderr


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"condition not met within {seconds} s"
        time.sleep(0.02)


def read_rows(path):
    """Return a CSV or Parquet table as dictionaries, with None for empty cells."""
    if path.suffix == ".parquet":
        import pyarrow.parquet

        return pyarrow.parquet.read_table(path).to_pylist()
    with path.open(newline="", encoding="utf-8") as file:
        return [{key: cell or None for key, cell in row.items()} for row in csv.DictReader(file)]


def read_metadata(table):
    return json.loads(table.with_name(f"{table.name}.json").read_text())
