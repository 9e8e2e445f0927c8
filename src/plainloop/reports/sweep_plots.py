"""The pictures in comparison.html."""

from typing import Any

import numpy as np

from plainloop.reports.leaderboard import Board, Setting
from plainloop.reports.text import html_image, plot_text
from plainloop.runs.curves import png
from plainloop.runs.files import read_metrics

CURVES, KEYS = 8, 9


def plots(board: Board, keys: list[str]) -> list[str]:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator, NullLocator

    settings = [setting for setting in board.settings if setting.rank]
    if not board.monitor or not settings:
        return []
    keys = [key for key in keys if len({repr(setting.values.get(key)) for setting in settings}) > 1]
    figure = Figure(figsize=(11.5, 4))
    figure.subplots_adjust(left=0.06, right=0.99, bottom=0.13, top=0.9, wspace=0.16)
    panels = dict(zip([board.monitor, "train/loss"], figure.subplots(1, 2)))
    for setting in settings[:CURVES]:
        runs = [read_metrics(run.folder, containing='"epoch"') for run in setting.finished]
        label = f"{setting.rank}: " + ", ".join(f"{k.rpartition('.')[2]}={_short(setting, k)}" for k in keys[:4])
        for metric, axes in panels.items():
            # Only the epochs that every run reached: beyond them the mean would be of the survivors.
            values = np.array([[row.get(metric) for row in epoch] for epoch in zip(*runs)], float).reshape(
                -1, len(runs)
            )
            epochs, mean = np.arange(1, len(values) + 1), values.mean(1)
            std = values.std(1, ddof=1) if len(runs) > 1 else 0
            (line,) = axes.plot(epochs, mean, marker="." if len(epochs) < 20 else "", label=plot_text(label[:70]))
            axes.fill_between(epochs, mean - std, mean + std, color=line.get_color(), alpha=0.15, linewidth=0)
    for metric, axes in panels.items():
        axes.set(xlabel="epoch", title=plot_text(f"{metric}: mean, and one standard deviation"))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    peaks = [np.nanmax(line.get_ydata(), initial=0) for line in panels["train/loss"].lines]
    if max(peaks) > 5 * np.median(peaks) > 0:  # a setting that blew up would flatten all the others
        panels["train/loss"].set_ylim(0, 2 * np.median(peaks))
    panels["train/loss"].legend(edgecolor="none", fontsize=8, loc="best")
    images = [html_image(png(figure), "Learning curves of the best settings")]

    rows = -(-len(keys[:KEYS]) // 3)
    figure = Figure(figsize=(11.5, 3.3 * max(1, rows)))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.2 / max(1, rows), top=0.97, wspace=0.28, hspace=0.35)
    for i, key in enumerate(keys[:KEYS], 1):
        axes = figure.add_subplot(rows, 3, i)
        x: list[Any] = [setting.values.get(key) for setting in settings]
        numeric = all(type(value) in (int, float) for value in x)
        x = x if numeric else [plot_text(_short(setting, key)) for setting in settings]
        axes.scatter(x, [setting.scores.mean() for setting in settings], alpha=0.7)
        axes.scatter(x[:1], [settings[0].scores.mean()], color="C1", marker="*", s=140)
        if numeric and min(x) > 0 and max(x) >= 10 * min(x):
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")  # the default's mathematics is slow to typeset
            axes.locator_params("x", numticks=5)
            axes.xaxis.set_minor_locator(NullLocator())
        axes.set(xlabel=plot_text(key), ylabel=plot_text(board.monitor))
        axes.margins(x=0.15)
    return images + [html_image(png(figure), "The metric against each swept key; the star is the leader")] * bool(keys)


def _short(setting: Setting, key: str) -> str:
    value = setting.values.get(key, "-")
    return f"{value:.3g}" if isinstance(value, float) else str(value)[-18:]
