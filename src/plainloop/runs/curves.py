"""A run's learning curves."""

import io
from typing import TYPE_CHECKING, Any

from plainloop.base.imports import quick_imports

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Row = dict[str, Any]
LOSS_COLOURS = {"batch/loss": "0.75", "train/loss": "C0", "train/full_loss": "C2", "val/loss": "C1"}
MAX_OWN_CURVES = 6


def curves_png(rows: list[Row], result: dict[str, Any]) -> bytes:
    with quick_imports():
        from matplotlib.figure import Figure

    monitor = result.get("monitor")
    has_epochs = any("epoch" in row for row in rows)
    panels = [_loss_colours(rows)]
    if has_epochs and monitor and monitor not in panels[0]:
        panels.append({monitor: "C1"})

    figure = Figure(figsize=(5.5 * len(panels), 3.8), dpi=100)
    figure.subplots_adjust(left=0.14 / len(panels), right=0.98, bottom=0.13, top=0.96, wspace=0.22)
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, colours in zip(all_axes, panels):
        _draw(axes, rows, colours, best_epoch=result.get("best_epoch") if monitor else None)
    all_axes[0].set_ylabel("loss" if "train/loss" in panels[0] else "value")
    if all_axes[0].lines:
        all_axes[0].legend(loc="upper right", edgecolor="none")
    if len(panels) > 1:
        all_axes[1].set_ylabel(str(monitor).replace("$", r"\$"))
    return png(figure)


def _loss_colours(rows: list[Row]) -> dict[str, str]:
    """A loop that logs no `loss`, such as a GAN's, gets the values that it does log."""
    epoch_rows = [row for row in rows if "epoch" in row]
    if not epoch_rows or "train/loss" in epoch_rows[0]:
        return LOSS_COLOURS
    names = [name for name in epoch_rows[0] if name.startswith("train/")]
    return {name: f"C{index}" for index, name in enumerate(names[:MAX_OWN_CURVES])}


def _draw(axes: "Axes", rows: list[Row], colours: dict[str, str], best_epoch: int | None) -> None:
    from matplotlib.ticker import MaxNLocator

    epoch_rows = [row for row in rows if "epoch" in row]
    steps_per_epoch = epoch_rows[0]["step"] if epoch_rows else 1
    for name, colour in colours.items():
        logged = [row for row in rows if row.get(name) is not None]
        if logged:
            epochs = [row["step"] / steps_per_epoch for row in logged]
            values = [row[name] for row in logged]
            axes.plot(epochs, values, color=colour, marker="." if len(logged) <= 50 else "", label=name)
    best_steps = [row["step"] for row in epoch_rows if row["epoch"] == best_epoch]
    if best_steps:
        axes.axvline(best_steps[0] / steps_per_epoch, color="0.3", linestyle=":", label="best epoch")
    axes.set_xlabel("epoch" if epoch_rows else "step")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(5))


def png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
    return buffer.getvalue()
