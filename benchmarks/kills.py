"""Kill a run with SIGKILL at random moments, continue it, and compare it bit for bit with an unbroken run."""

import json
import random
import subprocess
import sys
import time

import torch
from measure import ENVIRONMENT, ROOT, SCRATCH, main, result, row, run

OPTIONS = [
    *("model.dropout=0.2", "model.batch_norm=true", "augment=crop", "augment.mixup=0.2", "trainer.accumulate=2"),
    *("trainer.warmup_epochs=1", "trainer.epochs=6", "trainer.log_every_steps=3", "device.threads=1"),
    "trainer.checkpoint_minutes=0.0003",  # every few steps, so that many kills land inside a write
]


def command(scheduler, name):
    return [sys.executable, ROOT / "src/train.py", *OPTIONS, f"scheduler={scheduler}", f"hydra.run.dir={name}"]


def record(folder):
    rows = [json.loads(line) | {"epoch_seconds": 0} for line in (folder / "metrics.jsonl").read_text().splitlines()]
    states = [torch.load(folder / f"checkpoints/{name}.pt")["model"] for name in ("last", "best")]
    return rows, result(folder)["metrics"], [tensor.numpy().tobytes() for state in states for tensor in state.values()]


def kills(arguments):
    """Each kill comes between the first file that the run writes and its end."""
    schedulers, chance, differing, landed = ["none", "step", "cosine", "one_cycle", "plateau"], random.Random(0), 0, 0
    for scheduler in schedulers:
        run(*command(scheduler, scheduler))
    for number in range(arguments.kills):
        scheduler, folder = schedulers[number % 5], SCRATCH / str(number)
        process = subprocess.Popen(command(scheduler, folder), cwd=SCRATCH, env=ENVIRONMENT, stdout=subprocess.DEVNULL)
        while not (folder / "result.json").exists() and process.poll() is None:
            time.sleep(0.002)
        time.sleep(chance.uniform(0, result(SCRATCH / scheduler)["seconds"]))
        process.kill()
        process.wait()
        landed += result(folder)["status"] == "running"
        run(*command(scheduler, folder))
        differing += record(folder) != record(SCRATCH / scheduler)
    row("kills", arguments.kills, "before the run had finished", landed, "runs that differ", differing)
    if differing:
        sys.exit(f"The runs are in {SCRATCH}")


if __name__ == "__main__":
    main({"kills": kills}, kills=50)
