"""What a run says, on the terminal and in train.log."""

import sys
from pathlib import Path
from typing import Any

from torch import nn
from tqdm import tqdm

from plainloop.base.redact import mask_values
from plainloop.runs.identity import continuation_marks

MAX_LAYERS_LISTED = 30


class Console:
    def __init__(self, log: Path, quiet: bool, total_steps: int, done_steps: int, secrets: list[str]) -> None:
        self.log = log
        self.secrets = secrets
        self.quiet = quiet
        self.bar = tqdm(
            total=total_steps,
            initial=done_steps,
            unit="step",
            leave=False,
            dynamic_ncols=True,
            file=sys.stdout,
            disable=quiet or not sys.stdout.isatty(),
        )

    def record(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8") as file:
            file.write(mask_values(text, self.secrets) + "\n")

    def say(self, text: str) -> None:
        self.record(text)
        if not self.quiet:
            self.bar.write(text, file=sys.stdout)
            sys.stdout.flush()

    def step(self, epoch: str, position: str, values: dict[str, float], seconds: float) -> None:
        """A terminal shows the values in its bar. Anything else gets a line."""
        numbers = [f"{name} {value:.4f}" for name, value in list(values.items())[:4]]
        line = "  ".join([epoch, position, *numbers, f"elapsed {seconds:.1f}s"])
        if self.bar.disable:
            self.say(line)
        else:
            self.record(line)
            self.bar.set_description_str("  ".join([epoch, *numbers]), refresh=False)

    def advance(self, done_steps: int) -> None:
        if not self.bar.disable:
            self.bar.update(done_steps - self.bar.n)


def format_metrics(metrics: dict[str, Any]) -> str:
    parts = []
    for name, value in metrics.items():
        if "/" in name and value is not None:
            parts.append(f"{name} {value:.4f}" if abs(value) >= 0.01 else f"{name} {value:.3g}")
    return "  ".join(parts)


def model_summary(model: nn.Module) -> str:
    """A line per layer, or per top-level part if there are many layers."""
    total = sum(parameter.numel() for parameter in model.parameters())
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    title = f"{type(model).__name__}: {total:,} parameters"
    if trained != total:
        title += f", {trained:,} of them trained"

    parts = [(name, part) for name, part in model.named_modules() if name and not list(part.children())]
    if len(parts) > MAX_LAYERS_LISTED:
        parts = list(model.named_children())
    lines = [title]
    if parts and model.extra_repr():
        lines.append(f"  {model.extra_repr()}")
    name_width = max((len(name) for name, _ in parts), default=0)
    for name, part in parts:
        description = f"{type(part).__name__}({part.extra_repr()})"
        if len(description) > 60:
            description = description[:56] + "...)"
        size = sum(parameter.numel() for parameter in part.parameters())
        shown_size = f"{size:,}" if size else ""
        lines.append(f"  {name:{name_width}}  {description:60} {shown_size:>11}".rstrip())
    return "\n".join(lines)


def outcome(result: dict[str, Any], folder: str) -> str:
    """The last lines of a finished run."""
    unit = "epoch" if result["epochs"] == 1 else "epochs"
    duration = f"Total time {result['seconds']:.1f}s for {result['epochs']} {unit}"
    if result["stopped_by"] != "trainer.epochs":
        duration += f", stopped by {result['stopped_by']}"
    weights = "validated after the loop" if result.get("validated_after_loop") else f"of epoch {result['best_epoch']}"
    lines = [duration, f"Result, with the weights {weights}:"]
    for split in ("train/", "val/", "test/"):
        line = format_metrics({name: value for name, value in result["metrics"].items() if name.startswith(split)})
        if line:
            lines.append(f"  {line}")
    marks = continuation_marks(result)
    if marks:
        lines.append(f"It was continued across a change, so a fresh run may differ: {'; '.join(marks)}")
    lines.append(f"Run folder: {folder}")
    return "\n".join(lines)
