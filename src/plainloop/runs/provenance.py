"""How a run came about: command, commit, uncommitted changes, versions and hardware. Never the environment."""

import platform
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch

from plainloop.base import ranks
from plainloop.base.quoting import shell_word
from plainloop.base.redact import redact_override
from plainloop.config.job import Job
from plainloop.device import Device
from plainloop.runs.code import Files
from plainloop.runs.diff import git_state

PACKAGES = ("plainloop", "torch", "torchvision", "numpy", "hydra-core", "omegaconf", "wandb", "scikit-learn", "timm")


def is_checkout_script(command: tuple[str, ...]) -> bool:
    """Whether the user typed `python -m src.train`, rather than `plainloop train`."""
    return Path(command[0]).name == "train.py"


def program(command: tuple[str, ...]) -> str:
    """What the user typed to start training."""
    if ranks.COUNT > 1:
        script = "-m src.train" if is_checkout_script(command) else "--no-python plainloop train"
        return f"torchrun --nproc-per-node={ranks.COUNT_ON_NODE} {script}"
    return "python -m src.train" if is_checkout_script(command) else "plainloop train"


def provenance(job: Job, device: Device, code: Files) -> tuple[dict[str, Any], str]:
    """The facts for result.json, and the uncommitted diff."""
    commit, diff = git_state(job, code)
    name = "python -m src.train" if is_checkout_script(job.command) else "plainloop"
    arguments = [redact_override(argument, job.secrets) for argument in job.command[1:]]
    facts = {
        "command": " ".join([name, *map(shell_word, arguments)]),
        "commit": commit,
        "uncommitted_changes": bool(diff),
        "versions": _versions(),
        "hardware": {
            "device": torch.cuda.get_device_name() if device.where.type == "cuda" else device.where.type,
            "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
            "cores": psutil.cpu_count(),
            "memory_gib": round(psutil.virtual_memory().total / 2**30),
            "system": f"{platform.system()} {platform.release()}",
        },
        "precision": device.precision,
        "threads": device.threads,
        "ranks": ranks.COUNT,
    }
    return facts, diff


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        for distribution in metadata.distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions
