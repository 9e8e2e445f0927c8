"""A search's Optuna study. It lives in a file in the search's folder, which the sweep and its workers all open."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from plainloop.base.errors import UserError
from plainloop.base.redact import redact
from plainloop.config.job import Job
from plainloop.runs.folder import comparable
from plainloop.runs.identity import changed_settings, code_hashes
from plainloop.sweeps.worker import Outcome

if TYPE_CHECKING:
    from optuna import Study
    from optuna.storages import JournalStorage
    from optuna.trial import FrozenTrial

STUDY_NAME = "search"


def open_storage(folder: Path) -> "JournalStorage":
    from optuna.storages import JournalStorage
    from optuna.storages.journal import JournalFileBackend

    return JournalStorage(JournalFileBackend(str(folder / "optuna.log")))


def open_study(storage: "JournalStorage", direction: Literal["minimize", "maximize"] | None = None) -> "Study":
    """A study that exists already keeps its direction."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=3)
    return optuna.create_study(
        study_name=STUDY_NAME, storage=storage, pruner=pruner, direction=direction, load_if_exists=True
    )


def require_same_search(study: "Study", job: Job, space: dict[str, Any]) -> None:
    """Trials of another config, space or code would be ranked against these."""
    config = job.config
    current = redact(comparable(config, job))
    current["space"] = json.dumps(space)
    if not config["accept_code_change"]:
        current["code"] = code_hashes(config)
    if "search" not in study.user_attrs:
        study.set_user_attr("search", current)

    stored = comparable(study.user_attrs["search"], job)
    changed_keys = list(changed_settings({key: stored.get(key) for key in current}, current))
    if changed_keys:
        raise UserError(f"This folder holds a search with another {', '.join(changed_keys[:8])}. Choose another name.")


def record_outcome(study: "Study", number: int, outcome: Outcome, monitor: str) -> None:
    from optuna.study import StudyDirection
    from optuna.trial import TrialState

    score = outcome.metrics.get(monitor)
    if outcome.status == "interrupted":
        return  # the trial stays RUNNING, so the same command continues it
    if outcome.pruned:
        study.tell(number, state=TrialState.PRUNED)
    elif outcome.status == "diverged":
        worst_score = -math.inf if study.direction == StudyDirection.MAXIMIZE else math.inf
        study.tell(number, worst_score)  # so that the sampler learns to keep away
    elif score is None:
        study.tell(number, state=TrialState.FAIL)
    else:
        study.tell(number, score, state=TrialState.COMPLETE)


def ranked_trials(study: "Study") -> list["FrozenTrial"]:
    """The trials that trained to their end, best first."""
    from optuna.study import StudyDirection
    from optuna.trial import TrialState

    complete = study.get_trials(states=[TrialState.COMPLETE])
    not_diverged = [trial for trial in complete if math.isfinite(trial.values[0])]
    highest_first = study.direction == StudyDirection.MAXIMIZE
    return sorted(not_diverged, key=lambda trial: trial.values[0], reverse=highest_first)


@dataclass
class Pruner:
    """Goes to the worker as its job's `prune`, and asks the study after each epoch."""

    folder: Path
    number: int
    monitor: str

    def __call__(self, metrics: dict[str, float]) -> bool:
        from optuna import Trial

        storage = open_storage(self.folder)
        study = open_study(storage)
        study_id = storage.get_study_id_from_name(STUDY_NAME)
        trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, self.number)
        trial = Trial(study, trial_id)

        epoch = int(metrics["epoch"])
        if epoch not in storage.get_trial(trial_id).intermediate_values:  # a continued run may repeat an epoch
            trial.report(metrics[self.monitor], epoch)
        return trial.should_prune()
