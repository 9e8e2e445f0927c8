"""A search's Optuna study. It lives in a file in the search's folder, which the sweep and its workers all open."""

import hashlib
import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from filelock import FileLock

from plainloop.base.errors import UserError, listed
from plainloop.base.redact import redact
from plainloop.config.job import Job
from plainloop.runs.code import code_hashes
from plainloop.runs.folder import comparable
from plainloop.runs.identity import changed_settings
from plainloop.sweeps.worker import Outcome

if TYPE_CHECKING:
    from optuna import Study
    from optuna.storages import JournalStorage
    from optuna.trial import FrozenTrial

    from plainloop.sweeps.space import Distribution

STUDY_NAME = "search"


def open_storage(folder: Path) -> "JournalStorage":
    from optuna.storages import JournalStorage
    from optuna.storages.journal import JournalFileBackend

    lock: Any = FileLock(folder / ".optuna.lock")  # Optuna's own lock outlives a process that is killed
    return JournalStorage(JournalFileBackend(str(folder / "optuna.log"), lock))


def open_study(storage: "JournalStorage", direction: Literal["minimize", "maximize"] | None = None) -> "Study":
    """A study that exists already keeps its direction."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.create_study(study_name=STUDY_NAME, storage=storage, direction=direction, load_if_exists=True)


def propose(study: "Study", distributions: dict[str, "Distribution"], seed: int) -> "FrozenTrial":
    """The next trial. It depends only on the seed and the trials so far, and is stored whole or not at all."""
    import optuna

    trials = study.get_trials(deepcopy=False)
    # constant_liar keeps parallel trials apart, by counting the running ones as bad.
    sampler = optuna.samplers.TPESampler(seed=hash((seed, len(trials))) % 2**32, constant_liar=True, multivariate=True)
    draft = optuna.create_study(sampler=sampler, direction=study.direction)
    draft.add_trials(trials)
    draft.ask(dict(distributions))
    study.add_trial(draft.get_trials(deepcopy=False)[-1])
    return study.get_trials(deepcopy=False)[-1]


def require_same_search(study: "Study", job: Job, space: dict[str, Any]) -> list[str]:
    """Trials of another config, space or code would be ranked against these. Returns the edits that were accepted."""
    current = comparable(job.config, job)
    current["space"] = json.dumps(space)
    if "search" not in study.user_attrs:
        to_store = redact(current, job.secrets, checksums=True)
        study.set_user_attr("search", to_store | {"code": code_hashes(job.config)})

    stored = comparable(study.user_attrs["search"], job)
    changes = changed_settings({key: stored.get(key) for key in current}, current, job.secrets)
    changed = [key for key, change in changes.items() if not change.is_of_secret]
    edits = [key for key, change in changes.items() if change.is_of_secret]
    for name, digest in code_hashes(job.config).items():
        if stored.get("code", {}).get(name, digest) != digest:
            edits.append(name)
    if changed:
        raise UserError(f"This folder holds a search with another {listed(changed)}. Choose another name.")
    if edits and not job.config["accept_code_change"]:
        mend = "Choose another name, or to rank old and new trials together, add accept_code_change=true."
        raise UserError(f"This folder holds a search with different code: {listed(edits)}. {mend}")
    return edits


def changed_origins(study: "Study", job: Job, outcome: Outcome) -> list[str]:
    """The data, parents and files that this job has found otherwise than an earlier job of the search did."""
    if not outcome.result:
        return []
    fingerprints = outcome.result["fingerprints"]
    data_settings = {key: value for key, value in job.config["data"].items() if key not in ("batch_size", "workers")}
    data_key = hashlib.sha256(repr(data_settings).encode()).hexdigest()[:6]  # the space may hold keys of the data
    origins = {f"the data ({data_key})": fingerprints["inputs"] + fingerprints["targets"]}
    origins |= outcome.result.get("parents", {})
    if not job.config["accept_code_change"]:
        origins |= fingerprints["code"]

    known = study.user_attrs.get("origins", {})
    changed = [name for name in origins if known.get(name, origins[name]) != origins[name]]
    if not changed and not origins.keys() <= known.keys():
        study.set_user_attr("origins", known | origins)
    return changed


def require_not_refused(outcome: Outcome) -> None:
    if outcome.status == "refused":
        raise UserError(f"This search cannot go on: {outcome.error} Choose another name.")


def record_outcome(study: "Study", number: int, outcome: Outcome, monitor: str) -> None:
    from optuna.study import StudyDirection
    from optuna.trial import TrialState

    score = outcome.metrics.get(monitor)
    require_not_refused(outcome)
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
