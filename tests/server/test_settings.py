from commands import assert_rejected, run_shapestream
from shapestream_server.settings import ServerSettings


def test_variables_set_fields_and_flags_override_them(monkeypatch):
    variables = {"MODEL": "fast accurate", "PORT": "1", "CUDA_GRAPHS": "0", "METRICS_PORT": ""}
    for name, value in variables.items():
        monkeypatch.setenv(f"SHAPESTREAM_{name}", value)
    settings = ServerSettings(port=2, token="secret")
    assert (settings.model, settings.port) == (["fast", "accurate"], 2)
    assert (settings.cuda_graphs, settings.metrics_port) == (False, None)
    assert "secret" not in repr(settings)


def test_invalid_value_names_its_flag_and_variable(monkeypatch):
    monkeypatch.setenv("SHAPESTREAM_OPEN_CALLS", "0")
    assert_rejected(run_shapestream("serve"), "invalid --open-calls (SHAPESTREAM_OPEN_CALLS)")
