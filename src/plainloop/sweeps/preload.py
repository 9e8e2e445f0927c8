"""Imported once, by the process that the workers are forked from."""

import os

from plainloop.base.imports import import_quickly

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check starts CUDA, which a forked worker cannot use
for name in ("plainloop.training.train", "plainloop.sweeps.worker", "wandb", "matplotlib.figure"):
    import_quickly(name)
