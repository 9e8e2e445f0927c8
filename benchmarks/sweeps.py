"""Sweeps, comparison and search, each as a whole process."""

import re
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import joblib
import psutil
from measure import FASHION, SCRATCH, epoch_seconds, main, peer, plainloop, results, row, train


def sixteen(arguments):
    """16 MLP runs of 5 epochs. With --lightning-runs below 16, Lightning's time is scaled up from those."""
    rates = ",".join(f"{0.01 * (1 + run / 4):g}" for run in range(16))
    grid = [*FASHION[:2], f"optimizer.lr={rates}", "trainer.epochs=5", f"device.compile={arguments.device == 'cuda'}"]
    seconds, same = {"plainloop": train("-m", *grid)[0].seconds}, ["--epochs", 5, "--device", arguments.device]
    seconds["tuned, in turn"] = peer("tuned", *same, "--runs", 16)[0].seconds
    cores, start = max(n for n in (1, 2, 4, 8, 16) if n <= joblib.cpu_count()), time.perf_counter()
    with ThreadPoolExecutor(cores) as pool:
        share = [*same, "--threads", 1, "--runs", 16 // cores]
        list(pool.map(lambda first: peer("tuned", *share, "--first-run", first), range(0, 16, 16 // cores)))
    seconds["tuned, a process per core"] = time.perf_counter() - start
    measured, runs = peer("lightning", *same, "--runs", arguments.lightning_runs)
    training = 5 * sum(run["epoch_seconds"] for run in runs)
    seconds["Lightning, in turn"] = measured.seconds + training * (16 / len(runs) - 1)
    for name, value in seconds.items():
        row(name, value, value / seconds["plainloop"])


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
    parts = (sixteen, sharing, overhead, search)
    main({part.__name__: part for part in parts}, lightning_runs=16, epochs=10, device="cpu")
