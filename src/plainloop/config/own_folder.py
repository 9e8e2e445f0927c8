"""A setting may name the run's own folder. Runs that differ only in that are one setting, and a run may be moved."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from plainloop.config.defaults import Config

OWN_FOLDER = "${hydra:runtime.output_dir}"


def without_folder(config: Config, folder: Path) -> Config:
    """The config as it is stored and compared."""
    whole_name = re.compile(re.escape(os.path.abspath(folder)) + r"(?=$|[/\\])")  # outputs/run, but not outputs/run2
    return _with_texts_changed(config, lambda text: whole_name.sub(OWN_FOLDER, text))


def with_folder(config: Config, folder: Path) -> Config:
    """The config as its objects get it."""
    return _with_texts_changed(config, lambda text: text.replace(OWN_FOLDER, os.path.abspath(folder)))


def _with_texts_changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _with_texts_changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_texts_changed(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
