"""`plainloop evaluate`: score a run on its test split or on other labelled data, and write a report."""

import json
import re
from pathlib import Path

import numpy as np
import torch

from plainloop.base.errors import UserError
from plainloop.base.imports import quick_imports
from plainloop.build import make_criterion
from plainloop.config.runtime import hydra_runtime
from plainloop.data.pipeline.division import sample_name
from plainloop.data.pipeline.targets import element_classes, label_range
from plainloop.device import without_tf32
from plainloop.loop import evaluate
from plainloop.losses import NoLoss
from plainloop.reports.details import details_for
from plainloop.reports.scored import Scored
from plainloop.runs import files
from plainloop.runs.console import format_metrics
from plainloop.runs.folder import same_data, shown
from plainloop.runs.scores import Scorer
from plainloop.setup.data import load_data, make_data, make_metrics
from plainloop.setup.seen import as_scored_by
from plainloop.use.inputs import Chunk, read
from plainloop.use.trained import Trained


def evaluate_run(trained: Trained, source: Path | None, output: Path | None) -> None:
    with hydra_runtime(trained.folder):
        if source:
            scored = _other_data(trained, source)
            name = "evaluation-" + re.sub(r"\W+", "_", source.stem)
        else:
            scored = _own_split(trained)
            name = "evaluation"
    print(f"{scored.title}\n{format_metrics(scored.metrics)}", flush=True)
    printed = set(scored.metrics)

    with quick_imports():  # only now: matplotlib takes longer to import than most scoring takes
        from plainloop.reports.evaluation import report
    page = output or trained.folder / f"{name}.html"
    page.parent.mkdir(parents=True, exist_ok=True)
    files.write_atomic(page, report(scored, trained.spec, trained.folder, trained.result))
    if not output:
        files.write_atomic(page.with_suffix(".json"), json.dumps(files.finite(scored.metrics), indent=2) + "\n")
    added_by_report = {name: value for name, value in scored.metrics.items() if name not in printed}
    if added_by_report:
        print(format_metrics(added_by_report))
    print(f"Report: {shown(page)}")


def _own_split(trained: Trained) -> Scored:
    spec = trained.spec
    prepared = as_scored_by(trained.folder, load_data(trained.config, files.split_rule_of(trained.result), spec))
    if not same_data(trained.result, prepared.fingerprints):
        raise UserError("This is not the data that the run was trained on. To score other data, give it as input=PATH.")
    data = make_data(trained.config, prepared, spec, trained.device)
    if data.test:
        name = "test"
        split = data.test
        title = f"The test split, {len(split.rows):,} samples"
    elif data.val:
        name = "val"
        split = data.val
        title = f"The val split, {len(split.rows):,} samples (it chose the weights, so it flatters them)"
    else:
        raise UserError("This run has no test or validation split. Give labelled data as input=PATH.")

    criterion = trained.device.place(make_criterion(trained.config, prepared, spec, fresh=False))
    if isinstance(criterion.loss, NoLoss):
        raise UserError("This run has loss=none, so only its loop can score it. Its scores are in result.json.")
    criterion.load_state_dict(trained.checkpoint["criterion"])
    details = details_for(spec)
    split.report = details.add if details else None
    evaluation = evaluate(trained.model, criterion, split)

    def pictures_of(wanted: list[int]) -> dict[int, np.ndarray]:
        images, _ = next(prepared.store(spec).load([torch.from_numpy(split.rows[wanted])], seed=()))
        return dict(zip(wanted, images.numpy()))

    def name_of(index: int) -> str:
        return sample_name(prepared.names, split.rows[index])

    return Scored(title, name, evaluation, details, name_of, pictures_of)


def _other_data(trained: Trained, path: Path) -> Scored:
    spec = trained.spec
    if spec.task == "other":
        raise UserError("A run whose loss has task='other' is scored only on its own split. Leave out input=.")
    details = details_for(spec)
    scorer = Scorer(spec, make_metrics(trained.config), report=details.add if details else None)
    names: list[str] = []
    notes: list[str] = []
    for chunk in read(path, spec, trained.config["data"], labelled=True, notes=notes):
        _score_chunk(trained, chunk, scorer)
        names += chunk.names or [f"sample {len(names) + index}" for index in range(len(chunk.targets))]
    for note in notes:
        print(f"Note: {note}")

    def pictures_of(wanted: list[int]) -> dict[int, np.ndarray]:
        """A second pass, so that the first need not keep every image."""
        found = {}
        start = 0
        for chunk in read(path, spec, trained.config["data"], labelled=True, notes=[]):
            for index in wanted:
                if start <= index < start + len(chunk.targets):
                    found[index] = np.asarray(chunk.inputs[index - start])
            start += len(chunk.targets)
        return found

    title = f"{path.name}, {len(names):,} samples"
    return Scored(title, "input", scorer.result(), details, lambda index: names[index], pictures_of)


@torch.no_grad()
@without_tf32()
def _score_chunk(trained: Trained, chunk: Chunk, scorer: Scorer) -> None:
    spec = trained.spec
    targets = np.asarray(chunk.targets)
    if spec.per_element:
        element_classes(*label_range(targets, spec.ignore_index), spec.classes)  # refuses a label that it never had
    start = 0
    for inputs in trained.batches_of(chunk.inputs):
        output = trained.pipeline.logits(inputs).cpu()
        batch_targets = targets[start : start + len(output)]
        start += len(output)
        if spec.classes:
            shape = output.select(spec.class_dim, 0).shape
            if batch_targets.size != shape.numel():
                raise UserError(f"A sample's labels have the shape {targets.shape[1:]}, not {tuple(shape[1:])}.")
            scorer.add({}, output, torch.tensor(batch_targets).long().reshape(shape))
        else:
            scorer.add_in_target_units(output, torch.tensor(batch_targets.astype(float)))
