"""What makes two runs the same run: the settings that affect the result, and the training code."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from plainloop.base.redact import redact
from plainloop.config.job import PACKAGE

FREE = (  # these cannot change the result; the data's place is free because its fingerprint is compared
    *("name", "resume", "accept_code_change", "trust", "logger", "device.name", "device.threads"),
    *("data.root", "data.path", "data.workers", "trainer.checkpoint_minutes", "trainer.log_every_steps"),
)
INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
BOOKKEEPING = (
    "plainloop.runs",
    "plainloop.reports",
    "plainloop.config.job",
    "plainloop.base.errors",
    "plainloop.base.redact",
)


def flatten(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in config.items():
        flat.update(flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value})
    return flat


def settings_of(config: dict[str, Any]) -> dict[str, Any]:
    """The keys that can change the result. 0 and 0.0 are one value."""
    kept = {k: v for k, v in flatten(config).items() if k not in FREE and not k.startswith("logger.")}
    return {k: int(v) if isinstance(v, float) and v.is_integer() and abs(v) < 1e9 else v for k, v in kept.items()}


def changed_settings(stored: dict[str, Any], config: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    old, new = settings_of(stored), settings_of(redact(config))
    pairs = {key: (old.get(key, "unset"), new.get(key, "unset")) for key in old | new}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def targets_in(node: Any) -> Iterator[Any]:
    if isinstance(node, dict) and "_target_" in node:
        yield node["_target_"]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from targets_in(child)


def code_files(config: dict[str, Any]) -> dict[str, tuple[Path, str]]:
    """The file and hash of train.py, of each `_target_`, and of what they import, short of installed libraries."""
    found = {}
    todo = ["plainloop.training.train", *map(str, targets_in({k: v for k, v in config.items() if k != "logger"}))]
    while todo:
        name = todo.pop()
        if name and name not in found and not name.startswith(BOOKKEEPING):
            found[name] = module = _read_module(name)
            todo += [name.rpartition(".")[0], *(module[2] if module else ())]
    return {
        name.replace(".", "/") + ("/__init__.py" if module[0].stem == "__init__" else ".py"): module[:2]
        for name, module in sorted(found.items())
        if module
    }


def code_hashes(config: dict[str, Any]) -> dict[str, str]:
    return {name: digest for name, (_, digest) in code_files(config).items()}


def edited_files(result: dict[str, Any], config: dict[str, Any]) -> list[str]:
    old, new = result["fingerprints"]["code"], code_hashes(config)
    return [name for name in old | new if old.get(name) != new.get(name)]


@cache  # the code that this process runs is the code that it read first
def _read_module(name: str) -> tuple[Path, str, list[str]] | None:
    spec = _find(name)
    if not spec or not (spec.origin or "").endswith(".py"):
        return None
    path = Path(spec.origin)
    text, imports = path.read_bytes().replace(b"\r\n", b"\n"), []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), spec.parent)
            imports += [f"{module}.{alias.name}" for alias in node.names]
    return path, hashlib.sha256(text).hexdigest()[:16], imports


@cache
def _find(name: str) -> Any:
    """Locate a module of this project or of the user's, without importing it."""
    parent, _, last = name.rpartition(".")
    if name == "plainloop":
        return PathFinder.find_spec(name, [str(PACKAGE.parent)])
    if not parent:
        own = [p for p in sys.path if not p.startswith(INSTALLED) and Path(p).name != "site-packages"]
        return PathFinder.find_spec(name, own)
    package = _find(parent)
    spec = package and PathFinder.find_spec(last, list(package.submodule_search_locations or []))
    if spec:
        spec.name = name
    return spec
