import json

from commands import run_shapestream


def test_bench_reports_the_latency_of_each_stage():
    flags = ("--seconds", 0.1, "--streams", 2, "--workers", 1, "--device", "cpu", "--json")
    metrics = json.loads(run_shapestream("bench", *flags).stdout)
    assert [(row["work"], row["streams"], row["faces_a_picture"]) for row in metrics["load"]] == [
        (work, streams, faces)
        for work, faces in (("Track", 2), ("Photos", 2), ("Crops", 1), ("Packed 1", 1))
        for streams in (1, 2)
    ] + [("Packed 64", 2, 1)]
    for row in metrics["load"]:
        assert (row["decode_ms"] > 0) == (not row["work"].startswith("Packed"))
        assert min(row["pipeline_ms"], row["transport_ms"]) > 0
        assert 0 < row["host_ms_per_face"] < row["cpu_ms_per_face"]
        assert row["p50_ms"] <= row["p99_ms"]
    assert [row["batch"] for row in metrics["graphs"]] == [1, 16]


def test_bench_measures_a_running_server_with_a_video(server, clip, monkeypatch):
    monkeypatch.setenv("SHAPESTREAM_TOKEN", server.token)
    flags = ("--server", server.address, "--seconds", 0.05, "--streams", 2)
    process = run_shapestream("bench", clip, *flags)
    assert "fast in int8" in process.stdout, process.stderr
    assert process.stdout.count("Track") == 2
