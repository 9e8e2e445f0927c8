"""`plainloop train -m`: every combination of the listed values, then the leaderboard."""

from collections.abc import Callable
from contextlib import suppress
from itertools import islice, product
from pathlib import Path

from hydra.core.override_parser.types import Override
from hydra.types import HydraContext
from omegaconf import DictConfig

from plainloop.base.errors import SweepFailed, UserError, listed
from plainloop.config.job import Job
from plainloop.runs import files
from plainloop.runs.code import edited_files, require_current_code
from plainloop.runs.folder import shown
from plainloop.runs.parents import retrained
from plainloop.sweeps.jobs import Composer
from plainloop.sweeps.launcher import JobLauncher
from plainloop.sweeps.running import compare_and_publish, how_to_continue, launching, require_none_interrupted, run_all

MAX_JOBS = 20_000


def sweep(
    config: DictConfig, context: HydraContext, make_launcher: Callable[[], JobLauncher], overrides: list[str]
) -> None:
    composer = Composer(config, context)
    folder = composer.folder
    parsed = composer.parser.parse_overrides(overrides)
    _refuse_too_many_jobs(parsed)

    with launching(config, folder, make_launcher) as launcher:
        jobs = [composer.job(combination, number) for number, combination in enumerate(combinations(parsed))]
        if not jobs:
            raise UserError("This grid has no jobs: one of its ranges is empty.")
        require_current_code(jobs[0].config)
        jobs = launcher.check(jobs)
        print(f"{len(jobs)} jobs in {shown(folder)}", flush=True)
        view = run_all(launcher, jobs, len(jobs))
        compare_and_publish([folder], folder, jobs[0], view)
        _name_outdated_jobs(folder, jobs)
        require_none_interrupted(view, config, folder)
        if view.unsuccessful:
            message = f"{view.unsuccessful} of {len(jobs)} jobs failed or diverged."
            if view.counts["failed"]:
                message += f" To retry the failed ones, {how_to_continue(config, folder)}"
            raise SweepFailed(message)


def _name_outdated_jobs(folder: Path, jobs: list[Job]) -> None:
    """The leaderboard also has the jobs of earlier commands, whose code or parents may have changed since."""
    outdated = []
    for run in sorted({path.parent for path in folder.glob("*/result.json")} - {job.folder for job in jobs}):
        with suppress(UserError, KeyError):  # it is damaged, or failed at its start
            result = files.read_result(run)
            if retrained(result.get("parents", {})) or edited_files(result, files.read_config(run)):
                outdated.append(run.name)
    if outdated:
        print(f"These earlier jobs ran other code or parents than they would now: {listed(outdated)}")


def combinations(overrides: list[Override]) -> list[list[str]]:
    """Each job's overrides, as Hydra's own sweeper lists them: the last key changes fastest."""
    alternatives: dict[str, list[str]] = {}  # by key, so that a key given twice keeps its later values
    for override in overrides:
        key = override.get_key_element()
        alternatives[key] = [f"{key}={value}" for value in _values(override)]
    return [list(combination) for combination in product(*alternatives.values())]


def _values(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [override.get_value_element_as_str()]
    if not override.is_discrete_sweep():
        raise UserError(f"A grid cannot cover {override.input_line}. List the values, or use plainloop search.")
    return list(override.sweep_string_iterator())


def _refuse_too_many_jobs(overrides: list[Override]) -> None:
    job_count = 1
    by_key = {override.get_key_element(): override for override in overrides}
    for override in by_key.values():
        if override.is_discrete_sweep():
            values = list(islice(override.sweep_iterator(), MAX_JOBS + 1))  # a whole range may not fit in memory
            job_count *= len(values)
    if job_count > MAX_JOBS:
        raise UserError(f"This grid has over {MAX_JOBS:,} jobs. Split it, or use plainloop search.")
