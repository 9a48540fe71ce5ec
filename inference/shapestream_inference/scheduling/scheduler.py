"""The batch scheduler: fair queuing of operations over clients, in slices of bounded duration.

There is no batching timer. The client that has consumed the least time selects the next stage, and
all operations that are waiting for that stage join the batch, up to its capacity. The scheduler has
no threads or locks; see `ThreadedRunner` and the server's `Dispatcher`.
"""

import itertools
import math
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from shapestream_inference.scheduling.operations import (
    MAX_INLINE_COST,
    SLICE_SECONDS,
    MemoryReservation,
    Operation,
    PreparedBatch,
    Stage,
    Steps,
    Worker,
)


@dataclass(frozen=True)
class SchedulerConfig:
    memory_bytes: float = math.inf
    """The budget for all memory reservations."""
    client_memory_bytes: int = 32 << 20
    """A client that holds this much gets no further reservation."""
    client_active_jobs: int = 512
    """The maximum number of started jobs per client; later ones wait in order."""
    idle_credit_seconds: float = 0.05
    """The priority of a client that was idle, as the time that it may use before busy clients."""


class Job[Result]:
    """One request's coroutine and, once `is_done`, its result or error."""

    __slots__ = (
        *("_client", "_is_isolated", "_operation", "_order", "_queue", "_reserved_bytes", "_steps"),
        *("_stream", "busy_seconds", "error", "is_done", "on_done", "result", "submitted_at"),
    )
    result: Result
    _client: _Client

    def __init__(
        self,
        steps: Steps[Result],
        stream: Hashable | None = None,
        start_cost: float = MAX_INLINE_COST,
    ) -> None:
        """Jobs with the same `stream` run one after another, in the order of submission.

        `start_cost` is the approximate duration, in slices, of the code before the first yield.
        """
        self._steps, self._stream = steps, stream
        self._operation: Any = Operation(_START_STAGE, None, start_cost)
        self._queue: deque[Job[Any]] | None = None
        self._order = self._reserved_bytes = 0
        self._is_isolated = self.is_done = False
        self.error: Exception | None = None
        self.on_done: Callable[[Job[Result]], object] | None = None
        self.submitted_at = perf_counter()
        self.busy_seconds = 0.0
        """The total duration of the slices that the job was part of."""


class _StartStage:
    """Starts coroutines. As a stage, starting is fair and bounded like all other work."""

    capacity = 1

    def get_worker(self, size: float) -> None:
        return None

    def prepare(self, inputs: list[None]) -> PreparedBatch:
        return PreparedBatch(lambda: None, lambda _: inputs)


_START_STAGE = _StartStage()
_MAX_IDLE_CLIENTS = 4096


@dataclass(eq=False, slots=True)
class _Client:
    key: Hashable
    virtual_time: float
    job_count: int = 0
    active_jobs: set[Job[Any]] = field(default_factory=set)
    reserved_bytes: int = 0
    awaiting_start: deque[Job[Any]] = field(default_factory=deque)
    awaiting_memory: deque[Job[Any]] = field(default_factory=deque)


type _QueueKey = tuple[Stage, Worker | None]


class Slice:
    """One batch. Call `prepare`, then `execute` on any thread, then `Scheduler.complete`."""

    __slots__ = ("_batch", "error", "jobs", "operations", "output", "seconds", "stage", "worker")

    def __init__(self, key: _QueueKey, jobs: list[Job[Any]]) -> None:
        (self.stage, self.worker), self.jobs = key, jobs
        self.operations: list[Operation] = [job._operation for job in jobs]
        self.error: Exception | None = None
        self.seconds = 0.0

    def prepare(self) -> None:
        started = perf_counter()
        try:
            self._batch = self.stage.prepare([operation.input for operation in self.operations])
        except Exception as error:
            self.error = error
        self.seconds += perf_counter() - started

    def execute(self) -> None:
        if self.error is None:
            started = perf_counter()
            try:
                self.output = self._batch.execute()
            except Exception as error:
                self.error = error
            self.seconds += perf_counter() - started

    def finish(self) -> list[Any]:
        """Return one output per job. They are None if `error` is set."""
        if self.error is None:
            try:
                return self._batch.finish(self.output)
            except Exception as error:
                self.error = error
        return [None] * len(self.jobs)


class Scheduler:
    def __init__(self, config: SchedulerConfig | None = None) -> None:
        self._config = config or SchedulerConfig()
        self._clients: dict[Hashable, _Client] = {}
        self._queues: dict[_QueueKey, dict[_Client, deque[Job[Any]]]] = {}
        self._streams: dict[Hashable, deque[Job[Any]]] = {}
        """The unfinished jobs of each stream. Only the first may run."""
        self._clients_awaiting_memory: dict[_Client, None] = {}
        self._free_bytes = self._config.memory_bytes
        self._clock = 0.0
        """The minimum virtual time among busy clients, as in start-time fair queuing."""
        self._idle_clients: OrderedDict[Hashable, _Client] = OrderedDict()
        """Kept until they regain full credit, so that a brief idle period does not erase usage."""
        self._counter = itertools.count()

    def submit(self, job: Job[Any], client_key: Hashable = None) -> None:
        """Queue `job`. Time and memory are shared equally between values of `client_key`."""
        if (client := self._clients.get(client_key)) is None:
            client = self._clients[client_key] = self._reactivate_client(client_key)
        job._client = client
        client.job_count += 1
        if job._stream is not None:
            stream = self._streams.setdefault(job._stream, deque())
            stream.append(job)
            if len(stream) > 1:
                return
        self._activate(job)

    def cancel(self, job: Job[Any]) -> None:
        """Drop `job` unless it is done. Its `on_done` is not called."""
        if job.is_done:
            return
        if job._queue is not None:
            job._queue.remove(job)
        job.on_done = None
        job._steps.close()
        self._retire(job)

    def take_slice(self, in_flight: Mapping[Worker, int] | None = None) -> Slice | None:
        """Return the next batch, or None. `in_flight` counts the unfinished batches per worker."""
        candidates: dict[Worker | None, tuple[tuple[float, int], _QueueKey]] = {}
        for key, queues in self._queues.items():
            stage, worker = key
            # Unbatched work goes first among equals, so that more operations can join a batch.
            delay = SLICE_SECONDS if worker is None and stage.capacity > 1 else 0
            for client, queue in queues.items():
                if queue:
                    priority = (client.virtual_time + delay, queue[0]._order)
                    if worker not in candidates or priority < candidates[worker][0]:
                        candidates[worker] = priority, key
        # A busy worker is offered only its first candidate, so a full batch cannot overtake it.
        for _, key in sorted(candidates.values()):
            stage, worker = key
            if in_flight and worker and (count := in_flight.get(worker)):
                size = sum([job._operation.size for q in self._queues[key].values() for job in q])
                if count > 1 or not size >= worker.min_queued_fill * stage.capacity > 0:
                    continue
            return Slice(key, self._take_batch(key))
        return None

    def complete(self, batch: Slice) -> None:
        """Resume the jobs of an executed slice, and charge its duration to their clients."""
        started = perf_counter()
        outputs = batch.finish()
        for job, output in zip(batch.jobs, outputs, strict=True):
            if job.is_done:
                continue
            job.busy_seconds += batch.seconds
            if batch.error is not None and len(batch.jobs) > 1:
                job._is_isolated = True  # repeated alone, to find the job that caused the error
                self._enqueue(job)
            else:
                self._resume(job, output, batch.error)
        if self._clients_awaiting_memory:
            self._grant_memory()
        seconds = batch.seconds + perf_counter() - started
        total_size = sum([operation.size for operation in batch.operations]) or 1
        for job, operation in zip(batch.jobs, batch.operations, strict=True):
            job._client.virtual_time += seconds * operation.size / total_size
        clients = [*self._clients.values(), batch.jobs[0]._client]
        # The drift keeps a succession of new clients from starving the busy ones.
        drift = seconds / (2 * len(clients))
        self._clock = max(self._clock + drift, min([client.virtual_time for client in clients]))

    def _reactivate_client(self, key: Hashable) -> _Client:
        min_time, idle = self._clock - self._config.idle_credit_seconds, self._idle_clients
        client = idle.pop(key, None) or _Client(key, min_time)
        client.virtual_time = max(client.virtual_time, min_time)
        while idle and (
            len(idle) > _MAX_IDLE_CLIENTS or next(iter(idle.values())).virtual_time <= min_time
        ):
            idle.popitem(last=False)
        return client

    def _take_batch(self, key: _QueueKey) -> list[Job[Any]]:
        """Take operations round-robin, starting from the client with the lowest virtual time."""
        queues, free_capacity = self._queues[key], key[0].capacity
        clients = sorted(queues, key=lambda client: client.virtual_time)
        busy = [client for client in clients if queues[client]]
        # On the CPU, a larger batch takes longer, so skip clients with far more virtual time.
        window = math.inf if key[1] else self._config.idle_credit_seconds / 2
        max_time = busy[0].virtual_time + window
        rotation = deque([queues[client] for client in busy if client.virtual_time <= max_time])
        jobs: list[Job[Any]] = []
        while rotation and (free_capacity > 0 or not jobs):
            queue = rotation.popleft()
            job = queue[0]
            if jobs and (job._operation.size > free_capacity or job._is_isolated):
                continue
            jobs.append(queue.popleft())
            job._queue = None
            free_capacity = 0 if job._is_isolated else free_capacity - job._operation.size
            if queue:
                rotation.append(queue)
        for client in clients:
            if not queues[client]:
                del queues[client]
        if not queues:
            del self._queues[key]
        return jobs

    def _activate(self, job: Job[Any]) -> None:
        client = job._client
        if len(client.active_jobs) < self._config.client_active_jobs:
            client.active_jobs.add(job)
            self._enqueue(job)
        else:
            job._queue = client.awaiting_start
            job._queue.append(job)

    def _enqueue(self, job: Job[Any]) -> None:
        stage, _, size = job._operation
        queues = self._queues.setdefault((stage, stage.get_worker(size)), {})
        if (queue := queues.get(job._client)) is None:
            queue = queues[job._client] = deque()
        queue.append(job)
        job._queue, job._order = queue, next(self._counter)

    def _resume(self, job: Job[Any], output: Any = None, error: Exception | None = None) -> None:
        """Run the coroutine until it needs an operation, waits for memory or ends."""
        job._is_isolated, client = False, job._client
        try:
            job._operation = job._steps.send(output) if error is None else job._steps.throw(error)
            while type(job._operation) is MemoryReservation:
                if client.awaiting_memory or not self._try_reserve(job):
                    job._queue = client.awaiting_memory
                    job._queue.append(job)
                    self._clients_awaiting_memory[client] = None
                    return
                job._operation = job._steps.send(None)
        except StopIteration as stop:
            job.result = stop.value
        except Exception as failure:
            job.error = failure
        else:
            self._enqueue(job)
            return
        self._retire(job)

    def _try_reserve(self, job: Job[Any]) -> bool:
        """A client may hold no more than remains free, which leaves memory for other clients."""
        client, byte_count = job._client, job._operation.byte_count
        if client.reserved_bytes >= self._config.client_memory_bytes:
            return False
        if client.reserved_bytes + byte_count > self._free_bytes:
            return False
        job._reserved_bytes += byte_count
        client.reserved_bytes += byte_count
        self._free_bytes -= byte_count
        return True

    def _grant_memory(self) -> None:
        for client in list(self._clients_awaiting_memory):
            while client.awaiting_memory and self._try_reserve(client.awaiting_memory[0]):
                job = client.awaiting_memory.popleft()
                job._operation = Operation(_START_STAGE, None, MAX_INLINE_COST)
                self._enqueue(job)
            if not client.awaiting_memory:
                del self._clients_awaiting_memory[client]

    def _retire(self, job: Job[Any]) -> None:
        client = job._client
        job.is_done, job._operation, job._queue = True, None, None
        client.reserved_bytes -= job._reserved_bytes
        self._free_bytes += job._reserved_bytes
        client.job_count -= 1
        if job in client.active_jobs:
            client.active_jobs.remove(job)
            if client.awaiting_start:
                self._activate(client.awaiting_start.popleft())
        if job._stream is not None:
            stream = self._streams[job._stream]
            was_first = stream[0] is job
            stream.remove(job)
            if not stream:
                del self._streams[job._stream]
            elif was_first:
                self._activate(stream[0])
        if not client.job_count:
            self._idle_clients[client.key] = self._clients.pop(client.key)
        if job._reserved_bytes and self._clients_awaiting_memory:
            self._grant_memory()
        if job.on_done is not None:
            on_done, job.on_done = job.on_done, None
            on_done(job)
