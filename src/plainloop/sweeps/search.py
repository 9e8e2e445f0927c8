"""`plainloop search`: Optuna proposes ordinary runs, weak ones are pruned, and fresh seeds settle the winner."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf
from pydantic import PositiveInt

from plainloop.base.errors import SweepFailed, UserError, listed, optional
from plainloop.base.settings import Seed
from plainloop.config.defaults import CONF
from plainloop.config.instantiate import arguments
from plainloop.config.job import Job, job_name
from plainloop.runs import files
from plainloop.runs.code import require_current_code
from plainloop.runs.folder import shown
from plainloop.sweeps.jobs import Composer
from plainloop.sweeps.launcher import JobLauncher
from plainloop.sweeps.pruning import Pruner
from plainloop.sweeps.running import compare_and_publish, launching, require_none_interrupted, run_all
from plainloop.sweeps.space import as_overrides, distribution, values_to_check
from plainloop.sweeps.study import (
    changed_origins,
    open_storage,
    open_study,
    propose,
    ranked_trials,
    record_outcome,
    require_not_refused,
    require_same_search,
)
from plainloop.sweeps.view import View
from plainloop.sweeps.worker import Outcome

if TYPE_CHECKING:
    from optuna import Study
    from optuna.trial import FrozenTrial


@dataclass
class Search:
    """The config's `search` node. conf/search/mlp.yaml says what each key does."""

    space: dict[str, Any]  # an override's key -> a list of choices, or {low, high} with log or step
    trials: PositiveInt = 40
    prune: bool = True
    sampler_seed: Seed = 0
    finalists: PositiveInt = 3
    final_seeds: PositiveInt = 3


def sweep(
    config: DictConfig, context: HydraContext, make_launcher: Callable[[], JobLauncher], overrides: list[str]
) -> None:
    optional("optuna", "search")
    composer = Composer(config, context)
    folder = composer.folder
    search = _read_search(config, composer, overrides)
    search_jobs = SearchJobs(search, composer, overrides)

    with launching(config, folder, make_launcher) as launcher:
        base_job = launcher.check(search_jobs.to_check())[0]
        require_current_code(base_job.config)
        monitor = _validation_monitor(base_job.config)
        maximize = base_job.config["trainer"]["monitor_mode"] == "max"
        study = open_study(open_storage(folder), direction="maximize" if maximize else "minimize")
        edits = require_same_search(study, base_job, search.space)

        print(f"{search.trials} trials in {shown(folder)}", flush=True)
        _check_earlier_trials(launcher, search_jobs, study, monitor)
        trials_view = _run_trials(launcher, search_jobs, study, monitor)
        require_none_interrupted(trials_view, config, folder)
        ranked = ranked_trials(study)
        if not ranked:
            raise SweepFailed(f"No trial finished. Their logs are in {shown(folder / 'trials')}.")

        finalists = _distinct_overrides(ranked)[: search.finalists]
        print(f"The best trial reached {monitor} {ranked[0].value:.4f}. Now the best {len(finalists)} on fresh seeds:")
        jobs = launcher.check(search_jobs.final(finalists, base_job.config["seed"]))
        final_view = run_all(launcher, jobs, len(jobs), on_end=partial(_require_same_origins, study))
        require_none_interrupted(final_view, config, folder)
        comparison = compare_and_publish([job.folder for job in jobs], folder, jobs[0], final_view)
        leader = comparison.boards[0].settings[0]
        if leader.rank is None:
            raise SweepFailed(f"No finalist finished. Their logs are in {shown(folder / 'final')}.")
        _write_experiment(folder, leader.finished[0].folder, base_job.config_dirs)
        if edits:
            print(f"This search was continued across a change, so a fresh one may differ: edited {listed(edits)}")

        failed = trials_view.counts["failed"] + final_view.counts["failed"]
        if failed:
            raise SweepFailed(f"{failed} runs failed. Their logs are in {shown(folder)}.")


class SearchJobs:
    """Composes a search's jobs: the command line's overrides, followed by a point of the space."""

    def __init__(self, search: Search, composer: Composer, overrides: list[str]) -> None:
        self.search = search
        self.composer = composer
        self.overrides = overrides
        self.distributions = {key: distribution(key, entry) for key, entry in search.space.items()}

    def to_check(self) -> list[Job]:
        """Jobs that never run, but bring out a mistake in the space before any trial. The first changes nothing."""
        points: list[dict[str, object]] = [{}]
        for key in self.distributions:
            for value in values_to_check(self.distributions[key]):
                points.append({key: value})
        jobs = []
        for index, point in enumerate(points):
            unused_folder = self.composer.folder / "trials" / f"-{index}"
            jobs.append(self.composer.job(self.overrides + as_overrides(point), 0, unused_folder))
        return jobs

    def trial(self, trial: "FrozenTrial", monitor: str) -> Job:
        point = as_overrides(trial.params)
        folder = self.composer.folder / "trials" / f"{trial.number:03}_{job_name(point)}"
        job = self.composer.job([*self.overrides, *point, "trainer.test=false"], trial.number, folder)
        if self.search.prune:
            job.prune = Pruner(self.composer.folder, trial.number, monitor)
        return job

    def final(self, finalists: list[list[str]], trial_seed: int) -> list[Job]:
        """Each finalist on the seeds after the trials' own, on which selection has flattered its score."""
        without_seed = [override for override in self.overrides if not override.startswith("seed=")]
        jobs: list[Job] = []
        for finalist in finalists:
            for offset in range(1, self.search.final_seeds + 1):
                point = [*finalist, f"seed={trial_seed + offset}"]
                folder = self.composer.folder / "final" / job_name(point)
                jobs.append(self.composer.job(without_seed + point, len(jobs), folder))
        return jobs


def _read_search(config: DictConfig, composer: Composer, overrides: list[str]) -> Search:
    node = cast(dict[str, Any], OmegaConf.to_container(config.search, resolve=True))
    search = Search(**arguments("search", Search, node))
    for override in composer.parser.parse_overrides(overrides):
        if override.is_sweep_override():
            raise UserError(f"{override.input_line} lists several values. Put them in the search's space instead.")
        search.space.pop(override.key_or_group, None)  # a value on the command line takes the key out of the search
    return search


def _validation_monitor(config: dict[str, Any]) -> str:
    monitor = config["trainer"]["monitor"]
    if config["data"]["val_size"] == 0 or monitor is None or not monitor.startswith("val/"):
        raise UserError("A search needs a validation metric. Set data.val_size above 0, and trainer.monitor=val/...")
    return monitor


def _check_earlier_trials(launcher: JobLauncher, search_jobs: SearchJobs, study: "Study", monitor: str) -> None:
    """Ask for one of them again. It has finished, so it trains nothing, but it compares its data and its parents."""
    from optuna.trial import TrialState

    for trial in study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED]):
        job = search_jobs.trial(trial, monitor)
        if (job.folder / "result.json").exists():
            for ended in launcher.run(iter([job]), on_start=lambda job: None):
                require_not_refused(ended.outcome)
                _require_same_origins(study, job, ended.outcome)
            return


def _require_same_origins(study: "Study", job: Job, outcome: Outcome) -> None:
    changed = changed_origins(study, job, outcome)
    if changed:
        raise SweepFailed(
            f"{listed(changed)} changed during this search, so {shown(job.folder)} cannot be ranked with the earlier "
            "trials. Choose another name; or undo the change, delete that folder and repeat the command."
        )


def _run_trials(launcher: JobLauncher, search_jobs: SearchJobs, study: "Study", monitor: str) -> View:
    from optuna.trial import TrialState

    unfinished = study.get_trials(states=[TrialState.RUNNING])
    new_count = max(0, search_jobs.search.trials - len(study.trials))

    def jobs() -> Iterator[Job]:
        """A generator, so that Optuna proposes each trial as late as it can, from all the results so far."""
        for trial in unfinished:
            yield search_jobs.trial(trial, monitor)
        for _ in range(new_count):
            proposed = propose(study, search_jobs.distributions, search_jobs.search.sampler_seed)
            yield search_jobs.trial(proposed, monitor)

    def on_end(job: Job, outcome: Outcome) -> None:
        _require_same_origins(study, job, outcome)
        number = int(job.folder.name.partition("_")[0])  # a trial's folder is NUMBER_SETTINGS
        record_outcome(study, number, outcome, monitor)

    return run_all(launcher, jobs(), len(unfinished) + new_count, on_end)


def _distinct_overrides(trials: list["FrozenTrial"]) -> list[list[str]]:
    """Optuna may propose the same point twice."""
    distinct = []
    for trial in trials:
        overrides = as_overrides(trial.params)
        if overrides not in distinct:
            distinct.append(overrides)
    return distinct


def _write_experiment(search_folder: Path, run_folder: Path, own_config_dirs: list[Path]) -> None:
    config = files.read_config(run_folder)
    choices = files.read_result(run_folder)["choices"]
    groups = [group for group in choices if group in config and group not in ("device", "logger")]
    experiment = {"defaults": [{f"override /{group}": choices[group]} for group in groups]}
    for key in [*groups, "trainer", "metrics", "init_from", "init_layers"]:
        experiment[key] = config[key]
    for group, option in choices.items():
        _, _, package = group.partition("@")
        if package in config:  # as after +model@teacher=cnn
            experiment["defaults"].insert(0, {f"/{group}": option})
            experiment[package] = config[package]

    config_dir = search_folder / "conf"
    for group in groups:
        option = Path(group, f"{choices[group]}.yaml")
        if not (CONF / option).exists():  # the user's own. Hydra reads only the last --config-dir, so it goes there
            (config_dir / group).mkdir(parents=True, exist_ok=True)
            files.write_atomic(config_dir / option, files.to_yaml(config[group]))
    path = config_dir / "experiment" / "winner.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_atomic(path, "# @package _global_\n" + files.to_yaml(experiment))
    flags = " ".join(f"--config-dir {shown(folder)}" for folder in [*own_config_dirs, config_dir])
    print(f"The winner is {shown(path)}. Train it with: {flags} experiment=winner")
