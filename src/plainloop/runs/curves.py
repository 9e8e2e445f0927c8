"""A run's learning curves."""

import io
from typing import TYPE_CHECKING, Any

from plainloop.base.imports import quick_imports

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def curves(rows: list[dict[str, Any]], result: dict[str, Any]) -> "Figure":
    with quick_imports():
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

    epochs = [row for row in rows if "epoch" in row]
    steps_per_epoch = epochs[0]["step"] if epochs else 1
    monitor = result.get("monitor")
    panels = [["batch/loss", "train/loss", "train/full_loss", "val/loss"]]
    if epochs and monitor and monitor not in panels[0]:
        panels.append([monitor])
    figure = Figure(figsize=(5.5 * len(panels), 3.8), dpi=100)
    figure.subplots_adjust(left=0.14 / len(panels), right=0.98, bottom=0.13, top=0.96, wspace=0.22)
    for axes, names in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels):
        for name in names:
            if points := [(r["step"] / steps_per_epoch, r[name]) for r in rows if r.get(name) is not None]:
                colour = {"batch/loss": "0.75", "train/loss": "C0", "train/full_loss": "C2"}.get(name, "C1")
                axes.plot(*zip(*points), color=colour, marker="." if len(points) <= 50 else "", label=name)
        if result.get("best_epoch") and monitor:
            axes.axvline(result["best_epoch"], color="0.3", linestyle=":", label="best epoch")
        axes.set(xlabel="epoch" if epochs else "step", ylabel="loss" if len(names) > 1 else names[0])
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(5))
        if len(names) > 1 and axes.lines:
            axes.legend(loc="upper right", edgecolor="none")
    return figure


def png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def curves_png(rows: list[dict[str, Any]], result: dict[str, Any]) -> bytes:
    return png(curves(rows, result))
