"""Runs a scheduler on background threads, for callers that have no event loop."""

import threading
from typing import Any

from shapestream_inference.scheduling.scheduler import Job, Scheduler


class ThreadedRunner:
    """Batches submitted jobs. A thread that calls `wait` also runs slices until its job is done."""

    def __init__(self, thread_count: int) -> None:
        """With a `thread_count` of 0, jobs run only inside `wait`."""
        self._scheduler = Scheduler()
        # Entering the condition runs Python code, in which Ctrl-C could leave the lock held.
        self._lock = threading.Lock()
        self._condition = threading.Condition(self._lock)
        self._is_closed = False
        self._threads = [
            threading.Thread(target=self._run_until, name="shapestream", daemon=True)
            for _ in range(thread_count)
        ]
        for thread in self._threads:
            thread.start()

    def submit[Result](self, job: Job[Result]) -> Job[Result]:
        with self._lock:
            self._scheduler.submit(job)
            self._condition.notify()
        return job

    def wait[Result](self, job: Job[Result]) -> Result:
        """Return the result of a submitted `job`, or raise its error."""
        self._run_until(job)
        if job.error is not None:
            raise job.error
        if not job.is_done:
            raise RuntimeError("the runner was closed before the job finished")
        return job.result

    def close(self) -> None:
        """Stop the threads after their current slices. Unfinished jobs are dropped."""
        with self._lock:
            self._is_closed = True
            self._condition.notify_all()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()

    def _run_until(self, job: Job[Any] | None = None) -> None:
        while True:
            with self._lock:
                while True:
                    if self._is_closed or (job is not None and job.is_done):
                        return
                    if batch := self._scheduler.take_slice():
                        break
                    self._condition.wait()
            batch.prepare()
            batch.execute()
            with self._lock:
                self._scheduler.complete(batch)
                self._condition.notify_all()
