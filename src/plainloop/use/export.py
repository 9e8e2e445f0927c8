"""`plainloop export`: the model with its normalisation, as a program that needs none of this code."""

import json
import logging
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from plainloop.base.errors import UserError, optional
from plainloop.data.spec import Spec
from plainloop.runs.files import replacing, write_atomic
from plainloop.runs.folder import shown
from plainloop.use.trained import Trained


def export(trained: Trained, onnx: bool) -> None:
    pipeline, spec, folder = trained.pipeline, trained.spec, trained.folder / "export"
    if spec.several_inputs:
        raise UserError("export takes one input tensor, and this model takes several. Use torch.export on it directly.")
    for parameter in pipeline.parameters():
        parameter.data = parameter.data.contiguous()  # the file format expects the usual layout
    free_batch = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(pipeline, (_example(spec, 4),), dynamic_shapes=free_batch)
    folder.mkdir(exist_ok=True)

    def verify(name: str, exported: Callable[[Tensor], Any]) -> None:
        worst = 0.0
        for inputs in (_example(spec, size) for size in (1, 3, 17)):
            expected, found = pipeline(inputs).detach(), torch.as_tensor(exported(inputs)).detach()
            worst = max(worst, ((found - expected).abs().max() / expected.abs().max()).nan_to_num(1).item())
        if worst > 1e-3:
            raise UserError(f"{name} was not kept: it differs from the model by {worst:.2g}. Is eval mode random?")
        print(f"Wrote {shown(folder / name)}; at batch sizes 1, 3 and 17 it is within {worst:.1g} of the model")

    with replacing(folder / "model.pt2") as path:
        with path.open("wb") as file:
            torch.export.save(program, file)
        with path.open("rb") as saved:
            verify("model.pt2", torch.export.load(saved).module())
    if onnx:
        runtime, _ = optional("onnxruntime", "onnx"), optional("onnxscript", "onnx")
        runtime.disable_telemetry_events()
        logging.disable(logging.WARNING)  # the converter narrates every pass
        with replacing(folder / "model.onnx") as path, warnings.catch_warnings(action="ignore"):
            names: Any = {"input_names": ["inputs"], "output_names": ["outputs"]}
            torch.onnx.export(program, f=path, dynamo=True, external_data=False, verbose=False, **names)
            session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
            verify("model.onnx", lambda inputs: session.run(None, {"inputs": inputs.numpy()})[0])
        logging.disable(logging.NOTSET)
    write_atomic(folder / "data.json", json.dumps(asdict(spec), indent=2))
    dtype, shape = str(_example(spec, 1).dtype).removeprefix("torch."), ", ".join(map(str, spec.input_shape))
    print(f"It takes raw {dtype} inputs of shape (N, {shape}). data.json lists the classes and columns.")


def _example(spec: Spec, size: int) -> Tensor:
    """Random inputs in the range of the training data."""
    if spec.input_dtype == "int64":
        return torch.randint(2, (size, *spec.input_shape))
    shape = (-1, 1, 1) if spec.images else (-1,)
    mean, std = (torch.tensor(values).view(shape) for values in (spec.mean or 0.0, spec.std or 1.0))
    return torch.randn(size, *spec.input_shape) * std + mean
