"""Runs `shapestream serve` from the checkout on PYTHONPATH, with ONNX Runtime's `run` timed.

For each line on standard input, it prints the process's CPU seconds outside `run`. It stops when
standard input closes.
"""

import os
import runpy
import signal
import sys
import threading
import time
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

_original_run = onnxruntime.InferenceSession.run
_lock = threading.Lock()
_runtime_seconds = 0.0


def run_timed(*arguments: Any, **options: Any) -> Any:
    global _runtime_seconds
    started = time.thread_time()
    outputs = _original_run(*arguments, **options)
    elapsed = time.thread_time() - started
    with _lock:
        _runtime_seconds += elapsed
    return outputs


def report_host_seconds() -> None:
    for _ in sys.stdin:
        print(time.process_time() - _runtime_seconds, flush=True)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    onnxruntime.InferenceSession.run = run_timed
    threading.Thread(target=report_host_seconds, daemon=True).start()
    runpy.run_module("shapestream", run_name="__main__")
