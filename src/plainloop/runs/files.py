"""Read and write the files of a run folder. A write is all or nothing."""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from plainloop.base.errors import UserError

FORMAT = 1
READER_WAIT_S = 10
Loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
Dumper = yaml.CSafeDumper if yaml.__with_libyaml__ else yaml.SafeDumper


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write. It then replaces `path` in one step, unless there was an error."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        _replace(partial, path)
    except OSError as error:
        if error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _replace(source: Path, path: Path) -> None:
    """Windows refuses while another program reads the file, as `evaluate` or a virus scanner may."""
    deadline = time.monotonic() + READER_WAIT_S
    while time.monotonic() < deadline:
        with suppress(PermissionError):
            source.replace(path)
            return
        time.sleep(0.05)
    source.replace(path)


def write_atomic(path: Path, data: bytes | str, durable: bool = False) -> None:
    """`durable` waits for the disk, so that the file also survives a power cut."""
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(data.encode(errors="surrogateescape") if isinstance(data, str) else data)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def checkpoint_path(folder: Path, name: str) -> Path:
    return folder / "checkpoints" / f"{name}.pt"


def read_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {error}") from None


def to_yaml(value: object) -> str:
    return yaml.dump(value, Dumper=Dumper, sort_keys=False, allow_unicode=True)


def json_line(row: dict[str, Any]) -> str:
    return json.dumps(finite(row)) + "\n"


def finite(row: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN or infinity: they become null."""
    cleaned = dict(row)
    for name, value in row.items():
        if isinstance(value, float) and not math.isfinite(value):
            cleaned[name] = None
    return cleaned


def _read(folder: Path, name: str) -> dict[str, Any]:
    try:
        text = (folder / name).read_bytes()
        value = json.loads(text) if name.endswith(".json") else yaml.load(text, Loader)
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{folder} is not a run folder: it has no {name}. {_hint(folder, name)}") from None
    except (ValueError, yaml.YAMLError):
        value = None
    if not isinstance(value, dict):
        raise UserError(f"{folder / name} is damaged. Restore it from a copy, or start a new run.")
    return value


def _hint(folder: Path, name: str) -> str:
    nearby = [Path("outputs", folder.name), *folder.parents[:2], *sorted(folder.glob("*/"))]
    for candidate in nearby:
        if (candidate / name).is_file() and (candidate / "result.json").is_file():
            return f"Did you mean {candidate}?"
    return "Runs are under outputs/."


def read_config(folder: Path) -> dict[str, Any]:
    """Plain YAML: no resolver runs and nothing is imported."""
    return _read(folder, "config.yaml")


def read_result(folder: Path) -> dict[str, Any]:
    result = _read(folder, "result.json")
    if result.get("format") != FORMAT:
        raise UserError(f"{folder} has format {result.get('format')}; this plainloop reads {FORMAT}. Upgrade it.")
    return result


def split_rule_of(result: dict[str, Any]) -> int:
    """A run is always split as it first was. Release 0.2.0 did not store the rule's number, which was 1."""
    return result.get("split_rule", 1)


def write_result(folder: Path, result: dict[str, Any]) -> None:
    write_atomic(folder / "result.json", json.dumps(result, indent=2) + "\n", durable=True)


def read_metrics(folder: Path, containing: str = "") -> list[dict[str, Any]]:
    """The complete rows. A kill can leave half a line at the end."""
    path = folder / "metrics.jsonl"
    if not path.exists():
        return []
    lines = path.read_text(encoding="utf-8").split("\n")[:-1]
    try:
        return [json.loads(line) for line in lines if line and containing in line]
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Delete the line that is not JSON.") from None
