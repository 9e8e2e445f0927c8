"""A finished sweep in W&B: the leaderboard as a table, a saved view, and one folder for syncing and browsing."""

import os
import secrets
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import Any

from plainloop.config.instantiate import build
from plainloop.reports.compare import Comparison
from plainloop.runs.folder import shown
from plainloop.runs.loggers import START_TIMEOUT_S, WandbLogger, sync_command


def publish(comparison: Comparison, folder: Path, node: dict[str, Any]) -> None:
    if not node["_target_"].endswith(".WandbLogger"):
        return
    logger = build(
        "logger", node, folder=folder, run_id=secrets.token_hex(5), name="leaderboard", config={}, sweep=folder.name
    )
    if logger.mode == "disabled":
        return
    import wandb

    records, run = comparison.records, logger.run
    rows = [[str(value) if key in comparison.keys else value for key, value in record.items()] for record in records]
    _in_time(lambda: logger.log({"leaderboard": wandb.Table(columns=list(records[0]), data=rows)}))
    place = run.entity, run.project, run.group
    note = logger.finish({}, 0, {})
    links = folder / "wandb"  # neither `wandb sync` nor `wandb leet` looks into nested folders, but both follow links
    for found in [*folder.glob("*/wandb/*run-*"), *folder.glob("*/*/wandb/*run-*")]:
        if links not in found.parents and not (links / found.name).is_symlink():
            (links / found.name).symlink_to(os.path.relpath(found, links))
    if logger.mode == "online" and not WandbLogger.server_down:
        print(note)
        if find_spec("wandb_workspaces") and (monitor := comparison.boards[0].monitor):
            print("W&B view:", _in_time(lambda: save_view(*place, monitor, comparison.keys)))
    if any(links.glob("offline-run-*")) or WandbLogger.server_down:
        print(f"Upload the sweep to W&B: {sync_command(folder)}")
    print(f"Browse it in the terminal: wandb leet {shown(links)}")


def _in_time(request: Callable[[], Any]) -> Any:
    """The answer, or why there is none. These requests have no time limit of their own."""
    answers: list[Any] = ["not saved: the server did not answer"]

    def ask() -> None:
        try:
            answers.append(request())
        except Exception as error:
            answers.append(f"not saved: {error}")

    thread = Thread(target=ask, daemon=True)
    thread.start()
    thread.join(START_TIMEOUT_S)
    return answers[-1]


def save_view(entity: str, project: str, group: str, monitor: str, keys: list[str]) -> str:
    import wandb_workspaces.reports.v2 as panels
    import wandb_workspaces.workspaces as views

    lines = [
        panels.LinePlot(x="step", y=[y], groupby_aggfunc="mean", groupby_rangefunc="stddev")
        for y in (monitor, "train/loss")
    ]
    axes: list[Any] = [
        panels.Config(key if "." in key else f"choices.{key}") for key in keys if not key.startswith("(")
    ]
    columns = [panels.ParallelCoordinatesPlotColumn(metric=axis) for axis in [*axes, panels.SummaryMetric(monitor)]]
    plots: list[Any] = [
        *lines,
        panels.ParallelCoordinatesPlot(columns=columns),
        panels.ParameterImportancePlot(with_respect_to=monitor),
    ]
    runs = views.RunsetSettings(filters=[views.Metric("Group") == group], groupby=[views.Config("setting")])
    section = views.Section(name="Comparison", panels=plots, is_open=True)
    return (
        views.Workspace(entity=entity, project=project, name=group, sections=[section], runset_settings=runs).save().url
    )
