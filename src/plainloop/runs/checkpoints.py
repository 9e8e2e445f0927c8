"""last.pt and best.pt; and while last.pt is from inside an epoch, epoch_start.pt."""

import copy
import io
import json
import pickle
import zipfile
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.data.spec import Spec
from plainloop.runs.files import checkpoint_path, write_atomic

PLAIN_TYPES = (bool, int, float, str, type(None))


def save(folder: Path, checkpoint: dict[str, Any], names: list[str]) -> None:
    stored = {key: value if key == "data" else storable(value) for key, value in checkpoint.items()}
    buffer = io.BytesIO()  # torch would hide a full disk behind a RuntimeError
    torch.save(stored, buffer)
    checkpoint_path(folder, "last").parent.mkdir(exist_ok=True)
    content = buffer.getvalue()
    for name in names:
        write_atomic(checkpoint_path(folder, name), content, durable=True)


def storable_spec(spec: Spec) -> dict[str, Any]:
    """A table's part is JSON text, because torch takes a second to save or load a wide table's many small objects."""
    fields = vars(spec) | {"table": json.dumps(spec.table) if spec.table else None}
    return storable(fields)


def storable(value: Any) -> Any:
    """`value` in a form that `load` will open on any machine. One that it would not open is refused now, not then."""
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, Tensor):
        value = value.cpu()
    if type(value) in (Tensor, nn.Parameter):
        return value
    if type(value) in (list, tuple):
        if all(type(item) is float for item in value):  # such as a mean for each of a million pixels
            return value
        return type(value)(storable(item) for item in value)
    if type(value) in (dict, OrderedDict):
        stored = copy.copy(value)  # keeps a state_dict's `_metadata`, which some models need in order to load
        stored.clear()
        for key, item in value.items():
            stored[storable(key)] = storable(item)
        return stored
    if isinstance(value, np.generic):  # such as a rate that was computed with np.cos
        return value.item()
    try:
        buffer = io.BytesIO()
        torch.save(value, buffer)
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError):
        raise UserError(
            f"A checkpoint cannot hold a {type(value).__name__}, which a state_dict gives: {repr(value)[:60]}. "
            "Let state_dict return only tensors, numbers and text, in lists and dicts."
        ) from None
    return value


def load(folder: Path, name: str) -> dict[str, Any]:
    path = checkpoint_path(folder, name)
    other = checkpoint_path(folder, "best" if name == "last" else "last")
    mend = "Train first."
    if other.exists():
        mend = f"To go on from {other.name} instead, copy it over {path.name}."
    if not path.exists():
        raise UserError(f"{path} does not exist. {mend}")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not verify the checksums
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"{path} holds Python objects, not just weights. They could run code: not opened.") from None
    except (zipfile.BadZipFile, RuntimeError, EOFError):
        raise UserError(f"{path} is truncated or damaged. {mend}") from None
    if not isinstance(checkpoint, dict) or "progress" not in checkpoint or "data" not in checkpoint:
        raise UserError(f"{path} is not a checkpoint of plainloop's. {mend}")
    if "added" not in checkpoint:
        _complete(checkpoint)
    if isinstance(checkpoint["data"].get("table"), str):
        checkpoint["data"]["table"] = json.loads(checkpoint["data"]["table"])
    return checkpoint


def load_weights(model: nn.Module, weights: dict[str, Any]) -> None:
    """Release 0.2.0 could store weights without the version numbers of their layers, which some models insist on."""
    versioned = OrderedDict(weights)
    versions = weights if hasattr(weights, "_metadata") else model.state_dict()
    vars(versioned).update(getattr(versions, "__dict__", {}))
    model.load_state_dict(versioned)


def stored_spec(folder: Path) -> Spec | None:
    """None if the run has no checkpoint that opens."""
    for name in ("best", "last"):
        with suppress(UserError):
            return Spec(**load(folder, name)["data"])
    return None


def epoch_of(folder: Path, name: str) -> int | None:
    """None if the checkpoint is missing or damaged."""
    try:
        return load(folder, name)["progress"]["epoch"]
    except UserError:
        return None


def _complete(checkpoint: dict[str, Any]) -> None:
    """Give a checkpoint of release 0.2.0 or earlier the entries that have been added since."""
    progress = checkpoint["progress"]
    progress["passes"] = progress["epoch"]
    progress["latest_is_best"] = progress["best"].get("epoch") == progress["epoch"]
    progress["own_scores"] = False
    progress["left_early"] = False
    totals = progress["totals"]
    checkpoint["values"] = {"totals": totals, "samples": dict.fromkeys(totals, progress["samples"]), "newest": {}}
    checkpoint["schedule"]["set_by_hand"] = {}
    checkpoint["data"]["read_rule"] = 1
    checkpoint["gradients"] = {}
    checkpoint["switches"] = {}
    checkpoint["loop_holds_copies"] = False
    checkpoint["unread_settings"] = {}
    checkpoint["added"] = {}
    if "unaveraged_model" in checkpoint:
        checkpoint["added"]["average"] = checkpoint["model"]
