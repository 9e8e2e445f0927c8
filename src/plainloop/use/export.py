"""`plainloop export`: the model with its normalisation, as a program that needs none of this code."""

import json
import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.export import ExportedProgram

from plainloop.base.errors import UserError, optional
from plainloop.data.spec import Spec
from plainloop.runs.files import replacing, write_atomic
from plainloop.runs.folder import shown
from plainloop.use.trained import Trained

TOLERANCE = 1e-3


def export(trained: Trained, onnx: bool) -> None:
    spec = trained.spec
    if spec.several_inputs:
        raise UserError("export takes one input tensor, and this model takes several. Use torch.export on it directly.")
    for parameter in trained.pipeline.parameters():
        parameter.data = parameter.data.contiguous()  # the file format expects the usual layout
    example = _example(spec, size=4)
    any_batch_size = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(trained.pipeline, (example,), dynamic_shapes=any_batch_size)

    folder = trained.folder / "export"
    folder.mkdir(exist_ok=True)
    _write_program(program, trained, folder / "model.pt2")
    if onnx:
        _write_onnx(program, trained, folder / "model.onnx")
    write_atomic(folder / "data.json", json.dumps(asdict(spec), indent=2))

    dtype = str(example.dtype).removeprefix("torch.")
    shape = ", ".join(str(size) for size in spec.input_shape)
    print(f"It takes raw {dtype} inputs of shape (N, {shape}). data.json lists the classes and columns.")


def _write_program(program: ExportedProgram, trained: Trained, path: Path) -> None:
    with replacing(path) as partial:
        with partial.open("wb") as file:
            torch.export.save(program, file)
        with partial.open("rb") as saved:
            _verify(torch.export.load(saved).module(), trained, path)


def _write_onnx(program: ExportedProgram, trained: Trained, path: Path) -> None:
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
            _verify(lambda inputs: session.run(None, {"inputs": inputs.numpy()})[0], trained, path)
    finally:
        logging.disable(logging.NOTSET)


@torch.no_grad()
def _verify(exported: Callable[[Tensor], Tensor | np.ndarray], trained: Trained, path: Path) -> None:
    worst = 0.0
    for size in (1, 3, 17):
        inputs = _example(trained.spec, size)
        expected = trained.pipeline(inputs)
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
    return torch.randn(size, *spec.input_shape) * std + mean
