"""The pictures in comparison.html."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from plainloop.reports.leaderboard import Board, Setting
from plainloop.reports.text import html_image, plot_text
from plainloop.runs.curves import png
from plainloop.runs.files import read_metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_CURVES = 8
MAX_LEGEND_KEYS = 4
MAX_SCATTER_PLOTS = 9
SCATTER_COLUMNS = 3

EpochRows = list[dict[str, Any]]  # one run's rows of metrics.jsonl


def plots(board: Board, keys: list[str]) -> list[str]:
    """Each picture as an HTML tag."""
    settings = [setting for setting in board.settings if setting.rank is not None]
    if not board.monitor or not settings:
        return []
    swept_keys = [key for key in keys if _varies(key, settings)]

    figure = _learning_curves(settings[:MAX_CURVES], board.monitor, swept_keys)
    images = [html_image(png(figure), "Learning curves of the best settings")]
    if swept_keys:
        figure = _scatter_plots(settings, board.monitor, swept_keys[:MAX_SCATTER_PLOTS])
        images.append(html_image(png(figure), "The metric against each swept key; the star is the leader"))
    return images


def _varies(key: str, settings: list[Setting]) -> bool:
    return len({repr(setting.values.get(key)) for setting in settings}) > 1


def _learning_curves(settings: list[Setting], monitor: str, keys: list[str]) -> "Figure":
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11.5, 4))
    figure.subplots_adjust(left=0.06, right=0.99, bottom=0.13, top=0.9, wspace=0.16)
    monitor_axes, loss_axes = figure.subplots(1, 2)
    for setting in settings:
        runs = [read_metrics(run.folder, containing='"epoch"') for run in setting.finished]
        label = _legend_label(setting, keys)
        _draw_mean_curve(monitor_axes, runs, monitor, label)
        _draw_mean_curve(loss_axes, runs, "train/loss", label)
    _label_curve_axes(monitor_axes, monitor)
    _label_curve_axes(loss_axes, "train/loss")

    peaks = [np.nanmax(line.get_ydata(), initial=0) for line in loss_axes.lines]
    median_peak = np.median(peaks)
    if median_peak > 0 and max(peaks) > 5 * median_peak:  # a setting that blew up would flatten all the others
        loss_axes.set_ylim(0, 2 * median_peak)
    loss_axes.legend(edgecolor="none", fontsize=8, loc="best")
    return figure


def _legend_label(setting: Setting, keys: list[str]) -> str:
    parts = []
    for key in keys[:MAX_LEGEND_KEYS]:
        short_key = key.split(".")[-1]
        parts.append(f"{short_key}={_short_value(setting, key)}")
    label = f"{setting.rank}: {', '.join(parts)}"
    return plot_text(label[:70])


def _draw_mean_curve(axes: "Axes", runs: list[EpochRows], metric: str, label: str) -> None:
    # Only the epochs that every run reached: beyond them the mean would be of the survivors.
    epoch_count = min(len(rows) for rows in runs)
    values = np.empty((epoch_count, len(runs)))
    for column, rows in enumerate(runs):
        values[:, column] = [row.get(metric) for row in rows[:epoch_count]]  # None becomes NaN

    epochs = np.arange(1, epoch_count + 1)
    mean = values.mean(axis=1)
    std = values.std(axis=1, ddof=1) if len(runs) > 1 else 0
    marker = "." if epoch_count < 20 else ""
    line = axes.plot(epochs, mean, marker=marker, label=label)[0]
    axes.fill_between(epochs, mean - std, mean + std, color=line.get_color(), alpha=0.15, linewidth=0)


def _label_curve_axes(axes: "Axes", metric: str) -> None:
    from matplotlib.ticker import MaxNLocator

    axes.set(xlabel="epoch", title=plot_text(f"{metric}: mean, and one standard deviation"))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _scatter_plots(settings: list[Setting], monitor: str, keys: list[str]) -> "Figure":
    from matplotlib.figure import Figure

    rows = math.ceil(len(keys) / SCATTER_COLUMNS)
    figure = Figure(figsize=(11.5, 3.3 * rows))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.2 / rows, top=0.97, wspace=0.28, hspace=0.35)
    for position, key in enumerate(keys, start=1):
        axes = figure.add_subplot(rows, SCATTER_COLUMNS, position)
        _draw_scatter(axes, settings, monitor, key)
    return figure


def _draw_scatter(axes: "Axes", settings: list[Setting], monitor: str, key: str) -> None:
    numeric = all(_is_number(setting.values.get(key)) for setting in settings)
    if numeric:
        x = [setting.values[key] for setting in settings]
    else:
        x = [plot_text(_short_value(setting, key)) for setting in settings]
    y = [setting.scores.mean() for setting in settings]
    axes.scatter(x, y, alpha=0.7)
    axes.scatter(x[:1], y[:1], color="C1", marker="*", s=140)  # the leader
    if numeric and min(x) > 0 and max(x) >= 10 * min(x):
        _use_log_scale(axes)
    axes.set(xlabel=plot_text(key), ylabel=plot_text(monitor))
    axes.margins(x=0.15)


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _use_log_scale(axes: "Axes") -> None:
    from matplotlib.ticker import NullLocator

    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")  # the default's mathematics is slow to typeset
    axes.locator_params("x", numticks=5)
    axes.xaxis.set_minor_locator(NullLocator())


def _short_value(setting: Setting, key: str) -> str:
    value = setting.values.get(key, "-")
    if isinstance(value, float):
        return f"{value:.3g}"
    return str(value)[-18:]  # the end of a path or a class name says most
