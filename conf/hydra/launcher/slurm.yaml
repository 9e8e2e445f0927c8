_target_: hydra_plugins.plainloop_sweeps.PlainloopLauncher
kind: slurm
partition: null # null is the cluster's default
account: null
gpus: 0 # per job
cpus: 1
memory_gb: null
minutes: 60 # per attempt; a job that needs longer saves, requeues and continues
warning_s: 90 # how long before that limit it is told to save
max_timeouts: 20
parallel: 64 # jobs running at once
setup: [] # shell lines to run first, such as "module load cuda"
sbatch: {} # any other sbatch option, such as {qos: low, constraint: a100}
