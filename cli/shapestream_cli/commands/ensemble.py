"""`shapestream ensemble`."""

from pathlib import Path
from typing import Annotated

import typer

from shapestream_cli.app import Data
from shapestream_core.extras import require_extra


def ensemble(
    model: Annotated[Path, typer.Argument(help="A model directory with checkpoints of model B.")],
    data: Data,
    mirrored: Annotated[
        bool, typer.Option(help="Also try each network on horizontally flipped crops.")
    ] = True,
    tolerance: Annotated[
        float, typer.Option(min=0, help="Also drop a member that reduces the error by less.")
    ] = 0.0,
) -> None:
    """Select model B's members on the validation split, by Robust FEC-CNN's Algorithm 1."""
    with require_extra("cpu,train", "Selecting an ensemble"):
        from shapestream_training.checkpoint import write_members
        from shapestream_training.ensemble import (
            greedy_ensemble,
            list_candidates,
            load_b_networks,
            make_validation_error_function,
        )

    networks = load_b_networks(model)
    members = list_candidates(networks, mirrored)
    compute_error = make_validation_error_function(networks, members, data)
    print("NME on the validation split, in %")
    for member in members:
        print(f"{compute_error([member]):7.3f}  {member} alone")
    for step in greedy_ensemble(members, compute_error, tolerance):
        outcome = "dropped" if step.accepted else "worse, so it stays"
        trial = f"without {step.removed}: {outcome}" if step.removed else f"all {len(members)}"
        print(f"{step.error:7.3f}  {trial}")
        if step.accepted:
            selected = step.members
    write_members(model, selected)
    print(f"Chosen: {', '.join(map(str, selected))}. Now run: shapestream export {model}")
