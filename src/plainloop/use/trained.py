"""A run's best weights with its preprocessing, ready for use."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.base.imports import importable_beside
from plainloop.base.nested import to_device
from plainloop.base.randomness import keeping_random_state
from plainloop.build import make_model
from plainloop.config.instantiate import checked
from plainloop.config.runtime import hydra_runtime
from plainloop.data.spec import Normalize, Spec, prediction_of
from plainloop.device import ALL_THREADS, Device, DeviceName, without_tf32
from plainloop.runs import checkpoints, files
from plainloop.runs.code import edited_model_files
from plainloop.runs.parents import note_opener, note_parent
from plainloop.runs.stored import stored_config
from plainloop.use.inputs import read

Columns = dict[str, np.ndarray]
ROWS_PER_BATCH = 1024


class Pipeline(nn.Module):
    """Raw inputs to probabilities, or to values in the target's units. This is what `export` writes."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, spec: Spec) -> None:
        super().__init__()
        self.normalize = Normalize(spec)
        self.model = model
        self.task = spec.task
        self.class_dim = spec.class_dim
        self.register_buffer("mean", torch.tensor(spec.target_mean or 0.0))
        self.register_buffer("std", torch.tensor(spec.target_std or 1.0))

    def logits(self, inputs: Any) -> Tensor:
        return prediction_of(self.model(self.normalize(inputs)))

    def labels(self, inputs: Any) -> Tensor:
        return self.logits(inputs).argmax(self.class_dim)

    def forward(self, inputs: Any) -> Tensor:
        output = self.logits(inputs)
        if self.task == "regression":
            return output.reshape(output.shape[0], -1) * self.std + self.mean
        if self.task == "classification":
            return output.softmax(self.class_dim)
        if self.task == "multilabel":
            return output.sigmoid()
        return output


class Trained:
    """`model` is the module itself, in eval mode, and `spec` says how its inputs were prepared."""

    def __init__(
        self, run: str | Path, overrides: Sequence[str] = (), config_dir: str | None = None, device: str = "auto"
    ) -> None:
        self.folder = Path(run).expanduser().absolute()
        self.result = files.read_result(self.folder)
        digest = note_parent(str(run))
        with importable_beside(config_dir), hydra_runtime(self.folder), keeping_random_state():
            self.config = stored_config(self.folder, overrides, config_dir)
            self.checkpoint = checkpoints.load(self.folder, "best")
            self.spec = Spec(**self.checkpoint["data"])
            self.model = make_model(self.config["model"], self.spec, fresh=False)
            self.edited_model_files = edited_model_files(self.result, self.config)
        self._load_weights()
        if digest:
            note_opener(str(run), digest, self.model)

        threads = min(self.result["provenance"]["threads"], ALL_THREADS)  # a command uses them, to round as it did
        self.device = Device(checked("device", device, DeviceName), precision="fp32", threads=threads)
        self.pipeline = self.device.place(Pipeline(self.model, self.spec)).eval()
        self.batch_size = ROWS_PER_BATCH
        if self.spec.images or self.spec.per_element:
            self.batch_size = 2 * self.config["data"]["batch_size"]

    def _load_weights(self) -> None:
        try:
            checkpoints.load_weights(self.model, self.checkpoint["model"])
        except RuntimeError as error:
            _, _, details = str(error).partition("\n")
            raise UserError(
                f"The stored weights no longer fit the model's code: {details.strip().splitlines()[0][:200]} "
                f"Go back to the run's commit ({self.result['provenance']['commit']}) and its code.diff."
            ) from None

    def predict(self, inputs: Any) -> Columns:
        """The columns that `plainloop predict` writes, for a path, an array, a DataFrame or a Dataset."""
        notes: list[str] = []
        chunks = list(self.predict_chunks(inputs, notes))
        if notes:
            warnings.warn("\n".join(notes), stacklevel=2)
        return {name: _joined([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def predict_chunks(self, inputs: Any, notes: list[str]) -> Iterator[Columns]:
        for chunk in read(inputs, self.spec, self.config["data"], labelled=False, notes=notes):
            yield chunk.keys | self._columns(chunk.inputs)

    def _columns(self, inputs: Any) -> Columns:
        spec = self.spec
        if spec.per_element:
            return {"prediction": self.apply(self.pipeline.labels, inputs).numpy()}
        if spec.task == "regression":  # scaled back in float64, as in training's metrics
            values = spec.in_target_units(self.apply(self.pipeline.logits, inputs)).numpy()
        else:
            values = self.apply(self.pipeline, inputs).numpy()
        values = values.reshape(len(values), -1)

        if spec.classes:
            columns = {"prediction": np.array(spec.classes)[values.argmax(axis=1)]}
            return columns | {f"probability_{name}": column for name, column in zip(spec.classes, values.T)}
        targets = spec.table["target"] if spec.table else None  # a list, if there are several columns
        if spec.task == "multilabel":
            names = targets if isinstance(targets, list) else [str(index) for index in range(values.shape[1])]
            labels = [" ".join(names[index] for index in np.flatnonzero(row > 0.5)) for row in values]
            columns = {"prediction": np.array(labels)}
            return columns | {f"probability_{name}": column for name, column in zip(names, values.T)}
        if spec.task == "regression" and isinstance(targets, list):
            return {f"prediction_{name}": column for name, column in zip(targets, values.T)}
        columns = {"prediction": values[:, 0]}
        return columns | {f"prediction_{index}": values[:, index] for index in range(1, values.shape[1])}

    @torch.no_grad()
    @without_tf32()
    def apply(self, function: Callable[[Any], Tensor], inputs: Any) -> Tensor:
        """`function` over an array, in batches. A Dataset's inputs arrive as one batch."""
        return torch.cat([function(batch).cpu() for batch in self.batches_of(inputs)])

    def batches_of(self, inputs: Any) -> Iterator[Any]:
        if not isinstance(inputs, np.ndarray):
            yield to_device(inputs, self.device.where)
            return
        batch_count = math.ceil(len(inputs) / self.batch_size)
        for batch in torch.tensor(inputs).tensor_split(batch_count):
            yield to_device(batch, self.device.where)


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    if len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    rows = [row for part in parts for row in part]  # sequences of several lengths
    return np.fromiter(rows, dtype=object, count=len(rows))
