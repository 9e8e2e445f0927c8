"""Any launcher of Hydra's own, such as `hydra/launcher=basic`."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig

from plainloop.config.job import Job
from plainloop.sweeps import worker
from plainloop.sweeps.launcher import EndedJob, JobLauncher
from plainloop.sweeps.worker import Outcome


@dataclass
class HydraLauncher(JobLauncher):
    config: DictConfig
    context: HydraContext

    def check(self, jobs: list[Job]) -> list[Job]:
        return worker.checked(jobs)

    def run(self, jobs: Iterator[Job], on_start: Callable[[Job], None]) -> Iterator[EndedJob]:
        if self.config.hydra.runtime.choices["hydra/launcher"] == "basic":
            ended_jobs = _run_in_turn(jobs, on_start)
        else:
            ended_jobs = self._run_batch(list(jobs), on_start)
        for ended in ended_jobs:
            yield ended
            if ended.outcome.status == "interrupted":
                raise KeyboardInterrupt

    def close(self, stop_jobs: bool) -> None:
        from plainloop.setup.data import forget_data

        forget_data()

    def _run_batch(self, batch: list[Job], on_start: Callable[[Job], None]) -> Iterator[EndedJob]:
        if not batch:
            return
        for job in batch:
            on_start(job)
        # The task returns an Outcome, which callbacks would take for a success. So `worker.run` calls them instead.
        no_callbacks: Any = Callback()
        context = replace(self.context, callbacks=no_callbacks)
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=partial(_run_job_of, batch), config=self.config
        )
        job_returns = launcher.launch([job.overrides for job in batch], initial_job_idx=0)
        for job, job_return in zip(batch, job_returns):
            _remove_folder_if_empty(job_return)
            yield EndedJob(job, job_return.return_value)


def _run_in_turn(jobs: Iterator[Job], on_start: Callable[[Job], None]) -> Iterator[EndedJob]:
    """As Hydra's basic launcher does, except that each job is reported as it ends."""
    for job in jobs:
        on_start(job)
        yield EndedJob(job, worker.run(job))


def _run_job_of(batch: list[Job], config: DictConfig) -> Outcome:
    """Hydra has just composed `config` again. It is ignored, because a YAML file may have been edited since launch."""
    number = int(HydraConfig.get().job.num)
    job = batch[number]
    os.chdir(job.typed_in)  # with hydra.job.chdir, the launcher has entered a folder that a refused job removes
    return worker.run(job)


def _remove_folder_if_empty(job_return: JobReturn) -> None:
    """Hydra makes a folder for each job, but the job may have run in another."""
    assert job_return.hydra_cfg is not None
    with suppress(OSError):
        Path(job_return.hydra_cfg.hydra.runtime.output_dir).rmdir()
