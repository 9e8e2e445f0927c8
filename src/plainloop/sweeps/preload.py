"""Imported once, by the process that the workers are forked from."""

from importlib import import_module

from plainloop.base.environment import environment
from plainloop.base.imports import quick_imports

# The usual check for a GPU starts CUDA, which a forked worker could then not use. The workers do need the usual one:
# only it notices a driver that is too old.
with quick_imports(), environment(PYTORCH_NVML_BASED_CUDA_CHECK="1"):
    for name in ("plainloop.sweeps.hydra_job", "plainloop.sweeps.worker", "wandb", "matplotlib.figure"):
        import_module(name)
    torch = import_module("torch")
    torch.optim.SGD([torch.zeros(1)])  # the first optimizer imports torch's compiler
