"""What makes two runs the same run: the settings that affect the result, and the training code."""

import ast
import hashlib
import sys
import sysconfig
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from plainloop.base.redact import redact
from plainloop.config.defaults import PACKAGE, Config, flatten
from plainloop.config.instantiate import targets_in

FREE_KEYS = {  # these cannot change the result, and nor can any key of the logger
    "name",
    "resume",
    "accept_code_change",
    "trust",
    "logger",
    "device.name",
    "device.threads",
    "data.root",  # the data's place is free because its fingerprint is compared
    "data.path",
    "data.workers",
    "trainer.checkpoint_minutes",
    "trainer.log_every_steps",
}
RECORD_KEEPING = {  # editing these modules, or what only they import, cannot change the result
    "plainloop.base.errors",
    "plainloop.base.redact",
    "plainloop.config.job",
    "plainloop.runs.console",
    "plainloop.runs.files",
    "plainloop.runs.folder",
    "plainloop.runs.provenance",
    "plainloop.runs.writer",
}
INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@dataclass(frozen=True)
class SourceFile:
    path: Path
    digest: str
    imports: list[str]


def settings_of(config: Config) -> Config:
    """The keys that can change the result. 0 and 0.0 are one value."""
    settings = {}
    for key, value in flatten(config).items():
        if key in FREE_KEYS or key.startswith("logger."):
            continue
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e9
        settings[key] = int(value) if is_whole else value
    return settings


def changed_settings(stored: Config, config: Config) -> dict[str, tuple[Any, Any]]:
    """For each setting that differs, its stored value and its new one."""
    old = settings_of(stored)
    new = settings_of(redact(config))
    changes = {}
    for key in old | new:
        old_value = old.get(key, "unset")
        new_value = new.get(key, "unset")
        if old_value != new_value:
            changes[key] = (old_value, new_value)
    return changes


def code_files(config: Config) -> dict[str, SourceFile]:
    """The files of the training code, of each `_target_`, and of what they import, short of installed libraries."""
    targets = targets_in({group: node for group, node in config.items() if group != "logger"})
    waiting = ["plainloop.training.train", *(str(target) for target in targets)]
    seen = {"", *RECORD_KEEPING}
    found = {}
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])  # its package, or for a class or function, its module
        file = _read_module(name)
        if file:
            ending = "/__init__.py" if file.path.stem == "__init__" else ".py"
            found[name.replace(".", "/") + ending] = file
            waiting += file.imports
    return dict(sorted(found.items()))


def code_hashes(config: Config) -> dict[str, str]:
    return {name: file.digest for name, file in code_files(config).items()}


def edited_files(result: dict[str, Any], config: Config) -> list[str]:
    old = result["fingerprints"]["code"]
    new = code_hashes(config)
    return [name for name in old | new if old.get(name) != new.get(name)]


@cache  # the code that this process runs is the code that it read first
def _read_module(name: str) -> SourceFile | None:
    spec = _find(name)
    if not spec or not spec.origin or not spec.origin.endswith(".py"):
        return None
    path = Path(spec.origin)
    text = path.read_bytes().replace(b"\r\n", b"\n")
    imports = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), spec.parent)
            imports += [f"{module}.{alias.name}" for alias in node.names]
    return SourceFile(path, hashlib.sha256(text).hexdigest()[:16], imports)


@cache
def _find(name: str) -> ModuleSpec | None:
    """Locate a module of this project or of the user's, without importing it."""
    if name == "plainloop":
        return PathFinder.find_spec(name, [str(PACKAGE.parent)])
    parent, _, last = name.rpartition(".")
    if not parent:
        own_paths = [path for path in sys.path if not path.startswith(INSTALLED) and Path(path).name != "site-packages"]
        return PathFinder.find_spec(name, own_paths)
    package = _find(parent)
    if package is None:
        return None
    spec = PathFinder.find_spec(last, list(package.submodule_search_locations or []))
    if spec:
        spec.name = name
    return spec
