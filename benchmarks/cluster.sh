#!/usr/bin/env bash
# Check Slurm and two-node torchrun for real, on one Linux machine, inside a network namespace of their own.
# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
#   PYTHON=.venv/bin/python benchmarks/cluster.sh [slurm] [nodes]
set -euo pipefail
[ -n "${INSIDE:-}" ] || INSIDE=1 exec unshare --net --uts --mount --pid --fork --mount-proc bash "$0" "$@"
root=$(realpath "$(dirname "$0")/..")
python=$(realpath -s "$(command -v "${PYTHON:-python3}")")
work=$(mktemp -d) && chmod 755 "$work" && cd "$work"
hostname localhost && ip link set lo up
export OMP_NUM_THREADS=1
options=(model.dropout=0.2 model.batch_norm=true augment=crop)

wait_for() { for _ in $(seq 600); do eval "$1" 2>/dev/null && return; sleep 0.2; done; echo "Timed out: $1"; exit 1; }

same() {
  "$python" - "$@" <<'END'
import json, sys, torch
def record(run):
    rows = [json.loads(line) | {"epoch_seconds": 0} for line in open(f"{run}/metrics.jsonl")]
    return rows, [t.numpy().tobytes() for t in torch.load(f"{run}/checkpoints/last.pt")["model"].values()]
assert record(sys.argv[1]) == record(sys.argv[2]), "the runs differ"
print("Bit-identical:", *sys.argv[1:])
END
}

slurm() {
  mkdir state spool && head -c 1024 /dev/urandom > key && chmod 600 key
  munged --force --key-file="$work/key" --socket="$work/munge" --pid-file="$work/munge.pid" \
    --log-file="$work/munge.log" --seed-file="$work/munge.seed"
  export SLURM_CONF=$work/slurm.conf
  cat > slurm.conf <<END
ClusterName=check
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdLogFile=$work/slurmd.log
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=main Nodes=localhost Default=YES
END
  ip link add spare type veth peer name spare2 && ip address add 192.0.2.1/32 dev spare # name look-ups need one address
  slurmctld && slurmd
  wait_for 'sinfo -h -o %t | grep -q idle'
  sweep=("$python" "$root/src/train.py" -m "${options[@]}" trainer.epochs=150 seed=0,1)
  "${sweep[@]}" hydra/launcher=slurm name=slurm &
  wait_for '[ "$(cat outputs/slurm/*/train.log | grep -c "^epoch 3/150  train")" = 2 ]'
  array=$(squeue -h -o %F | head -1)
  scontrol requeue "${array}_0"           # as a pre-emption does
  scancel --signal=USR2 "${array}_1"      # as the warning before the time limit does
  wait $!
  "${sweep[@]}" name=local > /dev/null
  for job in outputs/slurm/*seed=*; do
    grep "Continuing after" "$job/train.log"
    [ "$(ls -d "$job"/wandb/offline-run-* | sed 's/.*-//' | sort -u | wc -l)" = 1 ]
    same "$job" "${job/slurm/local}"
  done
  [ "$("${sweep[@]}" hydra/launcher=slurm name=slurm | grep -c ^skipped)" = 2 ]
  scontrol shutdown
}

nodes() {
  mkdir -p /run/netns && mount -t tmpfs none /run/netns
  ip link add link0 type veth peer name link1
  for node in 0 1; do
    mkdir "node$node" && ip netns add "node$node" && ip link set "link$node" netns "node$node"
    ip -n "node$node" address add "192.0.2.1$node/24" dev "link$node"
    ip -n "node$node" link set "link$node" up && ip -n "node$node" link set lo up
  done
  torchrun=("$python" -m torch.distributed.run)
  for epochs in 2 4; do # the second pass continues the run; the nodes share no files
    pids=()
    for node in 0 1; do
      (cd "node$node" && GLOO_SOCKET_IFNAME=link$node ip netns exec "node$node" "${torchrun[@]}" --nnodes=2 \
        --node-rank=$node --master-addr=192.0.2.10 "$root/src/train.py" "${options[@]}" trainer.epochs=$epochs name=run) &
      pids+=($!)
    done
    for pid in "${pids[@]}"; do wait "$pid"; done
  done
  "${torchrun[@]}" --nproc-per-node=2 --master-addr=127.0.0.1 --master-port=29500 "$root/src/train.py" \
    "${options[@]}" trainer.epochs=4 name=one_node > /dev/null
  same node0/outputs/run outputs/one_node
  [ -z "$(find node1 -type f)" ]
}

[ $# -gt 0 ] || set -- slurm nodes
for part in "$@"; do "$part"; done
echo "Passed: $*"
