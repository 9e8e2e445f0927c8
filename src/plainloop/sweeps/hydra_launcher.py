"""Any launcher of Hydra's own, such as `hydra/launcher=basic`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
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
            # Hydra answers only once a whole batch has ended. This launcher runs one job at a time anyway.
            for job in jobs:
                yield from self._run_batch([job], on_start)
        else:
            yield from self._run_batch(list(jobs), on_start)

    def close(self, stop_jobs: bool) -> None:
        from plainloop.setup.data import forget_data

        forget_data()

    def _run_batch(self, batch: list[Job], on_start: Callable[[Job], None]) -> Iterator[EndedJob]:
        if not batch:
            return
        for job in batch:
            on_start(job)
        launcher = Plugins.instance().instantiate_launcher(
            hydra_context=self.context, task_function=partial(_run_job_of, batch), config=self.config
        )
        job_returns = launcher.launch([job.overrides for job in batch], initial_job_idx=0)
        for job, job_return in zip(batch, job_returns):
            _remove_folder_if_empty(job_return)
            outcome: Outcome = job_return.return_value
            yield EndedJob(job, outcome)
            if outcome.status == "interrupted":
                raise KeyboardInterrupt


def _run_job_of(batch: list[Job], config: DictConfig) -> Outcome:
    """Hydra has just composed `config` again. It is ignored, because a YAML file may have been edited since launch."""
    number = int(HydraConfig.get().job.num)
    return worker.run(batch[number])


def _remove_folder_if_empty(job_return: JobReturn) -> None:
    """Hydra makes a folder for each job, but the job may have run in another."""
    assert job_return.hydra_cfg is not None
    with suppress(OSError):
        Path(job_return.hydra_cfg.hydra.runtime.output_dir).rmdir()
