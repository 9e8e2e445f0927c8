"""A file or folder for each data source. They know nothing of Hydra, W&B or run folders."""
