"""`plainloop evaluate`: score a run on its test split or on other labelled data, and write a report."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch

from plainloop.base.errors import UserError
from plainloop.build import make_criterion
from plainloop.reports.evaluation import Scored, report
from plainloop.runs import files
from plainloop.runs.console import format_metrics
from plainloop.runs.evaluation import run_split
from plainloop.runs.folder import same_data, shown
from plainloop.setup.data import load_data, make_data, make_metrics
from plainloop.use.inputs import read
from plainloop.use.trained import Trained


def evaluate_run(trained: Trained, source: Path | None, output: Path | None) -> None:
    scored = _other_data(trained, source) if source else _own_split(trained)
    if scored.predictions is not None:
        own = make_metrics(trained.config, trained.spec)
        outcome = torch.from_numpy(scored.predictions), torch.from_numpy(scored.targets)
        scored.metrics |= {f"{scored.split}/{name}": float(metric(*outcome)) for name, metric in own.items()}
    name = "evaluation-" + re.sub(r"\W+", "_", source.stem) if source else "evaluation"
    path = output or trained.folder / f"{name}.html"
    path.parent.mkdir(parents=True, exist_ok=True)
    files.write_atomic(path, report(scored, trained.spec, trained.folder, trained.result))
    if not output:
        files.write_atomic(path.with_suffix(".json"), json.dumps(files.finite(scored.metrics), indent=2) + "\n")
    print(f"{scored.title}\n{format_metrics(scored.metrics)}\nReport: {shown(path)}")


def _own_split(trained: Trained) -> Scored:
    config, device = trained.config, trained.device
    prepared = load_data(config)
    if not same_data(trained.result, prepared.fingerprints):
        raise UserError("This is not the data that the run was trained on. To score other data, give it as input=PATH.")
    data = make_data(config, prepared, trained.spec, device)
    split, batches = ("test", data.test) if data.test else ("val", data.val)
    if not batches:
        raise UserError("This run has no test or validation split. Give labelled data as input=PATH.")
    criterion = make_criterion(config, trained.spec, prepared.class_counts).to(device.where)
    criterion.load_state_dict(trained.checkpoint["criterion"])
    losses, outcome = run_split(trained.model, criterion, batches, device, keep=bool(data.metrics))
    rows = batches.rows

    def name(i: int) -> str:
        return f"sample {rows[i]}" if prepared.names is None else prepared.names[rows[i]]

    def pictures(wanted: list[int]) -> dict[int, Any]:
        return dict(zip(wanted, next(prepared.store.load([torch.from_numpy(rows[wanted])], ()))[0]))

    title = f"The {split} split, {len(rows):,} samples" + " (it chose the weights, so it flatters them)" * (
        split == "val"
    )
    metrics = {f"{split}/{part}": value for part, value in losses.items()}
    return Scored(title, split, metrics, name, pictures, *(tensor.numpy() for tensor in outcome))


def _other_data(trained: Trained, path: Path) -> Scored:
    spec = trained.spec
    if spec.task == "other":
        raise UserError("A run whose loss has task='other' is scored only on its own split. Leave out input=.")
    outputs, targets = [], []
    names: list[str] = []
    for chunk in read(path, spec, trained.config["data"], labelled=True):
        outputs.append(spec.in_target_units(trained.apply(trained.pipeline.logits, chunk.inputs)).numpy())
        targets.append(chunk.targets if spec.classes else chunk.targets.reshape(outputs[-1].shape).astype(float))
        names += chunk.names or [f"sample {len(names) + i}" for i in range(len(chunk.targets))]

    def pictures(wanted: list[int]) -> dict[int, Any]:
        """A second pass, so that the first need not keep every image."""
        found: dict[int, Any] = {}
        start = 0
        for chunk in read(path, spec, trained.config["data"], labelled=True):
            found |= {i: chunk.inputs[i - start] for i in wanted if start <= i < start + len(chunk.targets)}
            start += len(chunk.targets)
        return found

    title = f"{path.name}, {len(names):,} samples"
    return Scored(title, "input", {}, names.__getitem__, pictures, np.concatenate(outputs), np.concatenate(targets))
