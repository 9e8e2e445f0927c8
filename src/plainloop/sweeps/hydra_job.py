"""Train a sweep's job as Hydra runs any job: with its env_set, chdir, logging and callbacks."""

from typing import Any

import hydra.version
from hydra.conf import HydraConf
from hydra.core.utils import run_job, setup_globals
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict

from plainloop.config.job import Job, register_resolvers
from plainloop.runs.finished import monitored_value
from plainloop.runs.folder import Result
from plainloop.training.train import train


def train_as_hydra_job(job: Job) -> Result:
    result: Result = {}
    errors: list[Exception] = []

    def task(config: DictConfig) -> float | None:
        try:
            result.update(train(job))
        except Exception as error:
            errors.append(error)  # Hydra hands it back only after printing every override
            raise
        return monitored_value(result)

    hydra.version.setbase("1.3")  # a worker has not been through Hydra's start
    setup_globals()
    register_resolvers()
    no_loader: Any = None  # the job has been composed
    context = HydraContext(config_loader=no_loader, callbacks=job.callbacks)
    run_job(task, _hydra_config(job), "hydra.runtime.output_dir", job_subdir_key=None, hydra_context=context)
    if errors:
        raise errors[0]
    return result


def _hydra_config(job: Job) -> DictConfig:
    config = OmegaConf.create(job.config)
    config.hydra = OmegaConf.structured(HydraConf)
    with open_dict(config.hydra):
        config.hydra.merge_with(job.hydra)
    config.hydra.runtime.output_dir = str(job.folder)
    return config
