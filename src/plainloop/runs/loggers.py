"""Mirror a run to Weights & Biases. The local files are the record, so W&B can never cost a run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from plainloop.base.errors import UserError
from plainloop.base.imports import quick_imports
from plainloop.runs.folder import shown

if TYPE_CHECKING:
    import numpy as np

START_TIMEOUT_S = 5
FINISH_TIMEOUT_S = 12
Mode = Literal["auto", "online", "offline", "disabled"]


class NoLogger:
    """Shows what a logger must offer."""

    def log(self, row: dict[str, Any]) -> None:
        pass

    def log_image(self, name: str, path: Path, step: int) -> None:
        pass

    def log_histogram(self, name: str, counts: "np.ndarray", edges: "np.ndarray", step: int) -> None:
        pass

    def finish(self, summary: dict[str, Any], exit_code: int, uploads: dict[str, Any]) -> str | None:
        """Returns a line for the user."""
        return None


class WandbLogger(NoLogger):
    server_down = False  # remembered, so that the later jobs of a sweep do not wait again

    def __init__(
        self,
        folder: Path,
        run_id: str,
        name: str,
        config: dict[str, Any],
        sweep: str | None = None,
        mode: Mode = "auto",
        project: str = "plainloop",
        entity: str | None = None,
        group: str | None = None,
        tags: list[str | int] | None = None,
        upload: list[Literal["samples", "weights", "code"]] | None = None,
    ) -> None:
        os.environ["WANDB_SILENT"] = "true"  # also keeps login() off the network
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        with quick_imports():
            import wandb

        self.folder = folder
        self.upload = upload or []
        self.trouble = ""
        self.mode = choose_mode(mode)
        start = partial(
            wandb.init,
            dir=folder,
            id=run_id,
            resume="allow",
            name=name,
            config=config,
            project=str(project),
            entity=entity,
            group=str(group) if group else sweep,
            tags=[str(tag) for tag in tags or []],
            settings=client_settings(),
        )
        try:
            self.run = start(mode=self.mode)
        except wandb.errors.Error as error:
            if self.mode != "online":
                raise UserError(f"W&B refused the logger's settings: {error}") from None
            print(f"W&B did not start online, so this run is logged offline: {str(error).splitlines()[0]}")
            WandbLogger.server_down = True
            self.mode = "offline"
            wandb.teardown()  # the failed attempt still holds the run's id
            self.run = start(mode="offline")
        self.run.define_metric("*", step_metric="step")  # W&B's own step cannot go back after a resume

    def log(self, row: dict[str, Any]) -> None:
        with self._noting_trouble():
            self.run.log(row)

    def log_image(self, name: str, path: Path, step: int) -> None:
        import wandb

        with self._noting_trouble():
            self.run.log({"step": step, f"pictures/{name}": wandb.Image(str(path))})

    def log_histogram(self, name: str, counts: "np.ndarray", edges: "np.ndarray", step: int) -> None:
        import wandb

        with self._noting_trouble():
            self.run.log({"step": step, f"histograms/{name}": wandb.Histogram(np_histogram=(counts, edges))})

    def finish(self, summary: dict[str, Any], exit_code: int, uploads: dict[str, Any]) -> str | None:
        url = self.run.url if self.mode == "online" else None
        with self._noting_trouble():
            self.run.summary.update(summary)
            for kind, content in uploads.items():
                if kind in self.upload:
                    self._upload(kind, content)
        with self._noting_trouble():
            self.run.finish(exit_code)

        if self.trouble:
            return f"W&B did not get everything ({self.trouble}). Send the rest with: {sync_command(self.folder)}"
        if self.mode == "offline":
            return f"W&B is offline. To upload this run: {sync_command(self.folder)}"
        return f"W&B: {url}" if url else None

    def _upload(self, kind: str, content: Any) -> None:
        """The content is a path for "weights". For the others it is a function that gives samples or texts."""
        import wandb

        if kind == "samples":
            table = wandb.Table(columns=["input", "target"])
            for sample, label in content():
                table.add_data(wandb.Image(sample) if sample.ndim == 3 else str(sample.tolist()), label)
            self.run.log({"samples": table})
            return
        artifact = wandb.Artifact(f"{kind}-{self.run.id}", type="model" if kind == "weights" else "code")
        if kind == "weights":
            artifact.add_file(str(content))
        else:
            for name, text in content().items():
                with artifact.new_file(name.replace("../", "up/"), "w", encoding="utf-8") as file:
                    file.write(text)
        self.run.log_artifact(artifact)

    @contextmanager
    def _noting_trouble(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client raises many kinds, for a dead server or its own dead process
            first_line, _, _ = str(error).strip().partition("\n")
            self.trouble = f"{type(error).__name__}: {first_line[:120]}"
            if isinstance(error, TimeoutError):
                WandbLogger.server_down = True


def client_settings() -> dict[str, Any]:
    return {
        "init_timeout": START_TIMEOUT_S,
        "finish_timeout": FINISH_TIMEOUT_S,
        "finish_timeout_raises": True,
        "console": "off",  # the rest would upload the command line, output, code and the machine's details
        "save_code": False,
        "disable_git": True,
        "x_disable_meta": True,
        "x_save_requirements": False,
    }


def sync_command(folder: Path) -> str:
    """`wandb sync` does not search a folder, and skips a run that started online unless it is told not to."""
    runs = f"{shown(folder / 'wandb')}/*run-*"
    if any(folder.glob("wandb/run-*")):
        return f"wandb sync --no-skip-online {runs}"
    return f"wandb sync {runs}"


def choose_mode(mode: Mode) -> Literal["online", "offline", "disabled"]:
    import wandb

    if mode == "auto" and os.environ.get("WANDB_MODE") == "disabled":
        return "disabled"
    if mode in ("offline", "disabled"):
        return mode
    try:
        logged_in = wandb.login(prompt=False, verify=False)
    except wandb.errors.Error as error:
        mend = "Run `wandb login`, or add logger.mode=offline."
        raise UserError(f"The W&B login is not usable: {error} {mend}") from None
    if mode == "online" and not logged_in:
        raise UserError("logger.mode=online needs a W&B login. Run `wandb login`, and leave WANDB_MODE unset.")
    return "online" if logged_in and not WandbLogger.server_down else "offline"
