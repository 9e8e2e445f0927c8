"""Write a run's record: result.json, metrics.jsonl, pictures, curves.png, train.log and the W&B mirror."""

import os
import re
import secrets
import textwrap
import time
from contextlib import suppress
from typing import Any

import numpy as np
from torch import Tensor

from plainloop.base.redact import redact, redact_code, secrets_in_code
from plainloop.config.instantiate import build
from plainloop.config.job import Job, job_name
from plainloop.data.pipeline.splits import SPLIT_RULE
from plainloop.runs import checkpoints, files, pictures
from plainloop.runs.console import Console, format_metrics, model_summary
from plainloop.runs.curves import curves_png
from plainloop.runs.folder import describe, edits_since, missing_rows
from plainloop.runs.identity import continuation_marks
from plainloop.runs.lineage import Lineage
from plainloop.runs.loggers import NoLogger
from plainloop.runs.provenance import provenance
from plainloop.runs.state import Checkpoint, State

Result = dict[str, Any]


class Writer:
    def __init__(
        self, job: Job, state: State, earlier: Result | None, checkpoint: Checkpoint | None, lineage: Lineage
    ) -> None:
        """Begin the record, or cut the `earlier` run's back to its `checkpoint`."""
        self.job = job
        self.folder = job.folder
        self.lineage = lineage
        self.data = state.data
        self.progress = state.progress

        lineage.update()
        origin, diff = provenance(job, state.device, lineage.code)
        facts = self._facts(origin, earlier)
        facts["parameters"] = sum(parameter.numel() for parameter in state.model.parameters())
        rows = self._rows_up_to(checkpoint) if checkpoint else []
        self.logger = self._start_logger(facts, state.device.precision)
        self.result = describe(job, **facts)
        lineage.write()
        if diff:
            name = f"code-step{self.progress.step}.diff" if earlier else "code.diff"
            files.write_atomic(self.folder / name, diff)
        files.write_atomic(self.folder / "metrics.jsonl", "".join(files.json_line(row) for row in rows))
        if earlier and earlier.get("id") != facts["id"]:
            for row in rows:
                self.logger.log(row)

        self.console = Console(
            self.folder / "train.log", bool(job.sweep), self.progress.total_steps, self.progress.step, job.secrets
        )
        lines = self._opening_lines(state, continues=earlier is not None) + missing_rows(rows, self.progress.epoch)
        self.console.say("\n".join(lines))

    def _facts(self, origin: dict[str, Any], earlier: Result | None) -> Result:
        monitor = self.progress.monitor
        if monitor and monitor.startswith("val/") and not self.data.val:
            monitor = None
        splits = {"train": self.data.train, "val": self.data.val, "test": self.data.test}
        facts: Result = {
            "id": self._run_id(),
            "inode": self.folder.stat().st_ino,
            "choices": self.job.choices,
            "setting": job_name(override for override in self.job.overrides if not override.startswith("seed=")),
            "monitor": monitor,
            "samples": {name: len(split.rows) for name, split in splits.items()},
            "split_rule": SPLIT_RULE,
            "split_notes": self.data.split_notes,
            "provenance": origin,
            "parents": dict(self.lineage.parents),
            "fingerprints": self.data.fingerprints | {"code": self.lineage.code_hashes()},
        }
        if not earlier:
            return facts

        step = self.progress.step
        facts |= {key: earlier[key] for key in ("choices", "provenance", "setting")}
        facts["split_rule"] = files.split_rule_of(earlier)
        facts["resumes"] = [*earlier.get("resumes", []), origin | {"step": step}]
        facts["edits"] = list(earlier.get("edits", []))
        edits = edits_since(self.job, earlier)
        if edits:
            facts["edits"].append({"step": step, "what": edits})
        for name, digest in earlier["fingerprints"]["code"].items():
            if name not in edits:  # perhaps only its first epochs have loaded this file
                facts["fingerprints"]["code"].setdefault(name, digest)
        return facts

    def _run_id(self) -> str:
        """One id for the folder's whole life. Under `wandb agent`, the agent has chosen it."""
        stored = files.read_result(self.folder) if (self.folder / "result.json").exists() else {}
        if "id" in stored:
            if stored.get("inode") == self.folder.stat().st_ino:
                return stored["id"]
            if (self.folder / "wandb").exists():  # this is a copy: syncing these would overwrite the original's run
                (self.folder / "wandb").rename(self.folder / f"wandb-{secrets.token_hex(3)}")
        if "WANDB_SWEEP_ID" in os.environ and os.environ.get("WANDB_RUN_ID"):
            return os.environ["WANDB_RUN_ID"]
        return secrets.token_hex(5)

    def _start_logger(self, facts: Result, precision: str) -> NoLogger:
        config = redact(self.job.config, self.job.secrets)
        config |= {"choices": facts["choices"], "setting": facts["setting"], "precision": precision}
        return build(
            "logger",
            self.job.config["logger"],
            folder=self.folder,
            run_id=facts["id"],
            name=self.folder.name,
            config=config,
            sweep=self.job.sweep.name if self.job.sweep else None,
        )

    def _rows_up_to(self, checkpoint: Checkpoint) -> list[dict[str, Any]]:
        """Also redoes what a kill may have cut off just after last.pt: best.pt, and the epoch's row."""
        progress = self.progress
        rows = files.read_metrics(self.folder)
        rows = [row for row in rows if row["step"] <= progress.step and row.get("epoch", 0) <= progress.epoch]
        if not progress.inside_epoch:
            epochs = [row.get("epoch") for row in rows]
            if progress.epoch in epochs:
                rows = rows[: epochs.index(progress.epoch) + 1]  # the lines below the loop will run again
            else:
                rows.append(progress.latest | {"epoch_seconds": checkpoint["epoch_seconds"]})
            if progress.latest_is_best:
                checkpoints.save(self.folder, checkpoint, ["best"])
        return rows

    def _opening_lines(self, state: State, continues: bool) -> list[str]:
        progress = self.progress
        lines = [model_summary(state.model), *self.data.notes, *self.data.split_notes, f"Device: {state.device}"]
        if progress.max_steps or progress.val_every_steps:
            every = min(progress.val_every_steps or progress.steps_per_pass, progress.total_steps)
            passes = progress.total_steps / progress.steps_per_pass
            lines.append(f"Steps: {progress.total_steps:,} ({passes:.3g} passes), with an epoch row every {every:,}")
        if not state.scheduler.is_constant:
            lines.append(f"Scheduler: {state.scheduler}")
        if continues and progress.val_every_steps:
            lines.append(f"Continuing after {progress.step} steps")
        elif continues:
            lines.append(f"Continuing after {progress.passes} epochs and {progress.batch} batches")
        return lines

    def record_lineage(self) -> None:
        """A loop may open its teacher, or import a module, after result.json is first written."""
        if self.lineage.update():
            self.result["parents"] = dict(self.lineage.parents)
            self.result["fingerprints"]["code"] |= self.lineage.code_hashes()
            self.lineage.write()
            files.write_result(self.folder, self.result)

    def log(self, row: dict[str, Any]) -> None:
        with (self.folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(files.json_line(row))
        self.logger.log(row)

    def log_step(self, logged: dict[str, float], measured: dict[str, float], seconds: float) -> None:
        """What the loop logs replaces what `run` measured: a loop that clips knows the norm before clipping."""
        progress = self.progress
        self.log({"step": progress.step} | {f"batch/{name}": value for name, value in (measured | logged).items()})
        epoch = f"epoch {progress.epoch + 1}/{progress.total_epochs}"
        if progress.max_steps or progress.val_every_steps:
            position = f"step {progress.step}/{progress.total_steps}"
        else:
            position = f"batch {progress.batch}/{progress.batches_per_pass}"
        self.console.step(epoch, position, {"loss": logged["loss"]} if "loss" in logged else logged, seconds)

    def log_epoch(self, seconds: float) -> None:
        progress = self.progress
        self.log(progress.latest | {"epoch_seconds": seconds})
        brief = dict(progress.latest)
        if progress.monitor != "val/balanced_accuracy":
            brief.pop("val/balanced_accuracy", None)
        self.console.say(f"epoch {progress.epoch}/{progress.total_epochs}  {format_metrics(brief)}  {seconds:.2f}s")

    def log_images(self, name: str, images: Tensor | np.ndarray) -> None:
        path = pictures.save_images(self.folder, name, self.progress.step, images)
        self.logger.log_image(name, path, self.progress.step)

    def log_text(self, name: str, text: str) -> None:
        pictures.save_text(self.folder, name, self.progress.step, text)
        printable = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", text)  # a terminal would obey the others
        self.console.say(f"{name}:\n{textwrap.indent(printable, '  ')}")
        self.logger.log_text(name, text, self.progress.step)

    def log_histogram(self, name: str, values: Tensor | np.ndarray) -> None:
        counts, edges = pictures.save_histogram(self.folder, name, self.progress.step, values)
        self.logger.log_histogram(name, counts, edges, self.progress.step)

    def end(self, exit_code: int, test_metrics: dict[str, float], **facts: Any) -> Result:
        best = self.progress.best
        metrics = files.finite({name: value for name, value in best.items() if "/" in name} | test_metrics)
        self.result |= {"metrics": metrics, "best_epoch": best.get("epoch"), "epochs": self.progress.epoch, **facts}
        if best:
            self.result["monitor"] = self.progress.monitor if self.progress.monitor in best else None
        self.result["ended"] = time.strftime("%Y-%m-%d %H:%M:%S %z")
        self.console.bar.close()
        try:
            files.write_atomic(self.folder / "curves.png", curves_png(files.read_metrics(self.folder), self.result))
            files.write_result(self.folder, self.result)
        finally:
            summary = best | metrics | {"status": self.result["status"]}
            marks = continuation_marks(self.result)
            if marks:
                summary["continued"] = "; ".join(marks)
            note = self.logger.finish(summary, exit_code, {} if exit_code else self._uploads())
            if note:
                with suppress(OSError):
                    self.console.say(note)
        return self.result

    def _uploads(self) -> dict[str, Any]:
        """What the logger may be asked to upload."""
        return {
            "samples": self.data.examples,
            "weights": files.checkpoint_path(self.folder, "best"),
            "code": self._code_to_upload,
        }

    def _code_to_upload(self) -> dict[str, str]:
        texts = {}
        for name, file in self.lineage.code.items():
            texts[name] = redact_code(file.text.decode(errors="replace"), self.job.secrets + secrets_in_code(file.text))
        return texts
