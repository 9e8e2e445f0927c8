"""Imported once, by the process that the workers are forked from."""

import os
from importlib import import_module

from plainloop.base.imports import quick_imports

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check starts CUDA, which a forked worker cannot use
with quick_imports():
    for name in ("plainloop.training.train", "plainloop.sweeps.worker", "wandb", "matplotlib.figure"):
        import_module(name)
    torch = import_module("torch")
    torch.optim.SGD([torch.zeros(1)])  # the first optimizer imports torch's compiler
