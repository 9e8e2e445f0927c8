"""How a run came about: command, commit, uncommitted changes, versions and hardware. Never the environment."""

import os
import platform
import shlex
import shutil
import subprocess
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch

from plainloop.base import ranks
from plainloop.base.redact import redact_override, redact_text
from plainloop.config.defaults import CONF, PACKAGE
from plainloop.config.job import Job
from plainloop.device import Device
from plainloop.runs.identity import code_files

PACKAGES = ("plainloop", "torch", "torchvision", "numpy", "hydra-core", "omegaconf", "wandb", "scikit-learn", "timm")
MAX_NEW_FILES = 200


def is_checkout_script(command: tuple[str, ...]) -> bool:
    """Whether the user typed `python -m src.train`, rather than `plainloop train`."""
    return Path(command[0]).name == "train.py"


def program(command: tuple[str, ...]) -> str:
    """What the user typed to start training."""
    if ranks.COUNT > 1:
        script = "-m src.train" if is_checkout_script(command) else "--no-python plainloop train"
        return f"torchrun --nproc-per-node={os.environ['LOCAL_WORLD_SIZE']} {script}"
    return "python -m src.train" if is_checkout_script(command) else "plainloop train"


def provenance(job: Job, device: Device) -> tuple[dict[str, Any], str]:
    """The facts for result.json, and the uncommitted diff."""
    sources = [file.path for file in code_files(job.config).values()]
    commit, diff = _git_state(frozenset([PACKAGE, CONF, *job.config_dirs, *sources]))
    name = "python -m src.train" if is_checkout_script(job.command) else "plainloop"
    arguments = [redact_override(argument) for argument in job.command[1:]]
    facts = {
        "command": f"{name} {shlex.join(arguments)}",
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


@cache
def _git_state(paths: frozenset[Path]) -> tuple[str | None, str]:
    """The commit, and how the Python and YAML files under `paths` differ from it, new files included."""
    if not shutil.which("git"):
        return None, ""
    answer = _git("rev-parse", "--show-toplevel", "HEAD").splitlines()
    if len(answer) != 2 or answer[1] == "HEAD":  # no repository, or one without a commit
        return None, ""
    repository, commit = answer

    patterns = []
    for path in paths:
        path = path.resolve()
        if path.is_relative_to(repository):
            patterns += [f"{path}/*.py", f"{path}/*.yaml"] if path.is_dir() else [str(path)]
    if not patterns:
        return commit, ""
    patterns.append(":(exclude)outputs")

    diff = _git("diff", "--no-color", "--no-ext-diff", "HEAD", "--", *patterns)
    new_files = _git("ls-files", "-z", "--others", "--exclude-standard", "--", *patterns).split("\0")[:-1]
    for name in new_files[:MAX_NEW_FILES]:
        diff += _git("diff", "--no-color", "--no-ext-diff", "--no-index", "--", "/dev/null", name)
    return commit, redact_text(diff)


def _git(*arguments: str) -> str:
    is_wheel = CONF.parent == PACKAGE
    root = Path.cwd() if is_wheel else CONF.parent
    return subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True, errors="replace").stdout
