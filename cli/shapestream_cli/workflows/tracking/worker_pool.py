"""A process pool in which a dead worker fails only its own job, and no worker outlives its parent.

`ProcessPoolExecutor` guarantees neither.
"""

import _thread
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

import cv2

from shapestream_cli.outputs.interrupts import defer_interrupts, install_stop_handlers
from shapestream_core.errors import ShapeStreamError

_STOP_TIMEOUT_SECONDS = 30.0

type WorkerFactory[Job] = Callable[[], AbstractContextManager[Callable[[Job], str | None]]]
"""Called once in each worker. It provides the function that runs a job and returns its error."""


def run_jobs[Job](
    start_worker: WorkerFactory[Job], jobs: Sequence[Job], max_workers: int
) -> Generator[tuple[Job, str | None]]:
    """Yield each job as it ends, with its error message or None.

    Closing the generator interrupts the running jobs, and waits for them to close their outputs.
    """
    context = multiprocessing.get_context("spawn")  # gRPC and ONNX Runtime are not fork-safe
    stop_reader, stop_writer = context.Pipe(duplex=False)
    pending = deque(jobs)
    processes: dict[Connection, BaseProcess] = {}
    running: dict[Connection, Job] = {}

    def submit_next(connection: Connection) -> None:
        running[connection] = pending.popleft()
        with suppress(OSError):  # a dead worker is noticed by the next `recv`
            connection.send(running[connection])

    try:
        while pending or running:
            while pending and len(running) < max_workers:
                connection, worker_end = context.Pipe()
                arguments = (start_worker, worker_end, stop_reader)
                with worker_end, defer_interrupts():
                    processes[connection] = context.Process(target=_serve_jobs, args=arguments)
                    processes[connection].start()
                submit_next(connection)
            for connection in running.keys() & wait(running):
                job = running.pop(connection)
                try:
                    error = connection.recv()
                except EOFError, OSError:
                    (process := processes.pop(connection)).join()
                    connection.close()
                    error = f"its worker process ended with exit code {process.exitcode}"
                else:
                    if pending:
                        submit_next(connection)
                yield job, error
    finally:
        with defer_interrupts(), stop_reader:
            for connection in (*processes, stop_writer):
                connection.close()
            for process in processes.values():
                process.join()


def _serve_jobs[Job](start_worker: WorkerFactory[Job], jobs: Connection, stop: Connection) -> None:
    """Run jobs until the parent closes its connections or a stop signal arrives."""
    with suppress(KeyboardInterrupt):
        try:
            install_stop_handlers()
            threading.Thread(target=_interrupt_on_close, args=(stop,), daemon=True).start()
            cv2.setNumThreads(1)
            with suppress(EOFError, ConnectionError):
                try:
                    with start_worker() as run_job:
                        while True:
                            jobs.send(run_job(jobs.recv()))
                except ShapeStreamError as error:  # from `start_worker`
                    while jobs.recv():
                        jobs.send(str(error))
        finally:
            signal.signal(signal.SIGTERM, lambda *_: None)


def _interrupt_on_close(stop: Connection) -> None:
    """Stop this worker when the parent closes `stop`, which also happens if it is killed."""
    with suppress(EOFError, OSError):
        stop.recv()
    for _ in range(2):  # the second interrupt is not deferred
        _thread.interrupt_main(signal.SIGTERM)
        time.sleep(_STOP_TIMEOUT_SECONDS / 2)
    os._exit(1)
