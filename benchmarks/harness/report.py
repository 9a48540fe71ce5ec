"""Trial selection, and the Markdown tables that the benchmarks write into a page."""

import os
import platform
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

TrialNames = Annotated[
    list[str] | None, typer.Argument(metavar="[TRIAL]...", help="The trials to run. Default: all.")
]
OutputPage = Annotated[
    Path | None,
    typer.Option(
        "--out", exists=True, dir_okay=False, help="Write the results into docs/performance.md."
    ),
]
Tuning = Annotated[bool, typer.Option(help="Use validation faces instead of test faces.")]


def select_trials[Trial](
    trials: Mapping[str, Trial], names: Sequence[str] | None, page: Path | None
) -> dict[str, Trial]:
    """Return the trials in `names`, or all of them. A `page` takes only a complete run."""
    if unknown := sorted(set(names or ()) - set(trials)):
        raise typer.BadParameter(f"unknown trials {unknown}; expected any of {list(trials)}")
    if names and page:
        raise typer.BadParameter("--out replaces whole tables, so it requires all trials")
    return {name: trials[name] for name in names or trials}


def format_row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def format_target(target: str, is_met: bool) -> str:
    return target if is_met else f"{target} (missed)"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Print each row as soon as it is measured, and return the table's lines."""
    lines = [format_row(header), "|---" * len(header) + "|"]
    print(*lines, sep="\n", flush=True)
    for row in rows:
        lines.append(format_row(row))
        print(lines[-1], flush=True)
    return lines


def write_section(page: Path, marker: str, lines: Sequence[str]) -> None:
    """Replace the text between `<!-- marker -->` and `<!-- /marker -->`, and name the machine."""
    section = "\n".join([*lines, "", describe_machine(), ""])
    pattern = rf"(?s)(?<=<!-- {marker} -->\n).*(?=<!-- /{marker} -->)"
    text, match_count = re.subn(pattern, lambda _: section, page.read_text(encoding="utf-8"))
    if not match_count:
        raise typer.BadParameter(f"{page} has no <!-- {marker} --> section")
    page.write_text(text, encoding="utf-8")


def describe_machine() -> str:
    cpu_info = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    match = re.search(r"model name\s*: (.*)", cpu_info)
    vnni = f", {'with' if 'vnni' in cpu_info else 'without'} VNNI" if match else ""
    return (
        f"Measured on {os.process_cpu_count()} cores of {match[1] if match else platform.machine()}"
        f"{vnni}; Python {platform.python_version()}, ONNX Runtime {version('onnxruntime')}."
    )
