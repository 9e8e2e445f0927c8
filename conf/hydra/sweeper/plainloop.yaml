_target_: hydra_plugins.plainloop_sweeps.PlainloopSweeper
kind: grid
params: null # a grid in a config file, such as {seed: "0,1,2"}
