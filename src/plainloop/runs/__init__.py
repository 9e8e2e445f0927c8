"""One run: the `run` that a loop is handed, and its folder, checkpoints and W&B mirror."""
