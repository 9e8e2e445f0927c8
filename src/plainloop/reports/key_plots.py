"""Draw the ranked metric against the swept keys: lines with error bars for one key, and a heat map for two."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from plainloop.reports.digits import decimals_for, format_number
from plainloop.reports.leaderboard import Board, Setting
from plainloop.reports.text import plot_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_LINES = 8
MAX_LABEL_KEYS = 4
MAX_TICKS = 8
MAX_GRID_SIDE = 12


def draw_against_key(axes: "Axes", settings: list[Setting], metric: str, key: str, other_keys: list[str]) -> None:
    """Points are joined only where nothing but this key differs between them."""
    settings = [setting for setting in settings if key in setting.values]
    is_numeric = _is_numeric(key, settings)
    groups = _grouped(settings, other_keys)
    are_lines = len(groups) <= MAX_LINES
    if not are_lines:  # as after a search, where every key differs at once
        groups = _grouped(settings, [other for other in other_keys if not _is_numeric(other, settings)])
    if len(groups) > MAX_LINES:
        groups = {"": settings}

    values = _sorted_values(key, settings)
    for number, (label, members) in enumerate(groups.items()):
        members = sorted(members, key=lambda setting: values.index(setting.values[key]))
        if is_numeric:
            x = [setting.values[key] for setting in members]
        else:
            shift = 0.4 * ((number + 0.5) / len(groups) - 0.5)  # so that the groups' bars do not cover each other
            x = [values.index(setting.values[key]) + shift for setting in members]
        means = [setting.scores.mean() for setting in members]
        deviations = [setting.statistics().std or 0 for setting in members]
        style = "o-" if is_numeric and are_lines else "o"
        axes.errorbar(x, means, deviations, fmt=style, markersize=4, capsize=2, label=label)

    axes.set(xlabel=plot_text(key), ylabel=plot_text(metric))
    if is_numeric:
        _scale_x_axis(axes, np.array(values, float))
    elif len(values) <= MAX_GRID_SIDE:
        axes.set_xticks(range(len(values)), [_short(value) for value in values])
        axes.set_xlim(-0.5, len(values) - 0.5)
        if sum(len(_short(value)) + 2 for value in values) > 55:
            axes.tick_params("x", labelsize=6, labelrotation=20)


def _scale_x_axis(axes: "Axes", values: np.ndarray) -> None:
    """Logarithmic if that spaces the values more evenly, as it does for 0.001, 0.01 and 0.1."""
    from matplotlib.ticker import NullLocator

    if values[0] > 0 and values[-1] >= 4 * values[0] and _widest_step(np.log(values)) <= _widest_step(values):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")  # the default's mathematics is slow to typeset
        axes.xaxis.set_minor_locator(NullLocator())
        values = np.log(values)
        ticks = np.exp(values)
    else:
        ticks = values
    is_crowded = len(values) > MAX_TICKS or np.diff(values).min(initial=np.inf) < np.ptp(values) / 9
    if not is_crowded:
        axes.set_xticks(ticks, [f"{tick:.6g}" for tick in ticks])


def _widest_step(values: np.ndarray) -> float:
    """As a share of the axis."""
    return np.diff(values).max() / np.ptp(values)


def fills_a_grid(settings: list[Setting], row_key: str, column_key: str) -> bool:
    """Whether both keys are numbers, and over half of their combinations were run."""
    if not all(row_key in setting.values and column_key in setting.values for setting in settings):
        return False
    if not _is_numeric(row_key, settings) or not _is_numeric(column_key, settings):
        return False
    row_count = len(_sorted_values(row_key, settings))
    column_count = len(_sorted_values(column_key, settings))
    cells = {(setting.values[row_key], setting.values[column_key]) for setting in settings}
    if min(row_count, column_count) < 2 or max(row_count, column_count) > MAX_GRID_SIDE:
        return False
    return len(cells) > row_count * column_count / 2


def draw_heat_map(axes: "Axes", settings: list[Setting], board: Board, row_key: str, column_key: str) -> None:
    rows = _sorted_values(row_key, settings)
    columns = _sorted_values(column_key, settings)
    means = np.full((len(rows), len(columns)), np.nan)
    for setting in settings:
        means[rows.index(setting.values[row_key]), columns.index(setting.values[column_key])] = setting.scores.mean()

    colours = "viridis" if board.higher_is_better else "viridis_r"
    mesh = axes.pcolormesh(range(len(columns)), range(len(rows)), means, cmap=colours, shading="nearest")
    axes.figure.colorbar(mesh, label=plot_text(board.monitor))
    axes.set_xticks(range(len(columns)), [_short(value) for value in columns], fontsize=min(9, 45 / len(columns)))
    axes.set_yticks(range(len(rows)), [_short(value) for value in rows])
    axes.set(xlabel=plot_text(column_key), ylabel=plot_text(row_key))

    decimals = decimals_for([setting.scores for setting in settings])
    for row, column in np.argwhere(~np.isnan(means)):
        mean = means[row, column]
        _, green, _, _ = mesh.to_rgba(mean)
        colour = "black" if green > 0.6 else "white"
        size = min(8, 50 / len(columns))
        axes.text(column, row, format_number(mean, decimals), ha="center", va="center", color=colour, fontsize=size)


def label_of(setting: Setting, keys: list[str]) -> str:
    """Such as "adam, lr=0.01": a group's option needs no key."""
    parts = []
    for key in [key for key in keys if key in setting.values][:MAX_LABEL_KEYS]:
        value = setting.values[key]
        if "." not in key and isinstance(value, str) and value != "none":
            parts.append(_short(value))
        else:
            parts.append(f"{plot_text(key.rpartition('.')[2])}={_short(value)}")
    return ", ".join(parts)


def _grouped(settings: list[Setting], keys: list[str]) -> dict[str, list[Setting]]:
    """By their labels, in the order of the keys' values."""
    for key in reversed(keys):
        order = _sorted_values(key, settings)
        places = [order.index(setting.values.get(key)) for setting in settings]
        settings = [settings[index] for index in np.argsort(places, kind="stable")]
    groups = defaultdict(list)
    for setting in settings:
        groups[label_of(setting, keys)].append(setting)
    return groups


def _sorted_values(key: str, settings: list[Setting]) -> list[object]:
    """Each once: the numbers, and then the others by their text."""
    distinct = {repr(setting.values.get(key)): setting.values.get(key) for setting in settings}.values()
    numbers = sorted(value for value in distinct if isinstance(value, int | float))
    others = sorted((value for value in distinct if not isinstance(value, int | float)), key=str)
    return [*numbers, *others]


def _is_numeric(key: str, settings: list[Setting]) -> bool:
    values = [setting.values[key] for setting in settings if key in setting.values]
    return all(type(value) in (int, float) and np.isfinite(value) for value in values)


def _short(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3g}"
    return plot_text(str(value)[-24:])  # the end of a path or a class name says most
