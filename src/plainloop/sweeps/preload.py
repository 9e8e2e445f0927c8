"""Imported once, by the process that the workers are forked from."""

from plainloop.imports import import_quickly

for name in ("plainloop.train", "plainloop.sweeps.worker", "torch._dynamo", "wandb", "matplotlib.figure"):
    import_quickly(name)
