"""Many jobs through the same training: grids, search, worker processes and Slurm."""
