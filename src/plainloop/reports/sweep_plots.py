"""A comparison's figures, each about as wide as a column of a paper. Legends stand below the axes."""

import io
import re
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from plainloop.reports.key_plots import draw_against_key, draw_heat_map, fills_a_grid, label_of
from plainloop.reports.leaderboard import Board, Setting, varying_keys
from plainloop.reports.text import plot_text
from plainloop.runs.files import read_metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CURVES = 8
MAX_KEYS = 6
MAX_HEAT_MAPS = 3
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # publishers refuse matplotlib's default, Type 3
}

EpochRows = list[dict[str, Any]]  # one run's rows of metrics.jsonl


@dataclass
class Plot:
    name: str  # for its file
    caption: str
    png: bytes
    pdf: bytes


def plots(board: Board, keys: list[str]) -> list[Plot]:
    from matplotlib import rc_context

    settings = [setting for setting in board.settings if setting.rank is not None]
    if not board.monitor or not settings:
        return []
    swept_keys = varying_keys(keys, settings)
    complete = [setting for setting in settings if setting.is_complete]
    with rc_context(STYLE):
        return _learning_curves(settings, board.monitor, swept_keys) + _key_plots(board, complete, swept_keys)


def _key_plots(board: Board, settings: list[Setting], keys: list[str]) -> list[Plot]:
    keys = varying_keys(keys, settings)
    found = []
    for key in keys[:MAX_KEYS]:
        axes = _new_axes()
        draw_against_key(axes, settings, str(board.monitor), key, [other for other in keys if other != key])
        found.append(_finish(axes, key, f"{board.monitor} against {key}: mean and standard deviation"))

    grids: list[Plot] = []
    for row_key, column_key in combinations(keys[:MAX_KEYS], 2):
        others = [key for key in keys if key not in (row_key, column_key)]
        leader = settings[0]
        like_leader = [setting for setting in settings if not varying_keys(others, [setting, leader])]
        if len(grids) < MAX_HEAT_MAPS and fills_a_grid(like_leader, row_key, column_key):
            axes = _new_axes()
            draw_heat_map(axes, like_leader, board, row_key, column_key)
            axes.set_title(label_of(leader, others), fontsize=9)
            caption = f"Mean {board.monitor} by {row_key} and {column_key}"
            grids.append(_finish(axes, f"{row_key}-{column_key}", caption))
    return found + grids


def _learning_curves(settings: list[Setting], monitor: str, keys: list[str]) -> list[Plot]:
    from matplotlib.ticker import MaxNLocator

    best = settings[:MAX_CURVES]
    histories = []
    for setting in best:
        histories.append([read_metrics(run.folder, containing='"epoch"') for run in setting.finished])

    unit = "step" if any(_trains_by_steps(setting) for setting in best) else "epoch"
    found = []
    for name, metric in [("curves", monitor), ("training-loss", "train/loss")]:
        axes = _new_axes()
        for setting, runs in zip(best, histories):
            _draw_mean_curve(axes, runs, unit, metric, label_of(setting, keys))
        axes.set(xlabel=unit, ylabel=plot_text(metric))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))

        peaks = [np.nanmax(line.get_ydata(), initial=0) for line in axes.lines]
        median_peak = np.median(peaks)
        if median_peak > 0 and max(peaks) > 5 * median_peak:  # a setting that blew up would flatten all the others
            axes.set_ylim(0, 2 * median_peak)
        caption = f"{metric} by {unit}: mean and standard deviation"
        if len(best) < len(settings):
            caption += f" of the {len(best)} best settings"
        found.append(_finish(axes, name, caption))
    return found


def _trains_by_steps(setting: Setting) -> bool:
    """Its rows are then no passes over the data."""
    return bool(setting.values.get("trainer.val_every_steps")) or setting.values.get("trainer.epochs") == "auto"


def _draw_mean_curve(axes: "Axes", runs: list[EpochRows], unit: str, metric: str, label: str) -> None:
    # Only the epochs that every run reached: beyond them the mean would be of the survivors.
    epoch_count = min(len(rows) for rows in runs)
    values = np.empty((epoch_count, len(runs)))
    for column, rows in enumerate(runs):
        values[:, column] = [row.get(metric) for row in rows[:epoch_count]]  # None becomes NaN

    x = [row[unit] for row in runs[0][:epoch_count]]
    mean = values.mean(axis=1)
    std = values.std(axis=1, ddof=1) if len(runs) > 1 else 0
    marker = "." if epoch_count < 20 else ""
    line = axes.plot(x, mean, marker=marker, label=label)[0]
    axes.fill_between(x, mean - std, mean + std, color=line.get_color(), alpha=0.15, linewidth=0)


def _new_axes() -> "Axes":
    from matplotlib.figure import Figure

    return Figure(figsize=(4.4, 2.9), dpi=150).add_subplot()


def _finish(axes: "Axes", name: str, caption: str) -> Plot:
    """Add the legend, and crop the figure to what it shows."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    _, labels = axes.get_legend_handles_labels()
    if labels:
        columns = max(1, min(4, 64 // (max(len(label) for label in labels) + 6)))
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=columns)
    bounds = figure.get_tightbbox().padded(0.05)

    png = io.BytesIO()
    figure.savefig(png, format="png", bbox_inches=bounds, pil_kwargs={"compress_level": 3})
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf", bbox_inches=bounds, metadata={"CreationDate": None})
    file_name = re.sub(r"[^\w.-]+", "", name)
    return Plot(file_name, caption, png.getvalue(), pdf.getvalue())
