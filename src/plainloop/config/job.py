"""One run to do: a resolved config and its folder. Plain data, so it can go to another process."""

import hashlib
import os
import re
import socket
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from plainloop.base.errors import UserError, listed, suggest
from plainloop.base.redact import redact, redact_override
from plainloop.config.defaults import CONF, UNSET, Config, base_config, default_choices, flatten
from plainloop.config.own_folder import with_folder, without_folder
from plainloop.config.secrets import known_secrets

TIME = "%Y-%m-%d_%H-%M-%S"
NOT_IN_JOB_NAMES = re.compile(r"(name|logger|search|accept_code_change|trust)\b")


@dataclass
class Job:
    config: Config
    folder: Path
    choices: dict[str, str] = field(default_factory=dict)  # the option chosen in each group
    overrides: list[str] = field(default_factory=list)
    hydra: Config = field(default_factory=dict)
    config_dirs: list[Path] = field(default_factory=list)  # from --config-path and --config-dir
    command: tuple[str, ...] = tuple(sys.argv)
    secrets: list[str] = field(default_factory=list, repr=False)  # values to mask in all that is stored
    sweep: Path | None = None
    prune: Callable[[dict[str, float]], bool] | None = None  # a search's verdict on an epoch's metrics
    callbacks: Any = None  # Hydra's, for a sweep's worker to call
    typed_in: Path = field(default_factory=Path.cwd)  # hydra.job.chdir may take the process elsewhere

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables of hydra.job.env_set."""
        return self.hydra["job"]["env_set"] if self.hydra else {}

    @property
    def needs_hydra(self) -> bool:
        """Whether it has settings that only Hydra applies, and that `resume=` would therefore go without."""
        return bool(self.hydra and (self.variables or self.hydra["job"]["chdir"] or self.hydra["callbacks"]))

    def config_to_store(self) -> Config:
        return redact(without_folder(self.config, self.folder), self.secrets, checksums=True)

    def move_to(self, folder: Path) -> None:
        self.config = with_folder(without_folder(self.config, self.folder), folder)
        self.folder = folder

    @classmethod
    def from_hydra(cls, cfg: DictConfig, folder: Path, sweep: Path | None = None) -> "Job":
        hydra = cast(Config, OmegaConf.to_container(HydraConfig.get(), enum_to_str=True))
        hydra["job"]["env_set"] = dict(HydraConfig.get().job.env_set)  # with each ${...} filled in
        runtime = hydra["runtime"]
        choices = {
            group: option for group, option in runtime["choices"].items() if option and not group.startswith("hydra/")
        }
        if "search" in choices and hydra["sweeper"].get("kind") != "search":
            raise UserError(f"search={choices['search']} belongs to another command: plainloop search")

        keys = [str(key) for key in cfg if key not in ("hydra", "search")]
        task = cfg if len(keys) == len(cfg) else OmegaConf.masked_copy(cfg, keys)
        unresolved = cast(Config, OmegaConf.to_container(task))
        _require_every_key(unresolved)
        _refuse_unused_keys(unresolved, choices)
        try:
            config = cast(Config, OmegaConf.to_container(task, resolve=True))
        except (OmegaConfBaseException, HydraException) as error:
            cause = str(error).rpartition("while resolving interpolation: ")[2]
            raise UserError(cause.splitlines()[0]) from None
        absolute_paths(config, Path(runtime["cwd"]))

        sources = [source for source in runtime["config_sources"] if source["provider"] in ("main", "command-line")]
        config_dirs = [Path(source["path"]) for source in sources if Path(source["path"]) != CONF]
        return cls(
            config=config,
            folder=folder.absolute(),
            choices=choices,
            overrides=hydra["overrides"]["task"],
            hydra=hydra,
            config_dirs=config_dirs,
            secrets=known_secrets(config, str(unresolved)),
            sweep=sweep,
            typed_in=Path(runtime["cwd"]),
        )


def absolute_paths(config: Config, cwd: Path) -> None:
    """So that the stored config works from any folder."""
    data = config["data"]
    keys = [(data, "root"), (data, "path"), (config, "init_from")]
    if str(data.get("_target_")).startswith("plainloop."):  # in a user's source, these may be no paths
        keys += [(data, "val_path"), (data, "test_path")]
        if data.get("labels") and not (cwd / Path(str(data["path"])).expanduser() / str(data["labels"])).exists():
            keys.append((data, "labels"))  # one that is inside data.path moves with it
    for node, key in keys:
        if node.get(key) not in UNSET:
            node[key] = str(cwd / Path(str(node[key])).expanduser())


def _require_every_key(config: Config) -> None:
    """A file that --config-path or --config-name chooses may lack some."""
    wanted = [key for key in [*base_config(), *default_choices()] if key not in ("defaults", "hydra")]
    missing = [key for key in dict.fromkeys(wanted) if key not in config]
    if missing:
        raise UserError(
            f"The config lacks {listed(missing)}. A file that replaces config.yaml needs all of its keys and groups. "
            "To add only some options, use --config-dir."
        )


def _refuse_unused_keys(unresolved: Config, choices: dict[str, str]) -> None:
    """A new top-level key has a use only if another key refers to it, or if it is a group's option."""
    packages = [group.rpartition("@")[2] for group in choices]  # +model@teacher=cnn fills the key teacher
    known = [*base_config(), *default_choices(), *(re.split(r"[./]", package)[0] for package in packages)]
    for key in unresolved:
        if key not in known and "${" + key not in str(unresolved):
            inner_keys = [name for name in flatten(unresolved) if "." in name]
            raise UserError(f"Nothing reads the key {key}. {suggest(key, known + inner_keys)}")


def folder_name(name: object) -> str:
    """The given name, or one that no other run can get."""
    if name is not None:
        return _checked_name(name)
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return f"{time.strftime(TIME)}_{uuid.uuid4().hex[:6]}"
    import psutil

    torchrun = psutil.Process().parent() or psutil.Process()  # it outlives its ranks, so a restart finds the folder
    started = time.strftime(TIME, time.localtime(torchrun.create_time()))
    return f"{started}_{socket.gethostname()}_{torchrun.pid}"


def _checked_name(name: object) -> str:
    if not isinstance(name, str | int) or isinstance(name, bool):  # as numbers, 1.10 and 1.1 would share a folder
        raise UserError(f"The name {name} is not read as text. Put it in quotes.")
    path = Path(str(name).strip())
    if not path.parts or ".." in path.parts or path.anchor:
        raise UserError(
            f"name={name} is not a folder inside outputs/. Give a name such as name=first, "
            "or for another place, hydra.run.dir=PATH or hydra.sweep.dir=PATH."
        )
    return str(name)


def job_name(overrides: Iterable[str]) -> str:
    """A job's folder in a sweep. It depends on the settings, not on their order or on the rest of the grid."""
    secrets = known_secrets({})
    settings = [redact_override(override, secrets).lstrip("+") for override in overrides]
    settings = [setting for setting in settings if not NOT_IN_JOB_NAMES.match(setting)]
    if not settings:
        return "defaults"
    name = ",".join(sorted(settings, key=lambda setting: setting.split("=")))
    name = re.sub(r"\[([\d,]+)\]", lambda numbers: numbers[1].replace(",", "x"), name)  # [8,4] is 8x4
    safe_name = re.sub(r"[^\w.,=+-]+", "_", name, flags=re.ASCII)[:160]
    if safe_name == name:
        return name
    return f"{safe_name}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def backbone_size(name: str) -> int:
    from plainloop.models.pretrained import training_inputs

    return training_inputs(name).size


def times(factor: int, count: object) -> int:
    """A count that is no number is left for its own key's check to refuse."""
    return factor * count if isinstance(count, int) and count > 0 else factor


def register_resolvers() -> None:
    """The functions that conf/ calls as ${name:argument}."""
    OmegaConf.register_new_resolver("backbone_size", backbone_size, replace=True)
    OmegaConf.register_new_resolver("plainloop.times", times, replace=True)
    OmegaConf.register_new_resolver("folder_name", folder_name, use_cache=True, replace=True)
    OmegaConf.register_new_resolver("job_name", job_name, replace=True)
