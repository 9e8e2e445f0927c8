"""code.diff: how the code that a run imported, and the config files, differ from the commit."""

import difflib
import re
import shutil
import subprocess
from contextlib import suppress
from functools import cache
from pathlib import Path

import yaml

from plainloop.base.imported import PACKAGE, read_source
from plainloop.base.redact import redact_code, redact_text, secrets_in, secrets_in_code
from plainloop.config.defaults import CONF
from plainloop.config.job import Job
from plainloop.runs.code import Files

MAX_NEW_FILES = 200


def git_state(job: Job, code: Files) -> tuple[str | None, str]:
    """The commit and the diff."""
    texts = frozenset((file.path, file.text) for file in code.values())
    folders = (PACKAGE, CONF, *job.config_dirs)
    if not job.sweep:  # a sweep's jobs were all composed at once, so they can share the answer
        _git_state.cache_clear()
    return _git_state(job.sweep, folders, texts, tuple(job.secrets))


@cache
def _git_state(
    sweep: Path | None, folders: tuple[Path, ...], texts: frozenset[tuple[Path, bytes]], secrets: tuple[str, ...]
) -> tuple[str | None, str]:
    if not shutil.which("git"):
        return None, ""
    answer = _git("rev-parse", "--show-toplevel", "HEAD").splitlines()
    if len(answer) != 2 or answer[1] == "HEAD":  # no repository, or one without a commit
        return None, ""
    repository = Path(answer[0])
    commit = answer[1]

    imported = {path: text for path, text in sorted(texts) if path.is_relative_to(repository)}
    patterns = [str(path) for path in imported]
    for folder in map(Path.resolve, folders):
        if folder.is_relative_to(repository):
            patterns += [f"{folder}/*.py", f"{folder}/*.yaml"]
    if not patterns:
        return commit, ""

    diff = _diff_of_disk([*patterns, ":(exclude)outputs"])
    for path, text in imported.items():
        diff += _back_to_imported(path, text, name=path.relative_to(repository).as_posix())
    parts = re.split(r"^(?=diff --git )", diff, flags=re.MULTILINE)
    return commit, "".join(_redacted(part, repository, list(secrets)) for part in parts)


def _diff_of_disk(patterns: list[str]) -> str:
    """New files included."""
    diff = _git("diff", "--no-color", "--no-ext-diff", "HEAD", "--", *patterns)
    new_files = _git("ls-files", "-z", "--others", "--exclude-standard", "--", *patterns).split("\0")[:-1]
    for name in new_files[:MAX_NEW_FILES]:
        diff += _git("diff", "--no-color", "--no-ext-diff", "--no-index", "--", "/dev/null", name)
    return diff


def _back_to_imported(path: Path, imported: bytes, name: str) -> str:
    """A further patch, which undoes what has been edited since the file was imported."""
    if not path.is_file() or read_source(path) == imported:
        return ""
    on_disk = read_source(path).decode(errors="replace").splitlines(keepends=True)
    wanted = imported.decode(errors="replace").splitlines(keepends=True)
    patch = f"diff --git a/{name} b/{name}\n"
    for line in difflib.unified_diff(on_disk, wanted, f"a/{name}", f"b/{name}"):
        patch += line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
    return patch


def _redacted(patch: str, repository: Path, secrets: list[str]) -> str:
    """One file's patch. Its header names the file, and stays as it is."""
    header, marker, changes = patch.partition("\n@@")
    name = re.search(r"^(\+\+\+ b|--- a)/(.*?)\s*$", header, flags=re.MULTILINE)
    path = repository / name[2] if name else repository
    text = path.read_bytes() if path.is_file() else b""
    # A patch may not show the name that a value stands under, so the whole file is searched.
    if path.suffix != ".yaml":
        return header + marker + redact_code(changes, secrets + secrets_in_code(text))
    with suppress(yaml.YAMLError):
        secrets = secrets + list(secrets_in(yaml.safe_load(text)))
    return header + marker + redact_text(changes, secrets)


def _git(*arguments: str) -> str:
    is_wheel = CONF.parent == PACKAGE
    root = Path.cwd() if is_wheel else CONF.parent
    output = subprocess.run(["git", *arguments], cwd=root, capture_output=True).stdout
    return output.decode(errors="surrogateescape")  # a patch applies only with its own line ends and bytes
