"""Trials of one server under load, on loopback. docs/performance.md describes the method.

They need Linux, and `failover` needs nginx on the PATH.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated

import typer

from harness import report
from load_trials import growth, invalid_input, isolation, lifecycle, memory, overload
from load_trials.trial import LONG_TRIALS, Row, TrialConfig

_TRIALS: dict[str, Callable[[TrialConfig], Iterator[Row]]] = {
    **{name: partial(isolation.measure_isolation, load) for name, load in isolation.LOADS.items()},
    "overload": overload.measure_overload,
    "cancellation": lifecycle.measure_cancellation,
    "shutdown": lifecycle.measure_shutdown,
    "failover": lifecycle.measure_failover,
    "uploads": memory.measure_upload_memory,
    "idle-streams": memory.measure_idle_streams,
    "endurance": memory.measure_endurance,
    "mutations": invalid_input.measure_mutations,
    "limits": invalid_input.measure_limits,
    "growth": growth.measure_growth,
}

app = typer.Typer(add_completion=False)


@app.command(help=f"The trials are {', '.join(_TRIALS)}.")
def main(
    names: report.TrialNames = None,
    page: report.OutputPage = None,
    long: Annotated[bool, typer.Option(help="Run 3 to 10 times as long or as many.")] = False,
) -> None:
    trials = report.select_trials(_TRIALS, names, page)
    config = LONG_TRIALS if long else TrialConfig()
    rows = (row for trial in trials.values() for row in trial(config))
    table = report.print_table(("Trial", "Result", "Target"), rows)
    if page:
        report.write_section(page, "load", table)


if __name__ == "__main__":
    app()
