"""The `shapestream` command."""

import sys
from importlib import import_module

from shapestream_cli.app import create_app, run_app

_COMMAND_MODULES = {
    **{name: name for name in ("serve", "health", "locate", "track", "bench", "train")},
    "export": "train",
    **{name: name for name in ("label", "ensemble", "evaluate")},
}


def main() -> None:
    app = create_app()
    app.info.no_args_is_help = True
    app.callback(help="Real-time face landmarks.")(lambda: None)
    # Importing only the requested command saves a fifth of the start-up time.
    requested = [name for name in sys.argv[1:2] if name in _COMMAND_MODULES]
    for name in requested or _COMMAND_MODULES:
        module = import_module(f"shapestream_cli.commands.{_COMMAND_MODULES[name]}")
        app.command(name)(getattr(module, name))
    run_app(app)
