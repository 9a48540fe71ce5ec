import sys

from commands import ROOT, run_command


def test_committed_stubs_match_the_proto_file(tmp_path):
    outputs = [f"--{generator}_out={tmp_path}" for generator in ("python", "pyi", "grpc_python")]
    proto = "shapestream_proto/v1/landmarks.proto"
    run_command(
        sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, proto, cwd=ROOT / "proto"
    )
    generated = list(tmp_path.rglob("*.py*"))
    assert len(generated) == 3
    for path in generated:
        committed = ROOT / "proto" / path.relative_to(tmp_path)
        assert committed.read_text() == path.read_text(), "run: make stubs"
