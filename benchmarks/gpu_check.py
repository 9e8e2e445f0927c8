"""`make gpu-check`: the GPU tests and benchmarks, in under ten minutes and with no download. Writes one report."""

import argparse
import platform
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import joblib
import psutil
import torch

ROOT = Path(__file__).resolve().parents[1]
REPORT = ROOT / "outputs/gpu-check.md"


def parts(device):
    """Each one's title, its command, and its share of the ten minutes, in seconds."""
    workers = str(min(6, max(2, joblib.cpu_count() // 2)))
    return [
        ("Tests", ["-m", "pytest", "-m", "gpu", "-n", workers, "-q", "-rfs", "--tb=short"], 270),
        ("Epochs against a tuned loop", ["benchmarks/speed.py", "generated", "--device", device], 200),
        ("Jobs that share the GPU", ["benchmarks/sweeps.py", "sharing", "--device", device], 100),
    ]


def run(command, limit_s):
    """Returns how it ended, and what it printed."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        process = psutil.Popen([sys.executable, *command], cwd=ROOT, stdout=output, stderr=subprocess.STDOUT)
        try:
            verdict = "passed" if process.wait(limit_s) == 0 else "FAILED"
        except psutil.TimeoutExpired:
            verdict = "OUT OF TIME"
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        output.seek(0)
        return verdict, output.read().strip()


def found_device():
    if torch.cuda.is_available():
        return "cuda"
    if torch.backends.mps.is_available():
        return "mps"
    sys.exit(f"torch {torch.__version__} finds no GPU here. To rehearse without one: make gpu-check ARGS=--device=cpu")


def machine(device):
    lines = [f"{platform.platform()}, {psutil.cpu_count()} cores, Python {platform.python_version()}"]
    lines.append(f"torch {torch.__version__} on {device}")
    if device == "cuda":
        lines.append(f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}")
        lines += [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    with suppress(OSError, subprocess.CalledProcessError):
        lines.append(subprocess.check_output(["git", "describe", "--always", "--dirty"], cwd=ROOT, text=True).strip())
    return "\n".join(f"- {line}" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "mps", "cpu"])
    device = parser.parse_args().device or found_device()
    sections = ["# GPU check", machine(device)]
    verdicts = []
    spare_s = 0.0
    for title, command, share_s in parts(device):
        print(f"{title}...", flush=True)
        start = time.perf_counter()
        verdict, output = run(command, share_s + spare_s)
        seconds = time.perf_counter() - start
        spare_s = max(0, spare_s + share_s - seconds)
        verdicts.append(verdict)
        sections += [f"## {title}: {verdict}, {seconds:.0f} s", f"```\n{output}\n```"]
        REPORT.parent.mkdir(exist_ok=True)
        REPORT.write_text("\n\n".join(sections) + "\n", encoding="utf-8")
        print(f"  {verdict}")
    print(f"Report: {REPORT}")
    sys.exit(0 if set(verdicts) == {"passed"} else 1)


if __name__ == "__main__":
    main()
