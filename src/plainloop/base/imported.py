"""The source of each file as this process imported it. The file on disk may have been edited since.

Python reports each module that it runs to an audit hook, however it was loaded. The hook only looks.
"""

import inspect
import itertools
import os
import sys
import sysconfig
import traceback
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType

PACKAGE = Path(__file__).resolve().parents[1]
STANDARD_LIBRARY = os.path.normcase(sysconfig.get_path("stdlib") + os.sep)
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}


@dataclass
class OpenedRun:
    digest: str  # of its weights
    is_in_use: Callable[[str], bool]  # by a later run in this process, given the text of that run's config


@dataclass
class Import:
    text: bytes
    order: int  # a later import has a higher number
    code: CodeType | None = None  # what Python ran; None if that was before plainloop was imported
    edited_before_read: bool = False
    last_change: int = -1  # the `order` of the last reload that brought other text
    opened: dict[str, OpenedRun] = field(default_factory=dict)  # by its lines, with plainloop.load


IMPORTS: dict[Path, Import] = {}
LOADED_BY: dict[Path, set[Path]] = defaultdict(set)  # for each file, those that its lines caused to be run
ORDER = itertools.count()


def is_own(file_name: str) -> bool:
    """Whether it belongs to this project or to the user, and not to Python or an installed library."""
    if file_name.startswith(f"{PACKAGE}{os.sep}"):
        return True
    if os.path.normcase(file_name + os.sep).startswith(STANDARD_LIBRARY):
        return False
    return LIBRARY_FOLDERS.isdisjoint(file_name.split(os.sep))


def read_source(path: Path) -> bytes:
    return path.read_bytes().replace(b"\r\n", b"\n")


def file_of(module: object) -> str:
    """Without waking a module that loads itself when it is first used."""
    return str(inspect.getattr_static(module, "__file__", None) or "")


def watch_imports() -> None:
    """Called once, when plainloop is imported. A module that was imported earlier may have been edited since."""
    for name, module in list(sys.modules.items()):
        source = file_of(module)
        record = _record(source)
        if record and name != "__main__" and not name.startswith("plainloop"):
            record.edited_before_read = os.path.getmtime(source) > _earliest_import_time(module)
    sys.addaudithook(_on_audit_event)


def _earliest_import_time(module: object) -> float:
    compiled = inspect.getattr_static(module, "__cached__", None)
    if compiled and os.path.exists(compiled) and not sys.dont_write_bytecode:
        return os.path.getmtime(compiled)
    import psutil

    return psutil.Process().create_time() + 1  # that time can be a second early


def _on_audit_event(event: str, arguments: tuple[object, ...]) -> None:
    if event != "exec":
        return
    code = arguments[0]
    if not isinstance(code, CodeType):
        return
    record = _record(code.co_filename)
    if record is None:
        return
    record.code = code
    for running in running_imports():  # they are importing this one, so they hold nothing older
        running.order = record.order
    importer = _importer()
    if importer:
        LOADED_BY[importer].add(Path(code.co_filename).resolve())


def _record(file_name: str) -> Import | None:
    if not file_name.endswith(".py") or not is_own(file_name):
        return None
    try:
        path = Path(file_name).resolve()
        record = Import(read_source(path), next(ORDER))
    except OSError:  # generated code may name a file that does not exist
        return None
    earlier = IMPORTS.get(path)
    if earlier and earlier.text == record.text:
        record.last_change = earlier.last_change
    elif earlier:
        record.last_change = record.order
    IMPORTS[path] = record
    return record


def _importer() -> Path | None:
    """The file that asked for this import. None for a library's, such as torch.compile's of what it generates."""
    through_hydra = False
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file_name = frame.f_code.co_filename
        if package == "hydra":
            through_hydra = True
        elif package == "plainloop" and through_hydra:
            return None  # a `_target_`, which belongs only to the runs whose config names it
        elif frame.f_globals is not globals() and package not in sys.stdlib_module_names:
            return Path(file_name).resolve() if is_own(file_name) else None
    return None


def latest_import() -> int:
    return max(record.order for record in list(IMPORTS.values()))


def callers() -> list[Import]:
    """The files that have a function running now, from the innermost."""
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    paths = [Path(frame.f_code.co_filename).resolve() for frame in frames]
    return [IMPORTS[path] for path in paths if path in IMPORTS and not _is_machinery(path)]


def _is_machinery(path: Path) -> bool:
    """The user's files lie directly in the package, or in models/."""
    if path == PACKAGE / "__init__.py":
        return True
    return path.is_relative_to(PACKAGE) and path.parent not in (PACKAGE, PACKAGE / "models")


def running_imports() -> list[Import]:
    """The files whose top-level lines are running now."""
    frames = [frame for frame, _ in traceback.walk_stack(inspect.currentframe())]
    paths = [Path(frame.f_code.co_filename).resolve() for frame in frames if frame.f_code.co_name == "<module>"]
    return [IMPORTS[path] for path in paths if path in IMPORTS]
