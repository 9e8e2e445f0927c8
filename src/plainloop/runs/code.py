"""A run's code: the training code, each `_target_` and what they import, as this process has imported them."""

import ast
import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType
from typing import Any

from plainloop.base.errors import UserError, listed
from plainloop.base.imported import IMPORTS, LOADED_BY, Import, file_of, is_own, read_source
from plainloop.config.defaults import Config
from plainloop.config.instantiate import targets_in

RECORD_KEEPING = {  # editing these modules, or what only they import, cannot change the result
    "plainloop",
    "plainloop.base.errors",
    "plainloop.base.guest",
    "plainloop.base.quoting",
    "plainloop.base.redact",
    "plainloop.config.job",
    "plainloop.runs.code",
    "plainloop.runs.console",
    "plainloop.runs.files",
    "plainloop.runs.finished",
    "plainloop.runs.folder",
    "plainloop.runs.lineage",
    "plainloop.runs.loggers",
    "plainloop.runs.provenance",
    "plainloop.runs.user_log",
    "plainloop.runs.writer",
}


@dataclass(frozen=True)
class SourceFile:
    name: str  # such as plainloop/loop.py: its path from the folder that it is imported from
    root: Path  # that folder
    path: Path
    text: bytes
    imported: Import | None  # None until this process imports it

    @property
    def digest(self) -> str:
        return _digest_as_run(self.imported) if self.imported else _digest(self.text)

    @property
    def imports(self) -> list[str]:
        package = ".".join(self.name.split("/")[:-1])
        return _imports_in(self.text, package)


Files = dict[str, SourceFile]  # by name


def code_files(config: Config) -> Files:
    """Every file whose edits could change the result, short of installed libraries."""
    return _with_loaded_files(_named_files(config))


def code_hashes(config: Config) -> dict[str, str]:
    return {name: file.digest for name, file in code_files(config).items()}


def edited_files(result: dict[str, Any], config: Config) -> list[str]:
    """The files that differ from those of the stored run."""
    stored = result["fingerprints"]["code"]
    named = _named_files(config)
    edited = [name for name, file in named.items() if stored.get(name) != file.digest]
    unnamed = sorted(stored.keys() - named.keys())  # the run loaded these in a way that no import line shows
    if not unnamed:
        return edited

    loaded = _loaded_paths().intersection(IMPORTS)
    roots = sorted({file.root for file in named.values()})
    for name in unnamed:
        paths = [(root / name).resolve() for root in roots]
        versions = set()
        for path in filter(Path.is_file, paths):
            text = read_source(path)
            if path in loaded:
                versions.add(_digest_as_run(IMPORTS[path]))
            if path not in loaded or text != IMPORTS[path].text:
                versions.add(_digest(text))
        if versions != {stored[name]}:
            edited.append(name)
    return edited


def edited_model_files(result: dict[str, Any], config: Config) -> list[str]:
    model_files = _with_loaded_files(_imported_by([str(target) for target in targets_in(config["model"])]))
    return [name for name in edited_files(result, config) if name in model_files]


def require_current_code(config: Config) -> None:
    """In a notebook, a module that was edited and not reloaded would train its old code without a word."""
    for target in targets_in(config):
        if str(target).startswith("__main__.") and _module_file("__main__") is None:
            raise UserError(
                f"{target} is in no file, so the run could neither tell when you edit it nor be opened later. "
                "Move it to a module, as a notebook's %%writefile mine.py does, and name that."
            )
    files = _named_files(config)
    outdated = [name for name, file in files.items() if _is_behind_the_disk(file)]
    outdated += _importers_of_reloaded(files)
    if outdated:
        raise UserError(
            f"This process still holds the code from before your edit: {listed(outdated)}. "
            "Reload those modules with importlib.reload, in that order, or restart Python."
        )


def _is_behind_the_disk(file: SourceFile) -> bool:
    if file.imported is None or not file.path.exists():
        return False
    return file.imported.edited_before_read or file.text != read_source(file.path)


def _importers_of_reloaded(files: Files) -> list[str]:
    """After `from sizes import WIDTH`, reloading sizes.py alone leaves the old WIDTH in use."""
    changes = {name: file.imported.last_change for name, file in files.items() if file.imported}
    if max(changes.values(), default=-1) < 0:
        return []
    outdated = {}
    for name, file in files.items():
        if file.imported and not name.endswith("__init__.py"):
            needs = _imported_by(file.imports)
            if any(changes.get(other, -1) > file.imported.order for other in needs):
                outdated[name] = len(needs)
    return sorted(outdated, key=lambda name: outdated[name])  # each after those that it imports


def _named_files(config: Config) -> Files:
    targets = targets_in({group: node for group, node in config.items() if group != "logger"})
    return _imported_by(["plainloop.training.train", *(str(target) for target in targets)])


def _imported_by(names: list[str]) -> Files:
    """The files of these modules, classes or functions, and of all that their import lines name."""
    waiting = list(names)
    seen = {"", *RECORD_KEEPING}
    found = {}
    while waiting:
        module = waiting.pop()
        if module in seen:
            continue
        seen.add(module)
        waiting.append(module.rpartition(".")[0])  # its package, or for a class or function, its module
        file = _module_file(module)
        if file:
            found[file.name] = file
            waiting += file.imports
    return dict(sorted(found.items()))


def _with_loaded_files(named: Files) -> Files:
    """Add what these files have loaded by other means, such as importlib."""
    found = dict(named)
    waiting = list(named.values())
    roots = {file.root for file in waiting}
    known_paths = {file.path for file in waiting}
    known_paths |= {file.path for file in map(_module_file, RECORD_KEEPING) if file}
    while waiting:
        importer = waiting.pop()
        for path in sorted(_loaded_by(importer) - known_paths):
            loaded = SourceFile(_name_from(importer.root, path), importer.root, path, IMPORTS[path].text, IMPORTS[path])
            for file in [loaded, *_imported_by(loaded.imports).values()]:
                if file.path in known_paths:
                    continue
                known_paths.add(file.path)
                if file.root not in roots:  # a later command can find it only from a folder that its config leads to
                    file = replace(file, name=_name_from(importer.root, file.path), root=importer.root)
                found[file.name] = file
                waiting.append(file)
    return dict(sorted(found.items()))


def _name_from(root: Path, path: Path) -> str:
    return Path(os.path.relpath(path, root.resolve())).as_posix()


def _loaded_by(file: SourceFile) -> set[Path]:
    paths = set(LOADED_BY.get(file.path, ()))
    if b"import_module" in file.text or b"__import__" in file.text:  # these run nothing if the module is loaded already
        paths |= _loaded_from(file.root)
    return paths


def _loaded_from(root: Path) -> set[Path]:
    """The user's modules that were imported from this folder, and so not those that a library has generated."""
    paths = set()
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in ("plainloop", "hydra_plugins") or not is_own(file_of(module)):
            continue
        stem = name.replace(".", "/")
        if Path(file_of(module)) in (root / f"{stem}.py", root / stem / "__init__.py"):
            paths.add(_resolved(file_of(module)))
    return paths.intersection(IMPORTS)


def _loaded_paths() -> set[Path]:
    file_names = [file_of(module) for module in list(sys.modules.values())]
    return {_resolved(name) for name in file_names if name.endswith(".py") and is_own(name)}


def _module_file(module: str) -> SourceFile | None:
    """A module of this project or of the user's. It is not imported here."""
    is_loaded = module in sys.modules
    file_name = file_of(sys.modules[module]) if is_loaded else _find(module).file_name
    if not file_name.endswith(".py") or not is_own(file_name):
        return None
    path = _resolved(file_name)
    name = module.replace(".", "/") + ("/__init__.py" if path.stem == "__init__" else ".py")
    root = Path(file_name).parent
    for _ in range(name.count("/")):
        root = root.parent
    if is_loaded and path in IMPORTS:
        return SourceFile(name, root, path, IMPORTS[path].text, IMPORTS[path])
    if path.is_file():
        return SourceFile(name, root, path, read_source(path), imported=None)
    return None


@dataclass
class Location:
    file_name: str
    folders: list[str]  # of a package


def _find(module: str) -> Location:
    if module in sys.modules:
        loaded = sys.modules[module]
        return Location(file_of(loaded), list(vars(loaded).get("__path__", [])))
    parent, _, last = module.rpartition(".")
    folders = _find(parent).folders if parent else sys.path
    own_folders = [folder for folder in folders if is_own(os.path.join(folder, last))]
    spec = PathFinder.find_spec(last, own_folders) if own_folders and last else None
    if spec is None:
        return Location("", [])
    return Location(spec.origin or "", list(spec.submodule_search_locations or []))


@cache
def _resolved(file_name: str) -> Path:
    return Path(file_name).resolve()


@cache
def _imports_in(text: bytes, package: str) -> list[str]:
    imports = []
    for node in _statements(ast.parse(text)):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a relative import in a file that is in no package
                module = resolve_name("." * node.level + (node.module or ""), package)
                imports += [f"{module}.{alias.name}" for alias in node.names]
    return imports


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """At any depth. `ast.walk` would spend most of its time inside expressions, which hold no import."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)


def _digest_as_run(imported: Import) -> str:
    if imported.edited_before_read or (imported.code and not _compiles_to(imported.text, imported.code)):
        return _digest(imported.text + b"an earlier version of this")
    return _digest(imported.text)


@cache
def _compiles_to(text: bytes, code: CodeType) -> bool:
    """After an edit within the same second that keeps the size, Python runs its compiled copy of the old text."""
    return compile(text, code.co_filename, "exec", dont_inherit=True) == code


def _digest(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:16]
