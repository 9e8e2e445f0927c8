"""A finished sweep in W&B: the leaderboard as a table, a saved view, and one folder for syncing and browsing."""

import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any

from plainloop.config.instantiate import build
from plainloop.reports.compare import Comparison
from plainloop.runs.folder import shown
from plainloop.runs.loggers import WandbLogger, is_wandb, sync_command

if TYPE_CHECKING:
    from wandb_workspaces.reports.v2 import ParallelCoordinatesPlot

JOB_RUNS = ("*/wandb/*run-*", "*/*/wandb/*run-*")  # of a grid, and of a search
VIEW_TIMEOUT_S = 90


def publish(comparison: Comparison, folder: Path, logger_config: dict[str, Any]) -> None:
    if not is_wandb(logger_config):
        return
    run_id = secrets.token_hex(5)
    logger: WandbLogger = build(
        "logger", logger_config, folder=folder, run_id=run_id, name="leaderboard", config={}, sweep=folder.name
    )
    if logger.mode == "disabled":
        return

    _with_timeout(lambda: _log_leaderboard(logger, comparison))
    entity = logger.run.entity
    project = logger.run.project
    group = logger.run.group
    note = logger.finish(summary={}, exit_code=0, uploads={})

    if logger.mode == "online" and not WandbLogger.server_down:
        print(note)
        monitor = comparison.boards[0].monitor
        if monitor and find_spec("wandb_workspaces"):
            print("W&B view:", _with_timeout(lambda: save_view(entity, project, group, monitor, comparison.keys)))
    patterns = [*JOB_RUNS, f"wandb/*run-*-{run_id}"]
    runs = [run for pattern in patterns for run in folder.glob(pattern)]
    if any(run.name.startswith("offline-") for run in runs) or WandbLogger.server_down:
        print(f"Upload the sweep to W&B: {sync_command(folder, patterns)}")
    with suppress(OSError):  # Windows allows links only with a privilege, and some file systems have none
        _link_runs(runs, folder / "wandb")
        print(f"Browse it in the terminal: wandb leet {shown(folder / 'wandb')}")


def _log_leaderboard(logger: WandbLogger, comparison: Comparison) -> None:
    import wandb

    rows = []
    for record in comparison.records:
        # A column of a W&B table has one type, and a swept key's values may have several.
        rows.append([str(value) if _is_key(name, comparison) else value for name, value in record.items()])
    table = wandb.Table(columns=list(comparison.records[0]), data=rows)
    logger.log({"leaderboard": table})
    remarks = [remark for table in comparison.tables for remark in table.remarks]
    logger.run.notes = "\n".join([*remarks, *comparison.notes])


def _is_key(column: str, comparison: Comparison) -> bool:
    if column.startswith("config."):
        return True
    return column in comparison.keys and f"config.{column}" not in comparison.records[0]


def _link_runs(runs: list[Path], wandb_folder: Path) -> None:
    """`wandb leet` does not look into nested folders, but it follows links."""
    for run in runs:
        link = wandb_folder / run.name
        if wandb_folder not in run.parents and not link.is_symlink():
            link.symlink_to(os.path.relpath(run, wandb_folder), target_is_directory=True)


def _with_timeout(request: Callable[[], str | None]) -> str | None:
    """The answer, or why there is none. These requests have no time limit of their own."""
    answer: str | None = "not saved: the server did not answer"

    def ask() -> None:
        nonlocal answer
        try:
            answer = request()
        except Exception as error:
            answer = f"not saved: {error}"

    thread = Thread(target=ask, daemon=True)
    thread.start()
    thread.join(VIEW_TIMEOUT_S)
    return answer


def save_view(entity: str, project: str, group: str, monitor: str, keys: list[str]) -> str:
    """Save a workspace that shows the sweep's runs, with the seeds of each setting averaged. Returns its address."""
    from wandb_workspaces import workspaces
    from wandb_workspaces.reports import v2 as reports

    section = workspaces.Section(
        name="Comparison",
        panels=[
            reports.LinePlot(x="step", y=[monitor], groupby_aggfunc="mean", groupby_rangefunc="stddev"),
            reports.LinePlot(x="step", y=["train/loss"], groupby_aggfunc="mean", groupby_rangefunc="stddev"),
            _parallel_coordinates(monitor, keys),
            reports.ParameterImportancePlot(with_respect_to=monitor),
        ],
        is_open=True,
    )
    runs = workspaces.RunsetSettings(
        filters=[workspaces.Metric("Group") == group], groupby=[workspaces.Config("setting")]
    )
    view = workspaces.Workspace(entity=entity, project=project, name=group, sections=[section], runset_settings=runs)
    return view.save().url


def _parallel_coordinates(monitor: str, keys: list[str]) -> "ParallelCoordinatesPlot":
    from wandb_workspaces.reports import v2 as reports

    columns = []
    for key in keys:
        if key.startswith("("):  # such as (code): a column of the leaderboard, but no key of the config
            continue
        name = key if "." in key else f"choices.{key}"
        columns.append(reports.ParallelCoordinatesPlotColumn(metric=reports.Config(name)))
    columns.append(reports.ParallelCoordinatesPlotColumn(metric=reports.SummaryMetric(monitor)))
    return reports.ParallelCoordinatesPlot(columns=columns)
