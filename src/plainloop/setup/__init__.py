"""The steps that build.py calls: load the data, try the model on a batch, start from another run's weights."""
