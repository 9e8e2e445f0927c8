"""Outside Hydra's own commands, your code may still call get_original_cwd() or ask for hydra.runtime.output_dir."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hydra.conf import HydraConf, RuntimeConf
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf


@contextmanager
def hydra_runtime(folder: Path) -> Iterator[None]:
    """For a stored run that is continued or opened. Inside another run, such as a student's, that run's values stay."""
    if HydraConfig.initialized():
        yield
        return
    runtime = RuntimeConf(cwd=os.getcwd(), output_dir=os.path.abspath(folder))
    HydraConfig.instance().set_config(OmegaConf.create({"hydra": OmegaConf.structured(HydraConf(runtime=runtime))}))
    try:
        yield
    finally:
        HydraConfig.instance().cfg = None
