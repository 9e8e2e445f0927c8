"""`plainloop export`: the model with its normalisation, as a program that needs none of this code."""

import json
import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram

from plainloop.base.errors import UserError, optional
from plainloop.data.spec import Spec
from plainloop.runs.files import replacing, write_atomic
from plainloop.runs.folder import shown
from plainloop.use.trained import Trained

TOLERANCE = 1e-3


class LessOffsets(nn.Module):
    """Takes a table's numbers as float64, and subtracts their offsets before float32 would lose their digits."""

    offsets: Tensor

    def __init__(self, pipeline: nn.Module, offsets: Tensor) -> None:
        super().__init__()
        self.pipeline = pipeline
        self.register_buffer("offsets", offsets)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.pipeline((inputs - self.offsets).float())


def export(trained: Trained, onnx: bool) -> None:
    spec = trained.spec
    if spec.several_inputs:
        raise UserError("export takes one input tensor, and this model takes several. Use torch.export on it directly.")
    for parameter in trained.pipeline.parameters():
        parameter.data = parameter.data.contiguous()  # the file format expects the usual layout
    offsets = _offsets(spec)
    module = trained.pipeline if offsets is None else LessOffsets(trained.pipeline, offsets)
    example = _example(spec, size=4)
    any_batch_size = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(module, (example,), dynamic_shapes=any_batch_size)

    folder = trained.folder / "export"
    folder.mkdir(exist_ok=True)
    _write_program(program, module, spec, folder / "model.pt2")
    if onnx:
        _write_onnx(program, module, spec, folder / "model.onnx")
    write_atomic(folder / "data.json", json.dumps(asdict(spec), indent=2))

    dtype = str(example.dtype).removeprefix("torch.")
    shape = ", ".join(str(size) for size in spec.input_shape)
    print(f"It takes raw {dtype} inputs of shape (N, {shape}). data.json lists the classes and columns.")


def _offsets(spec: Spec) -> Tensor | None:
    """For each of a table's features. None if there are none, as for most tables."""
    if spec.table is None:
        return None
    from plainloop.data.table.features import NumberInput, inputs_of  # only a table's run waits for pyarrow's import

    offsets = []
    for column in inputs_of(spec.table):
        offsets.append(column.offset if isinstance(column, NumberInput) else 0.0)
        offsets += [0.0] * (column.width - 1)
    return torch.tensor(offsets, dtype=torch.float64) if any(offsets) else None


def _write_program(program: ExportedProgram, module: nn.Module, spec: Spec, path: Path) -> None:
    with replacing(path) as partial:
        with partial.open("wb") as file:
            torch.export.save(program, file)
        with partial.open("rb") as saved:
            _verify(torch.export.load(saved).module(), module, spec, path)


def _write_onnx(program: ExportedProgram, module: nn.Module, spec: Spec, path: Path) -> None:
    runtime = optional("onnxruntime", "onnx")
    optional("onnxscript", "onnx")
    runtime.disable_telemetry_events()
    logging.disable(logging.WARNING)  # the converter narrates every pass
    try:
        with replacing(path) as partial, warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                program,
                f=partial,
                input_names=["inputs"],
                output_names=["outputs"],
                dynamo=True,
                external_data=False,
                verbose=False,
            )
            session = runtime.InferenceSession(partial, providers=["CPUExecutionProvider"])
            _verify(lambda inputs: session.run(None, {"inputs": inputs.numpy()})[0], module, spec, path)
    finally:
        logging.disable(logging.NOTSET)


@torch.no_grad()
def _verify(exported: Callable[[Tensor], Tensor | np.ndarray], module: nn.Module, spec: Spec, path: Path) -> None:
    worst = 0.0
    for size in (1, 3, 17):
        inputs = _example(spec, size)
        expected = module(inputs)
        found = torch.as_tensor(exported(inputs))
        relative_error = (found - expected).abs().max() / expected.abs().max()
        worst = max(worst, relative_error.nan_to_num(1).item())
    if worst > TOLERANCE:
        raise UserError(f"{path.name} was not kept: it differs from the model by {worst:.2g}. Is eval mode random?")
    print(f"Wrote {shown(path)}; at batch sizes 1, 3 and 17 it is within {worst:.1g} of the model")


def _example(spec: Spec, size: int) -> Tensor:
    """Random inputs in the range of the training data."""
    if spec.input_dtype == "int64":
        return torch.randint(2, (size, *spec.input_shape))
    shape = (-1, 1, 1) if spec.images else (-1,)
    mean = torch.tensor(spec.mean or 0.0).view(shape)
    std = torch.tensor(spec.std or 1.0).view(shape)
    inputs = torch.randn(size, *spec.input_shape) * std + mean
    offsets = _offsets(spec)
    return inputs if offsets is None else inputs + offsets
