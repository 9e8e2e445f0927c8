_target_: hydra_plugins.plainloop_sweeps.PlainloopLauncher
kind: pool
workers: null # null is one per core that memory allows, and at most eight on a GPU
