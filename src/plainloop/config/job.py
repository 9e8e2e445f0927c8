"""One run to do: a resolved config and its folder. Plain data, so it can go to another process."""

import hashlib
import os
import re
import secrets
import socket
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from plainloop.base.errors import UserError, suggest
from plainloop.base.redact import redact_override

PACKAGE = Path(__file__).resolve().parents[1]
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1] / "conf"  # a wheel, or a checkout
TIME = "%Y-%m-%d_%H-%M-%S"
PATH_KEYS = ("root", "path")


@dataclass
class Job:
    config: dict[str, Any]
    folder: Path
    choices: dict[str, str] = field(default_factory=dict)  # the option chosen in each group
    overrides: list[str] = field(default_factory=list)
    hydra: dict[str, Any] = field(default_factory=dict)
    config_dirs: list[Path] = field(default_factory=list)  # from --config-dir
    command: tuple[str, ...] = tuple(sys.argv)
    sweep: Path | None = None
    prune: Callable[[dict[str, float]], bool] | None = None  # a search's verdict on an epoch's metrics

    @classmethod
    def from_hydra(cls, cfg: DictConfig, folder: Path, sweep: Path | None = None) -> "Job":
        node: Any = HydraConfig.get()
        hydra: Any = OmegaConf.to_container(node, enum_to_str=True)
        choices = {k: v for k, v in hydra["runtime"]["choices"].items() if v and not k.startswith("hydra/")}
        if "search" in choices and hydra["sweeper"].get("kind") != "search":
            raise UserError(f"search={choices['search']} belongs to another command: plainloop search")
        task = OmegaConf.masked_copy(cfg, [str(key) for key in cfg if key not in ("hydra", "search")])
        _refuse_unused_keys(OmegaConf.to_container(task), choices)
        try:
            config: Any = OmegaConf.to_container(task, resolve=True)
        except (OmegaConfBaseException, HydraException) as error:
            raise UserError(str(error).rpartition("while resolving interpolation: ")[2].splitlines()[0]) from None
        absolute_paths(config, Path(hydra["runtime"]["cwd"]))
        own = [Path(s["path"]) for s in hydra["runtime"]["config_sources"] if s["provider"] == "command-line"]
        return cls(config, folder.absolute(), choices, hydra["overrides"]["task"], hydra, own, sweep=sweep)


def absolute_paths(config: dict[str, Any], cwd: Path) -> None:
    """So that the stored config works from any folder."""
    for node, key in [*((config["data"], key) for key in PATH_KEYS), (config, "init_from")]:
        if node.get(key) not in (None, "???"):
            node[key] = str(cwd / Path(str(node[key])).expanduser())


@cache
def base_config() -> dict[str, Any]:
    return yaml.safe_load((CONF / "config.yaml").read_text(encoding="utf-8"))


def _refuse_unused_keys(raw: Any, choices: dict[str, str]) -> None:
    for key in raw.keys() - {*base_config(), *choices}:
        if f"${{{key}" not in str(raw):
            known = [*base_config(), *choices, *(f"{g}.{k}" for g in raw if isinstance(raw[g], dict) for k in raw[g])]
            raise UserError(f"Nothing reads the key {key}. {suggest(key, known)}")


def folder_name(name: Any) -> str:
    """The given name, or one that no other run can get."""
    if name is not None:
        return str(name)
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return f"{time.strftime(TIME)}_{secrets.token_hex(3)}"
    import psutil

    torchrun = psutil.Process().parent() or psutil.Process()  # it outlives its ranks, so a restart finds the folder
    return f"{time.strftime(TIME, time.localtime(torchrun.create_time()))}_{socket.gethostname()}_{torchrun.pid}"


def job_name(overrides: Iterable[str]) -> str:
    """A job's folder in a sweep. It depends on the settings, not on their order or on the rest of the grid."""
    ignored = re.compile(r"(name|logger|search|accept_code_change|trust)\b")
    kept = [redact_override(o).lstrip("+") for o in overrides if not ignored.match(o.lstrip("+"))]
    name = ",".join(sorted(kept, key=lambda override: override.split("=")))
    name = re.sub(r"\[([\d,]+)\]", lambda numbers: numbers[1].replace(",", "x"), name)  # [8,4] is 8x4
    safe = re.sub(r"[^\w.,=+-]+", "_", name, flags=re.ASCII)[:160]
    return (name or "defaults") if safe == name else f"{safe}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def backbone_size(name: str) -> int:
    from plainloop.models.pretrained import training_inputs

    return training_inputs(name)[0]


OmegaConf.register_new_resolver("backbone_size", backbone_size, replace=True)
OmegaConf.register_new_resolver("folder_name", folder_name, use_cache=True, replace=True)
OmegaConf.register_new_resolver("job_name", job_name, replace=True)
