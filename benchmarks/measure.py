"""What the benchmarks share: run a whole process, and time and weigh it."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
SCRATCH = Path(tempfile.mkdtemp(prefix="plainloop-"))
ENVIRONMENT = os.environ | {
    "WANDB_MODE": "offline",
    "PLAINLOOP_CACHE": str(SCRATCH / "cache"),
    "TORCHINDUCTOR_CACHE_DIR": str(SCRATCH / "compiled"),  # the first compiled run starts cold
}
ENVIRONMENT["PYTHONPATH"] = str(ROOT / "src")
FASHION = ["data=fashion_mnist", "data.val_size=5000", "optimizer.lr=0.01"]  # the work that peers.py does


@dataclass
class Measured:
    seconds: float
    memory_mb: float  # the peak of the process, plus the peak of all its children together
    output: str


def wait(process: psutil.Popen) -> tuple[int, int]:
    """Its exit code, and its peak memory in bytes. On Windows, a venv's python.exe only starts a child."""
    if sys.platform == "win32":
        return process.wait(), 0
    _, status, usage = os.wait4(process.pid, 0)
    return os.waitstatus_to_exitcode(status), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def run(*command: object, allowed: tuple[int, ...] = (0,)) -> Measured:
    children, ended = [0], threading.Event()
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = psutil.Popen(
            [*map(str, command)], cwd=SCRATCH, env=ENVIRONMENT, stdout=output, stderr=subprocess.STDOUT
        )

        def watch() -> None:
            while not ended.wait(0.5):
                with suppress(psutil.Error):
                    children.append(sum(child.memory_info().rss for child in process.children(recursive=True)))

        threading.Thread(target=watch).start()
        code, peak = wait(process)
        seconds = time.perf_counter() - start
        ended.set()
        output.seek(0)
        text = output.read()
    if code not in allowed:
        sys.exit(f"{command} failed:\n{text}")
    return Measured(seconds, (peak + max(children)) / 1e6, text)


def plainloop(*arguments: object, allowed: tuple[int, ...] = (0,)) -> Measured:
    return run(sys.executable, "-c", "from plainloop.cli import main; main()", *arguments, allowed=allowed)


def train(*overrides: object, command: str = "train") -> tuple[Measured, Path]:
    folder = Path(tempfile.mkdtemp(dir=SCRATCH))
    return plainloop(
        command,
        *overrides,
        f"hydra.run.dir={folder}",
        f"hydra.sweep.dir={folder}",
        allowed=(0, 1) if command == "search" else (0,),
    ), folder


def peer(name: str, *options: object) -> tuple[Measured, list[dict]]:
    measured = run(sys.executable, ROOT / "benchmarks/peers.py", name, *options)
    return measured, [json.loads(line) for line in measured.output.splitlines() if line.startswith("{")]


def result(folder: Path) -> dict:
    return json.loads((folder / "result.json").read_text())


def results(folder: Path) -> list[dict]:
    return [result(path.parent) for path in sorted(folder.glob("*/result.json"))]


def epoch_seconds(folder: Path) -> list[float]:
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [row["epoch_seconds"] for row in rows if "epoch" in row]


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def main(parts: dict, **options: object) -> None:
    """Run the parts named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    for name, default in options.items():
        parser.add_argument("--" + name.replace("_", "-"), type=type(default), default=default)
    arguments = parser.parse_args()
    if options.get("device") is None or arguments.device == "cpu":
        ENVIRONMENT["CUDA_VISIBLE_DEVICES"] = ""
    for name in arguments.parts or parts:
        print(f"\n{name}: {parts[name].__doc__}", flush=True)
        parts[name](arguments)
    shutil.rmtree(SCRATCH)
