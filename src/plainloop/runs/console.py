"""What a run says, on the terminal and in train.log."""

import sys
from pathlib import Path
from typing import Any

from torch import nn
from tqdm import tqdm


class Console:
    def __init__(self, log: Path, quiet: bool, total_batches: int, done_batches: int) -> None:
        self.log, self.quiet = log, quiet
        self.bar = tqdm(
            total=total_batches, initial=done_batches, unit="batch", leave=False, dynamic_ncols=True,
            file=sys.stdout, disable=quiet or not sys.stdout.isatty(),
        )  # fmt: skip

    def record(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8") as file:
            file.write(text + "\n")

    def say(self, text: str) -> None:
        self.record(text)
        if not self.quiet:
            self.bar.write(text, file=sys.stdout)
            sys.stdout.flush()

    def step(self, place: str, loss: float, seconds: float) -> None:
        line = f"{place}  loss {loss:.4f}  elapsed {seconds:.1f}s"
        if self.bar.disable:
            self.say(line)
        else:
            self.record(line)
            self.bar.set_description_str(f"{place.partition('  ')[0]}  loss {loss:.4f}", refresh=False)

    def advance(self, done_batches: int) -> None:
        self.bar.update(done_batches - self.bar.n)


def format_metrics(metrics: dict[str, Any]) -> str:
    shown = {k: v for k, v in metrics.items() if "/" in k and v is not None}
    return "  ".join(f"{k} {v:.4f}" if abs(v) >= 0.01 else f"{k} {v:.3g}" for k, v in shown.items())


def model_summary(model: nn.Module) -> str:
    """A line per layer, or per top-level part if there are many layers."""
    parts = [(name, part) for name, part in model.named_modules() if name and not list(part.children())]
    lines = []
    for name, part in parts if len(parts) <= 30 else model.named_children():
        size, text = sum(p.numel() for p in part.parameters()), f"{type(part).__name__}({part.extra_repr()})"
        lines.append(f"  {name:24} {text if len(text) <= 60 else text[:56] + '...)':60} {f'{size:,}' * bool(size):>11}")
    trained = sum(p.numel() for p in model.parameters() if p.requires_grad)
    total = sum(p.numel() for p in model.parameters())
    title = f"{type(model).__name__}: {total:,} parameters" + f", {trained:,} of them trained" * (trained != total)
    return "\n".join([title, *(line.rstrip() for line in lines)])


def outcome(result: dict[str, Any], folder: str) -> str:
    """The last lines of a finished run."""
    early = f", stopped by {result['stopped_by']}" * (result["stopped_by"] != "trainer.epochs")
    lines = [f"Total time {result['seconds']:.1f}s for {result['epochs']} epochs{early}"]
    lines.append(f"Result, with the weights of epoch {result['best_epoch']}:")
    for split in ("train/", "val/", "test/"):
        if line := format_metrics({k: v for k, v in result["metrics"].items() if k.startswith(split)}):
            lines.append("  " + line)
    return "\n".join([*lines, f"Run folder: {folder}"])
