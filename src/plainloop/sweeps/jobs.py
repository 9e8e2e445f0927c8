"""Compose a sweep's jobs once, at launch, so that editing a YAML file later changes nothing."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from plainloop.config.job import Job


class Composer:
    """Hydra takes 0.15 s to compose. Jobs that differ only in plain values share one composition."""

    def __init__(self, sweeper: Any) -> None:
        self.master, self.loader = sweeper.config, sweeper.hydra_context.config_loader
        self.parser = OverridesParser.create(self.loader)
        self.folder = Path(self.master.hydra.sweep.dir).absolute()
        self.composed: dict[str, Any] = {}

    def job(self, overrides: Sequence[str], number: int, folder: Path | None = None) -> Job:
        parsed = self.parser.parse_overrides(list(overrides))
        plain = {
            o.key_or_group: o.value()
            for o in parsed
            if o.type.name == "CHANGE" and not o.package and not isinstance(o.value(), dict)
            and ("." in o.key_or_group or o.key_or_group == "seed") and not o.key_or_group.startswith("hydra")
        }  # fmt: skip
        shape = json.dumps([o.key_or_group if o.key_or_group in plain else o.input_line for o in parsed])
        if shape not in self.composed:
            self.composed[shape] = self.loader.load_sweep_config(self.master, list(overrides))
        cfg = self.composed[shape]  # reused as it is: each job of this shape sets all the same keys
        OmegaConf.set_readonly(cfg.hydra, False)
        for key, value in plain.items():
            OmegaConf.update(cfg, key, value, merge=False)
        cfg.hydra.overrides.task = list(overrides)
        cfg.hydra.job.num = cfg.hydra.job.id = number
        settings = cfg.hydra.job.config.override_dirname
        lines = sorted(str(o.input_line) for o in parsed if o.key_or_group not in settings.exclude_keys)
        cfg.hydra.job.override_dirname = settings.item_sep.join(line.replace("=", settings.kv_sep, 1) for line in lines)
        HydraConfig.instance().set_config(cfg)
        folder = folder or self.folder / str(cfg.hydra.sweep.subdir)
        return Job.from_hydra(cfg, folder, self.folder)
