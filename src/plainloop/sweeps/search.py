"""`plainloop search`: Optuna proposes ordinary runs, weak ones are pruned, and fresh seeds settle the winner."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from pydantic import PositiveInt

from plainloop.base.errors import SweepFailed, UserError, optional
from plainloop.base.redact import redact
from plainloop.base.settings import Seed
from plainloop.config.instantiate import arguments
from plainloop.config.job import Job, job_name
from plainloop.runs import files
from plainloop.runs.folder import shown
from plainloop.runs.identity import changed_settings, code_hashes
from plainloop.sweeps.grid import conclude, launching, run_all
from plainloop.sweeps.jobs import Composer
from plainloop.sweeps.worker import Outcome


@dataclass
class Search:
    space: dict[str, Any]  # an override's key -> a list of choices, or {low, high} with log or step
    trials: PositiveInt = 40
    prune: bool = True
    sampler_seed: Seed = 0
    finalists: PositiveInt = 3
    final_seeds: PositiveInt = 3


@dataclass
class Pruner:
    """Goes to the worker with its job, and asks the study after each epoch."""

    folder: Path
    number: int
    monitor: str

    def __call__(self, metrics: dict[str, float]) -> bool:
        study = open_study(self.folder)
        trial = optional("optuna", "search").Trial(study, study.get_trials(deepcopy=False)[self.number]._trial_id)
        if metrics["epoch"] not in study.get_trials(deepcopy=False)[self.number].intermediate_values:
            trial.report(metrics[self.monitor], metrics["epoch"])
        return trial.should_prune()


def open_study(folder: Path, **options: Any) -> Any:
    optuna = optional("optuna", "search")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(folder / "optuna.log")))
    pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    return optuna.create_study(study_name="search", storage=storage, pruner=pruner, load_if_exists=True, **options)


def _distribution(key: str, entry: Any) -> Any:
    kinds = optional("optuna", "search").distributions
    try:
        if isinstance(entry, list):
            return kinds.CategoricalDistribution([json.dumps(choice, separators=(",", ":")) for choice in entry])
        whole = isinstance(entry["low"], int) and isinstance(entry["high"], int)
        return (kinds.IntDistribution if whole else kinds.FloatDistribution)(**entry)
    except (TypeError, KeyError, ValueError) as error:
        raise UserError(f"search.space.{key} must be a list, or {{low, high}} with log or step: {error}") from None


def _typed(params: dict[str, Any]) -> list[str]:
    """A trial's parameters as overrides. Four digits are plenty, and keep names readable."""
    return [f"{k}={float(f'{v:.4g}') if isinstance(v, float) else str(v).strip(chr(34))}" for k, v in params.items()]


def sweep(sweeper: Any, overrides: list[str]) -> None:
    optuna, composer = optional("optuna", "search"), Composer(sweeper)
    folder, states = composer.folder, optuna.trial.TrialState
    node: Any = OmegaConf.to_container(sweeper.config.search, resolve=True)
    search = Search(**arguments("search", Search, node))
    for override in composer.parser.parse_overrides(overrides):
        if override.is_sweep_override():
            raise UserError(f"{override.input_line} lists several values. Put them in the search's space instead.")
        search.space.pop(override.key_or_group, None)  # a value on the command line takes the key out of the search
    space = {key: _distribution(key, entry) for key, entry in search.space.items()}

    with launching(sweeper, folder) as launcher:
        ends = [{key: value} for key, d in space.items() for value in getattr(d, "choices", None) or (d.low, d.high)]
        probes = [
            composer.job(overrides + _typed(params), 0, folder / "trials" / f"-{i}")
            for i, params in enumerate([{}, *ends])
        ]
        base = launcher.check(probes)[0]  # every choice and both ends of every range, before any trial runs
        monitor, maximize = base.config["trainer"]["monitor"], base.config["trainer"]["monitor_mode"] == "max"
        if base.config["data"]["val_size"] == 0 or not monitor.startswith("val/"):
            raise UserError(
                "A search needs a validation metric. Set data.val_size above 0, and trainer.monitor=val/..."
            )
        study = open_study(folder, direction="maximize" if maximize else "minimize")
        _require_same_search(study, base, search)
        study.sampler = optuna.samplers.TPESampler(
            seed=search.sampler_seed + 1000 * len(study.trials), constant_liar=True, multivariate=True
        )
        unfinished = study.get_trials(states=[states.RUNNING])
        new = max(0, search.trials - len(study.trials))

        def trials() -> Iterator[Job]:
            for trial in chain(unfinished, (study.ask(space) for _ in range(new))):
                typed = _typed(trial.params)
                name = f"{trial.number:03}_{job_name(typed)}"
                job = composer.job([*overrides, *typed, "trainer.test=false"], trial.number, folder / "trials" / name)
                job.prune = Pruner(folder, trial.number, monitor) if search.prune else None
                yield job

        def tell(job: Job, outcome: Outcome) -> None:
            number, score = int(job.folder.name.partition("_")[0]), outcome.result.get("metrics", {}).get(monitor)
            if outcome.result.get("stopped_by") == "pruning":
                study.tell(number, state=states.PRUNED)
            elif outcome.status == "diverged":  # the worst score, so that the sampler learns to keep away
                study.tell(number, -math.inf if maximize else math.inf)
            elif outcome.status != "interrupted":
                study.tell(number, score, state=states.FAIL if score is None else states.COMPLETE)

        print(f"{search.trials} trials in {shown(folder)}", flush=True)
        failed = run_all(launcher, trials(), len(unfinished) + new, tell).counts["failed"]
        complete = [trial for trial in study.get_trials(states=[states.COMPLETE]) if math.isfinite(trial.value)]
        if not complete:
            raise SweepFailed(f"No trial finished. Their logs are in {shown(folder / 'trials')}.")
        best = sorted(complete, key=lambda trial: trial.value, reverse=maximize)
        finalists = list(dict.fromkeys(tuple(_typed(trial.params)) for trial in best))[: search.finalists]
        print(f"The best trial reached {monitor} {best[0].value:.4f}. Now the best {len(finalists)} on fresh seeds:")
        seeds = [f"seed={base.config['seed'] + i}" for i in range(1, search.final_seeds + 1)]
        kept = [override for override in overrides if not override.startswith("seed=")]
        repeats = [[*typed, seed] for typed in finalists for seed in seeds]
        jobs = launcher.check(
            [composer.job(kept + r, i, folder / "final" / job_name(r)) for i, r in enumerate(repeats)]
        )
        view = run_all(launcher, jobs, len(jobs))
        leader = conclude([job.folder for job in jobs], folder, jobs[0], view).boards[0].settings[0]
        if not leader.rank:
            raise SweepFailed(f"No finalist finished. Their logs are in {shown(folder / 'final')}.")
        _write_experiment(folder, leader.finished[0].folder)
        if failed := failed + view.counts["failed"]:
            raise SweepFailed(f"{failed} runs failed. Their logs are in {shown(folder)}.")


def _require_same_search(study: Any, base: Job, search: Search) -> None:
    """Trials of another config, space or code would be ranked against these."""
    now = redact(base.config) | {"space": json.dumps(search.space)}
    now |= {} if base.config["accept_code_change"] else {"code": code_hashes(base.config)}
    if "search" not in study.user_attrs:
        study.set_user_attr("search", now)
    if changes := changed_settings({key: study.user_attrs["search"].get(key) for key in now}, now):
        raise UserError(f"This folder holds a search with another {', '.join(list(changes)[:8])}. Choose another name.")


def _write_experiment(folder: Path, run: Path) -> None:
    config, choices = files.read_config(run), files.read_result(run)["choices"]
    groups = [group for group in choices if group in config and group not in ("device", "logger")]
    content = {"defaults": [{f"override /{group}": choices[group]} for group in groups]}
    content |= {key: config[key] for key in [*groups, "trainer", "metrics", "init_from"]}
    path = folder / "conf" / "experiment" / "winner.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_atomic(path, "# @package _global_\n" + files.to_yaml(content))
    print(f"The winner is {shown(path)}. Train it with: --config-dir {shown(folder / 'conf')} experiment=winner")
