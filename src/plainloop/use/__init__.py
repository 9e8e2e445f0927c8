"""Open a trained run: evaluate, predict and export."""
