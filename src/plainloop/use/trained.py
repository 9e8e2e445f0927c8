"""A run's best weights with its preprocessing, ready for use."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.build import make_model
from plainloop.config.instantiate import checked
from plainloop.data.spec import Normalize, Spec
from plainloop.device import ALL_THREADS, Device, DeviceName
from plainloop.losses import prediction_of
from plainloop.runs import checkpoints, files
from plainloop.runs.stored import stored_config
from plainloop.use.inputs import read


class Pipeline(nn.Module):
    """Raw inputs to probabilities, or to values in the target's units. This is what `export` writes."""

    def __init__(self, model: nn.Module, spec: Spec) -> None:
        super().__init__()
        self.normalize, self.model, self.task = Normalize(spec), model, spec.task
        self.register_buffer("mean", torch.tensor(spec.target_mean or 0.0))
        self.register_buffer("std", torch.tensor(spec.target_std or 1.0))

    def logits(self, inputs: Any) -> Tensor:
        return prediction_of(self.model(self.normalize(inputs)))

    def forward(self, inputs: Any) -> Tensor:
        output = self.logits(inputs)
        if self.task == "regression":
            return output.reshape(output.shape[0], -1) * self.std + self.mean  # type: ignore[operator]
        if self.task == "classification":
            return output.softmax(-1)
        return output.sigmoid() if self.task == "multilabel" else output


class Trained:
    def __init__(
        self, run: str | Path, overrides: Sequence[str] = (), config_dir: str | None = None, device: str = "auto"
    ) -> None:
        self.folder = Path(run).expanduser().absolute()
        self.result = files.read_result(self.folder)
        self.config = stored_config(self.folder, overrides, config_dir)
        self.checkpoint = checkpoints.load(self.folder, "best")
        self.spec = Spec(**self.checkpoint["data"])
        threads = min(self.result["provenance"]["threads"], ALL_THREADS)  # other threads would round differently
        self.device = Device(checked("device", device, DeviceName), "fp32", threads)
        self.model = make_model(self.config["model"], self.spec, fresh=False)
        try:
            self.model.load_state_dict(self.checkpoint["model"])
        except RuntimeError as error:
            raise UserError(
                f"The stored weights no longer fit the model's code: {str(error).splitlines()[1].strip()[:200]} "
                f"Go back to the run's commit ({self.result['provenance']['commit']}) and its code.diff."
            ) from None
        self.pipeline = Pipeline(self.model, self.spec).to(self.device.where).eval()
        self.batch_size = 2 * self.config["data"]["batch_size"] if self.spec.images else 1024

    def predict(self, inputs: Any) -> dict[str, np.ndarray]:
        """The columns that `plainloop predict` writes, for a path, an array, a DataFrame or a Dataset."""
        chunks = list(self.predict_chunks(inputs))
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def predict_chunks(self, inputs: Any) -> Iterator[dict[str, np.ndarray]]:
        spec = self.spec
        for chunk in read(inputs, spec, self.config["data"], labelled=False):
            columns = {"file": np.array(chunk.names)} if chunk.names else {}
            if spec.task == "regression":  # scaled back in float64, as in training's metrics
                values = spec.in_target_units(self.apply(self.pipeline.logits, chunk.inputs)).numpy()
            else:
                values = self.apply(self.pipeline, chunk.inputs).numpy()
            values = values.reshape(len(values), -1)
            if spec.classes:
                columns["prediction"] = np.array(spec.classes)[values.argmax(1)]
                yield columns | {f"probability_{name}": column for name, column in zip(spec.classes, values.T)}
            elif spec.task == "multilabel":
                columns["prediction"] = np.array([" ".join(map(str, np.flatnonzero(row > 0.5))) for row in values])
                yield columns | {f"probability_{i}": column for i, column in enumerate(values.T)}
            else:
                yield columns | {f"prediction_{i}" if i else "prediction": column for i, column in enumerate(values.T)}

    @torch.no_grad()
    def apply(self, function: Any, inputs: Any) -> Tensor:
        """`function` over an array, in batches. A Dataset's inputs arrive as one batch."""
        parts = [inputs]
        if isinstance(inputs, np.ndarray):
            parts = list(torch.tensor(inputs).tensor_split(-(-len(inputs) // self.batch_size)))
        return torch.cat([function(self.device.move(part)).cpu() for part in parts])
