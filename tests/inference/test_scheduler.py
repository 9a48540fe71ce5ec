"""The batch scheduler, with a stage that records its batches and a simulated clock."""

import math

import pytest

from engines import load_engine
from scenes import COLLINS, render_scene
from shapestream_core.geometry.rois import enclosing_square
from shapestream_inference.scheduling import scheduler as scheduler_module
from shapestream_inference.scheduling.operations import (
    DEVICE_WORKER,
    MemoryReservation,
    Operation,
    PreparedBatch,
    run_steps,
)
from shapestream_inference.scheduling.scheduler import Job, Scheduler, SchedulerConfig
from shapestream_inference.scheduling.threaded import ThreadedRunner
from shapestream_inference.types import ImageInput, TrackOptions


class RecordingStage:
    """Returns each input, after 1 ms per input. The input "bad" fails its batch."""

    def __init__(self, capacity=4, worker=None):
        self.capacity, self.worker, self.batches, self.time = capacity, worker, [], 0.0

    def get_worker(self, size):
        return self.worker

    def prepare(self, inputs):
        def execute():
            self.batches.append(inputs)
            self.time += 0.001 * len(inputs)
            if "bad" in inputs:
                raise RuntimeError("a bad input")
            return inputs

        return PreparedBatch(execute, lambda outputs: outputs)

    def create_job(self, name, count=1, byte_count=0, **options):
        def run():
            yield MemoryReservation(byte_count)
            outputs = []
            for _ in range(count):
                outputs.append((yield Operation(self, name, 1)))
            return outputs

        return Job(run(), **options)


@pytest.fixture
def stage(monkeypatch):
    stage = RecordingStage()
    monkeypatch.setattr(scheduler_module, "perf_counter", lambda: stage.time)
    return stage


def run_slices(scheduler, max_count=10_000, in_flight=None):
    for _ in range(max_count):
        if (batch := scheduler.take_slice(in_flight)) is None:
            return
        batch.prepare()
        batch.execute()
        scheduler.complete(batch)


def submit_all(scheduler, jobs, client=None):
    for job in jobs:
        scheduler.submit(job, client)
    return jobs


def test_waiting_operations_share_batches_up_to_the_capacity(stage):
    scheduler = Scheduler()
    jobs = submit_all(scheduler, [stage.create_job(n) for n in range(6)])
    run_slices(scheduler)
    assert stage.batches == [[0, 1, 2, 3], [4, 5]]
    assert [job.result for job in jobs] == [[n] for n in range(6)]


def test_low_rate_client_goes_first_and_cancelled_jobs_never_run(stage):
    scheduler = Scheduler()
    submit_all(scheduler, [stage.create_job("flood", 50) for _ in range(50)], "flood")
    run_slices(scheduler, 30)
    camera, cancelled = stage.create_job("camera"), stage.create_job("cancelled")
    submit_all(scheduler, [cancelled, camera], "camera")
    scheduler.cancel(cancelled)
    stage.batches.clear()
    run_slices(scheduler, 2)
    assert stage.batches == [["camera"]]
    assert camera.is_done


def test_clients_get_equal_time_however_many_jobs_they_have(stage):
    scheduler, stage.capacity = Scheduler(), 1
    submit_all(scheduler, [stage.create_job("many", 100) for _ in range(20)], "many")
    submit_all(scheduler, [stage.create_job("one", 1000)], "one")
    run_slices(scheduler, 200)
    assert abs(stage.batches.count(["many"]) - stage.batches.count(["one"])) <= 2


def test_pause_between_requests_does_not_reset_a_share(stage):
    scheduler, stage.capacity = Scheduler(), 1

    def resubmit(_):
        job = stage.create_job("closed loop", 5)
        job.on_done = resubmit
        scheduler.submit(job, "closed loop")

    resubmit(None)
    submit_all(scheduler, [stage.create_job("backlog", 1000)], "backlog")
    run_slices(scheduler, 500)
    assert abs(stage.batches.count(["closed loop"]) - stage.batches.count(["backlog"])) <= 10


def test_cancellation_stops_a_job_between_slices(stage):
    scheduler = Scheduler()
    (job,) = submit_all(scheduler, [stage.create_job("long", 100)])
    run_slices(scheduler, 4)
    scheduler.cancel(job)
    assert scheduler.take_slice() is None
    assert len(stage.batches) == 3


def test_error_in_a_batch_fails_only_the_job_that_causes_it(stage):
    scheduler = Scheduler()
    jobs = submit_all(scheduler, [stage.create_job(name) for name in ("a", "bad", "b")])
    run_slices(scheduler)
    assert [type(job.error) for job in jobs] == [type(None), RuntimeError, type(None)]
    assert (jobs[0].result, jobs[2].result) == (["a"], ["b"])


def test_jobs_of_a_stream_run_one_after_another(stage):
    scheduler = Scheduler()
    jobs = submit_all(scheduler, [stage.create_job(n, 2, stream="video") for n in range(4)])
    scheduler.cancel(jobs[1])
    run_slices(scheduler)
    assert stage.batches == [[0], [0], [2], [2], [3], [3]]


def test_memory_budget_limits_the_jobs_in_progress_and_leaves_room_for_others(stage):
    scheduler = Scheduler(SchedulerConfig(memory_bytes=100))
    jobs = submit_all(scheduler, [stage.create_job(n, 2, 25) for n in range(4)], "flood")
    submit_all(scheduler, [stage.create_job("camera", 1, 25)], "camera")
    run_slices(scheduler)
    assert {*stage.batches[0], *stage.batches[1]} == {0, 1, "camera"}
    assert all(job.is_done for job in jobs)


def test_busy_device_gets_a_second_batch_only_when_it_is_well_filled():
    scheduler, stage = Scheduler(), RecordingStage(16, DEVICE_WORKER)
    for count, in_flight, is_dispatched in ((3, 1, False), (1, 2, False), (0, 1, True)):
        submit_all(scheduler, [stage.create_job(n) for n in range(count)])
        run_slices(scheduler, in_flight={DEVICE_WORKER: 2})
        assert (scheduler.take_slice({DEVICE_WORKER: in_flight}) is not None) == is_dispatched


def test_full_batches_do_not_starve_a_small_one_on_the_same_device(stage):
    scheduler, stage.worker = Scheduler(), DEVICE_WORKER
    other_stage = RecordingStage(16, DEVICE_WORKER)
    submit_all(scheduler, [stage.create_job("flood", 99) for _ in range(16)], "flood")
    run_slices(scheduler, 20)
    submit_all(scheduler, [other_stage.create_job("camera")], "camera")
    stage.batches.clear()
    run_slices(scheduler, 20, in_flight={DEVICE_WORKER: 1})
    assert not stage.batches
    run_slices(scheduler, 1)
    assert other_stage.batches == [["camera"]]


@pytest.mark.filterwarnings("ignore:invalid value")
def test_output_that_is_not_finite_fails_one_frame_only(monkeypatch):
    engine, frame = load_engine(), ImageInput(render_scene((COLLINS, 300, 240)))
    stream, runner = engine.open_stream(TrackOptions()), engine.pipeline.backend.final_stage.runner
    run_steps(stream.track(frame, 0))
    with monkeypatch.context() as patch, pytest.raises(FloatingPointError):
        run = runner.run
        patch.setattr(runner, "run", lambda *a: {k: v * math.nan for k, v in run(*a).items()})
        run_steps(stream.track(frame, 0.03))
    result = run_steps(stream.track(frame, 0.06))
    assert result.ids == [0]
    assert math.isfinite(result.faces.points.sum())


@pytest.mark.parametrize("thread_count", [0, 3])
def test_threaded_runner_returns_each_result_and_error(thread_count):
    runner, stage = ThreadedRunner(thread_count), RecordingStage()
    jobs = [runner.submit(stage.create_job(name, 3)) for name in (*range(50), "bad")]
    assert [runner.wait(job) for job in jobs[:-1]] == [[n] * 3 for n in range(50)]
    with pytest.raises(RuntimeError, match="a bad input"):
        runner.wait(jobs[-1])
    runner.close()


@pytest.mark.parametrize("failing_step", ["predict", "postprocess"])
def test_failure_in_one_stream_leaves_every_tracker_consistent(monkeypatch, failing_step):
    engine, scheduler = load_engine(), Scheduler()
    frames = [ImageInput(render_scene((COLLINS, 300 + 4 * n, 240))) for n in range(3)]
    healthy, failing, reference = (engine.open_stream(TrackOptions()) for _ in range(3))
    for stream in (healthy, failing, reference):
        run_steps(stream.track(frames[0], 0))
    expected = run_steps(reference.track(frames[1], 0.03)).faces.points

    is_predict = failing_step == "predict"
    stage = engine.pipeline.backend.final_stage if is_predict else engine.postprocessor
    prepare = stage.prepare

    def prepare_or_fail(inputs):
        if is_predict and any(
            images[0].regions[0].pixels is frames[2].content for images, _ in inputs
        ):
            raise RuntimeError("a bad frame")
        if not is_predict and any(item.predictions.rois[0, 0].real > threshold for item in inputs):
            raise RuntimeError("a bad frame")
        return prepare(inputs)

    threshold = enclosing_square(expected[0], engine.manifest.mean_shape)[0].real + 2
    with monkeypatch.context() as patch:
        patch.setattr(stage, "prepare", prepare_or_fail)
        pairs = zip((healthy, failing), frames[1:], strict=True)
        jobs = submit_all(scheduler, [Job(stream.track(frame, 0.03)) for stream, frame in pairs])
        run_slices(scheduler)
    assert isinstance(jobs[1].error, RuntimeError)
    assert jobs[0].result.faces.points == pytest.approx(expected, abs=0.01)
    retried = run_steps(failing.track(frames[1], 0.03))
    assert (retried.ids, retried.faces.points) == ([0], pytest.approx(expected, abs=0.01))
