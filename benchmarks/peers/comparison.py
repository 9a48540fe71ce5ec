"""One measured comparison with a peer, as a table row and as a bar of the chart."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from harness.report import format_target
from harness.timing import Measurement

FACE_MESH, FACE_LANDMARKER, DLIB = "Face Mesh", "Face Landmarker", "dlib"
HEADER = ("Work", "Peer", "Ours, ms", "Peer, ms", "Times less", "Target", "Faces: ours, peer")


class Comparison(NamedTuple):
    work: str
    peer_name: str
    ours: Measurement
    peer: Measurement
    item_count: int
    """The frames, photos or faces in one round."""
    target_ratio: float | None = None
    peer_item_count: int | None = None
    """If it differs from `item_count`."""

    @property
    def milliseconds(self) -> tuple[float, float]:
        """Our time per item, and the peer's."""
        return (
            1000 * self.ours.seconds / self.item_count,
            1000 * self.peer.seconds / (self.peer_item_count or self.item_count),
        )

    @property
    def ratio(self) -> float:
        return self.milliseconds[1] / self.milliseconds[0]

    def format_cells(self) -> Sequence[str]:
        """Return the cells under `HEADER`."""
        target = self.target_ratio
        return (
            self.work,
            self.peer_name,
            *(f"{value:.3g}" if value < 1000 else f"{value:.0f}" for value in self.milliseconds),
            f"**{self.ratio:.2f}**",
            format_target(f"{target:g}", self.ratio >= target) if target else "",
            f"{self.ours.face_count}, {self.peer.face_count}" if self.ours.face_count else "",
        )


def save_chart(comparisons: Sequence[Comparison], path: Path) -> None:
    """Draw one horizontal bar per comparison, colored by peer."""
    figure = Figure(figsize=(9, 0.26 * len(comparisons) + 1), layout="constrained")
    axes = figure.subplots()
    for peer_name in (FACE_MESH, FACE_LANDMARKER, DLIB):
        ratios = {i: x.ratio for i, x in enumerate(comparisons) if x.peer_name == peer_name}
        bars = axes.barh(list(ratios), list(ratios.values()), log=True, label=peer_name)
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_yticks(range(len(comparisons)), [x.work for x in comparisons], fontsize=8)
    axes.set_xticks([1, 2, 5, 10, 20], ["1", "2", "5", "10", "20"])
    axes.set(xlabel="The peer's time divided by ours", ylim=(len(comparisons) - 0.4, -0.6))
    axes.set_xlim(0.5, 1.3 * max(x.ratio for x in comparisons))
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=90)
