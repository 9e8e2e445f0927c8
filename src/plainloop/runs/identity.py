"""The settings that affect a run's result. For its code see code.py, and for its parents, parents.py."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plainloop.base.errors import listed
from plainloop.base.redact import MASK, could_be, redact, without_checksums
from plainloop.config.defaults import Config, flatten

FREE_KEYS = {  # these cannot change the result, and nor can any key of the logger
    "name",
    "resume",
    "accept_code_change",
    "trust",
    "logger",
    "device.name",
    "device.threads",
    "device.find_unused_parameters",
    "data.root",  # the data's place is free because its fingerprint is compared
    "data.path",
    "data.val_path",
    "data.test_path",
    "data.workers",
    "trainer.checkpoint_minutes",
    "trainer.log_every_steps",
}


def settings_of(config: Config) -> Config:
    """The keys that can change the result. 0 and 0.0 are one value."""
    settings = {}
    for key, value in flatten(config).items():
        if key in FREE_KEYS or key.startswith("logger."):
            continue
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 1e9
        settings[key] = int(value) if is_whole else value
    return settings


@dataclass
class Change:
    old: Any  # both with their secrets masked
    new: Any

    @property
    def is_of_secret(self) -> bool:
        """Whether only a masked part has changed."""
        return MASK in str(self.old) and self.old == self.new


def changed_settings(stored: Config, config: Config, secrets: Sequence[str]) -> dict[str, Change]:
    old = settings_of(stored)
    new = settings_of(config)
    changes = {}
    for key in old | new:
        old_value = old.get(key, "unset")
        new_value = new.get(key, "unset")
        if not could_be(old_value, new_value):
            changes[key] = Change(without_checksums(old_value), redact(new_value, secrets, name=key))
    return changes


def continuation_marks(result: dict[str, Any]) -> list[str]:
    """Why a run may differ from one that its recorded code and versions would train from the start."""
    marks = []
    torch_version = result.get("provenance", {}).get("versions", {}).get("torch")
    for resume in result.get("resumes", []):
        if resume["versions"].get("torch") != torch_version:
            marks.append(f"torch {torch_version} to {resume['versions'].get('torch')} at step {resume['step']}")
            torch_version = resume["versions"].get("torch")
    for edit in result.get("edits", []):
        marks.append(f"edited {listed(edit['what'], at_most=3)} at step {edit['step']}")
    return marks
