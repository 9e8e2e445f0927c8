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
from plainloop.config.job import CONF, PACKAGE, Job
from plainloop.device import Device
from plainloop.runs.identity import code_files

PACKAGES = ("plainloop", "torch", "torchvision", "numpy", "hydra-core", "omegaconf", "wandb", "scikit-learn", "timm")


def program(command: tuple[str, ...]) -> str:
    """What the user typed to start training."""
    checkout = command[0].endswith("train.py")
    if ranks.COUNT > 1:
        script = "-m src.train" if checkout else "--no-python plainloop train"
        return f"torchrun --nproc-per-node={os.environ['LOCAL_WORLD_SIZE']} {script}"
    return "python -m src.train" if checkout else "plainloop train"


def provenance(job: Job, device: Device) -> tuple[dict[str, Any], str]:
    """The facts for result.json, and the uncommitted diff."""
    folders = {PACKAGE, CONF, *job.config_dirs}
    commit, diff = _git_state(frozenset(folders | {path for path, _ in code_files(job.config).values()}))
    name = "python -m src.train" if job.command[0].endswith("train.py") else "plainloop"
    facts = {
        "command": f"{name} {shlex.join(map(redact_override, job.command[1:]))}",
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
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in PACKAGES}
    return {"python": platform.python_version()} | {name: found.version for name, found in found.items() if found}


@cache
def _git_state(paths: frozenset[Path]) -> tuple[str | None, str]:
    """The commit, and how the Python and YAML files under `paths` differ from it, new files included."""
    root = Path.cwd() if CONF.parent == PACKAGE else CONF.parent

    def git(*arguments: str) -> str:
        return subprocess.run(["git", *arguments], cwd=root, capture_output=True, text=True, errors="replace").stdout

    found = git("rev-parse", "--show-toplevel", "HEAD").splitlines() if shutil.which("git") else []
    if len(found) != 2 or found[1] == "HEAD":
        return None, ""
    inside = [path.resolve() for path in paths if path.resolve().is_relative_to(found[0])]
    patterns = [f"{path}{end}" for path in inside for end in (("/*.py", "/*.yaml") if path.is_dir() else ("",))]
    if not patterns:
        return found[1], ""
    patterns.append(":(exclude)outputs")
    new = git("ls-files", "-z", "--others", "--exclude-standard", "--", *patterns).split("\0")[:-1]
    diffs = [git("diff", "--no-color", "--no-ext-diff", "HEAD", "--", *patterns)]
    diffs += [git("diff", "--no-color", "--no-ext-diff", "--no-index", "--", "/dev/null", name) for name in new[:200]]
    return found[1], redact_text("".join(diffs))
