"""Stop a search's weak trials early."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from plainloop.sweeps.study import STUDY_NAME, open_storage, open_study

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

REDUCTION = 3  # successive halving keeps one trial in this many, after epochs 1, 3, 9 and so on


@dataclass
class Pruner:
    """Goes to the worker as its job's `prune`, and asks the study after each epoch."""

    folder: Path
    number: int
    monitor: str

    def __call__(self, metrics: dict[str, float]) -> bool:
        from optuna import Trial
        from optuna.study import StudyDirection

        storage = open_storage(self.folder)
        study = open_study(storage)
        study_id = storage.get_study_id_from_name(STUDY_NAME)
        trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, self.number)
        trial = Trial(study, trial_id)

        epoch = int(metrics["epoch"])
        if epoch not in storage.get_trial(trial_id).intermediate_values:  # a continued run may repeat an epoch
            trial.report(metrics[self.monitor], epoch)
        trials = study.get_trials(deepcopy=False)
        return is_outpaced(trials[self.number], trials, highest_first=study.direction == StudyDirection.MAXIMIZE)


def is_outpaced(trial: "FrozenTrial", trials: list["FrozenTrial"], highest_first: bool) -> bool:
    """Successive halving. Optuna's pruner answers otherwise when it is asked again, as a continued run asks it."""
    latest_epoch = max(trial.intermediate_values)
    rung = 1
    while rung <= latest_epoch:
        if _first_epoch_from(trial, rung) == latest_epoch:
            reached = [other for other in trials if _first_epoch_from(other, rung)]
            losses = sorted(_loss_at(other, rung, highest_first) for other in reached)
            kept = max(1, len(losses) // REDUCTION)
            if _loss_at(trial, rung, highest_first) > losses[kept - 1]:
                return True
        rung *= REDUCTION
    return False


def _first_epoch_from(trial: "FrozenTrial", rung: int) -> int:
    """A loop need not validate in every epoch. 0 if the trial has not got this far."""
    return min((epoch for epoch in trial.intermediate_values if epoch >= rung), default=0)


def _loss_at(trial: "FrozenTrial", rung: int, highest_first: bool) -> float:
    score = trial.intermediate_values[_first_epoch_from(trial, rung)]
    if math.isnan(score):
        return math.inf
    return -score if highest_first else score
