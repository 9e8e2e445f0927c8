"""Sweeps, comparison and search, each as a whole process."""

import re
import shutil
import threading

import joblib
import psutil
from measure import FASHION, SCRATCH, epoch_seconds, main, plainloop, results, row, train


def sharing(arguments):
    """16 runs on digits, in seconds: with the default number of workers, with one, and their ratio."""
    grid = ["-m", "seed=range(16)", "trainer.epochs=10", f"device={arguments.device}"]
    shared, alone = (train(*grid, f"hydra.launcher.workers={workers}")[0].seconds for workers in ("null", 1))
    row(shared, alone, alone / shared)


def overhead(arguments):
    """200 jobs on digits: the wall time beyond training, and each worker's memory. Then 1,000 runs compared."""
    memory, ended = [], threading.Event()

    def watch():
        while not ended.wait(1):
            memory.append(
                max((p.memory_info().rss for p in psutil.Process().children(recursive=True)), default=0) / 1e6
            )

    threading.Thread(target=watch).start()
    measured, folder = train("-m", "optimizer.lr=0.01,0.02,0.03,0.04", "seed=range(50)", "trainer.epochs=5")
    ended.set()
    jobs = [path.parent for path in folder.glob("*/result.json")]
    training, workers = sum(sum(epoch_seconds(job)) for job in jobs), joblib.cpu_count()
    row("wall, s", measured.seconds, "training, summed", training, "workers", workers)
    row("wall time added per job, s", (measured.seconds - training / workers) / len(jobs))
    row("worker MB at a quarter, half and 90%", *(memory[int(share * len(memory))] for share in (0.25, 0.5, 0.9)))
    for copy in range(5):
        for job in jobs:
            new = shutil.copytree(
                job, SCRATCH / f"many/{copy}-{job.name}", ignore=shutil.ignore_patterns("wandb", "*.pt")
            )
            config = (new / "config.yaml").read_text()
            (new / "config.yaml").write_text(re.sub(r"\n  dropout: .*", f"\n  dropout: 0.{copy}", config))
    row("comparing 1,000 runs, s", plainloop("compare", "runs=many").seconds)


def search(arguments):
    """40 trials on Fashion-MNIST, pruned and not. Finalists are left out of the time: both would run the same."""
    row("sampler seed", "pruning", "seconds", "epochs trained", "best trial's val/accuracy", "on a fresh seed")
    for seed in range(3):
        for prune in (True, False):
            options = [
                f"search.sampler_seed={seed}",
                f"search.prune={prune}",
                "search.finalists=1",
                "search.final_seeds=1",
            ]
            measured, folder = train(
                "search=mlp", *FASHION[:2], f"trainer.epochs={arguments.epochs}", *options, command="search"
            )
            trials, (final,) = results(folder / "trials"), results(folder / "final")
            best = max(trial["metrics"].get("val/accuracy", 0) for trial in trials)
            trained = sum(trial["epochs"] for trial in trials)
            row(seed, prune, measured.seconds - final["seconds"], trained, best, final["metrics"]["val/accuracy"])


if __name__ == "__main__":
    parts = (sharing, overhead, search)
    main({part.__name__: part for part in parts}, epochs=10, device="cpu")
