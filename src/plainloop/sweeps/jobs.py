"""Compose a sweep's jobs once, at launch, so that editing a YAML file later changes nothing."""

import os
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, read_write

from plainloop.base.environment import environment
from plainloop.config.job import Job


class Composer:
    """Hydra takes 0.15 s to compose. Jobs that differ only in plain values share one composition."""

    def __init__(self, sweep_config: DictConfig, context: HydraContext) -> None:
        self.sweep_config = sweep_config
        self.loader = context.config_loader
        self.callbacks = context.callbacks
        self.parser = OverridesParser.create(self.loader)
        self.folder = Path(sweep_config.hydra.sweep.dir).absolute()
        self.cache: dict[tuple[str, ...], DictConfig] = {}

    def job(self, overrides: list[str], number: int, folder: Path | None = None) -> Job:
        parsed = self.parser.parse_overrides(overrides)
        config = self._compose(overrides, parsed)

        # A shared composition still describes the job that used it last.
        config.hydra.overrides.task = list(overrides)
        config.hydra.job.num = number
        config.hydra.job.id = number
        config.hydra.job.override_dirname = _override_dirname(config, parsed)
        config.hydra.sweep.dir = str(self.folder)  # a worker that resolved it again would make up another name

        before = HydraConfig.instance().cfg
        HydraConfig.instance().set_config(config)
        try:
            if folder is None:
                folder = self.folder / str(config.hydra.sweep.subdir)
            runtime: Any = HydraConfig.get().runtime
            with read_write(runtime):
                runtime.output_dir = os.path.abspath(folder)
            with environment(**HydraConfig.get().job.env_set):  # ${oc.env:NAME} sees these, as in a run alone
                job = Job.from_hydra(config, folder, self.folder)
        finally:
            HydraConfig.instance().cfg = before
        job.callbacks = self.callbacks
        return job

    def _compose(self, overrides: list[str], parsed: list[Override]) -> DictConfig:
        plain_values = {override.key_or_group: override.value() for override in parsed if _sets_plain_value(override)}
        without_plain_values = []
        for override in parsed:
            if override.key_or_group in plain_values:
                without_plain_values.append(override.key_or_group)
            else:
                without_plain_values.append(str(override.input_line))

        cache_key = tuple(without_plain_values)
        if cache_key not in self.cache:
            self.cache[cache_key] = self.loader.load_sweep_config(self.sweep_config, list(overrides))
        config = self.cache[cache_key]  # no copy is needed: the jobs that share it all set the same keys
        OmegaConf.set_readonly(config.hydra, False)
        for key, value in plain_values.items():
            OmegaConf.update(config, key, value, merge=False)
        return config


def _sets_plain_value(override: Override) -> bool:
    """Whether it only replaces one value, as `optimizer.lr=0.1` does. `optimizer=adam` brings other keys."""
    key = override.key_or_group
    if override.type != OverrideType.CHANGE or override.package or key.startswith("hydra"):
        return False
    if isinstance(override.value(), dict):  # Hydra merges a dict into the one that is there
        return False
    return "." in key or key == "seed"  # any other key without a dot may be a group


def _override_dirname(config: DictConfig, overrides: list[Override]) -> str:
    """What Hydra would put in `hydra.job.override_dirname`, which a user's `hydra.sweep.subdir` may refer to."""
    style = config.hydra.job.config.override_dirname
    lines = [str(override.input_line) for override in overrides if override.key_or_group not in style.exclude_keys]
    items = [line.replace("=", style.kv_sep, 1) for line in sorted(lines)]
    return style.item_sep.join(items)
