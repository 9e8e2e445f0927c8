"""Mirror a run to Weights & Biases. The local files are the record, so W&B can never cost a run."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from plainloop.base.errors import UserError
from plainloop.base.imports import quick_imports
from plainloop.runs.folder import shown

START_TIMEOUT_S, FINISH_TIMEOUT_S = 5, 12
Mode = Literal["auto", "online", "offline", "disabled"]


class NoLogger:
    """Shows what a logger must offer."""

    def log(self, row: dict[str, Any]) -> None:
        pass

    def finish(self, summary: dict[str, Any], exit_code: int, uploads: dict[str, Any]) -> str | None:
        """Returns a line for the user."""
        return None


class WandbLogger:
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

        self.folder, self.upload, self.trouble = folder, upload or [], ""
        self.mode = choose_mode(mode)
        settings = {
            "init_timeout": START_TIMEOUT_S,
            "finish_timeout": FINISH_TIMEOUT_S,
            "finish_timeout_raises": True,
            "console": "off",  # the rest would upload the command line, output, code and the machine's details
            "save_code": False,
            "disable_git": True,
            "x_disable_meta": True,
            "x_save_requirements": False,
        }
        options: dict[str, Any] = {"dir": folder, "id": run_id, "resume": "allow", "name": name, "config": config}
        options |= {"project": project, "entity": entity, "group": group or sweep, "tags": [*map(str, tags or [])]}
        try:
            self.run = wandb.init(mode=self.mode, settings=settings, **options)
        except wandb.errors.Error as error:
            if self.mode != "online":
                raise UserError(f"W&B refused the logger's settings: {error}") from None
            print(f"W&B did not start online, so this run is logged offline: {str(error).splitlines()[0]}")
            WandbLogger.server_down, self.mode = True, "offline"
            wandb.teardown()  # the failed attempt still holds the run's id
            self.run = wandb.init(mode="offline", settings=settings, **options)
        self.run.define_metric("*", step_metric="step")  # W&B's own step cannot go back after a resume

    def log(self, row: dict[str, Any]) -> None:
        with self._surviving():
            self.run.log(row)

    def finish(self, summary: dict[str, Any], exit_code: int, uploads: dict[str, Any]) -> str | None:
        url = self.run.url if self.mode == "online" else None
        with self._surviving():
            self.run.summary.update(summary)
            self._upload({kind: content for kind, content in uploads.items() if kind in self.upload})
        with self._surviving():
            self.run.finish(exit_code)
        if self.trouble:
            return f"W&B did not get everything ({self.trouble}). Send the rest with: {sync_command(self.folder)}"
        if self.mode == "offline":
            return f"W&B is offline. To upload this run: {sync_command(self.folder)}"
        return url and f"W&B: {url}"

    def _upload(self, uploads: dict[str, Any]) -> None:
        import wandb

        for kind, content in uploads.items():
            if kind == "samples":
                rows = [[wandb.Image(x) if x.ndim == 3 else str(x.tolist()), label] for x, label in content()]
                self.run.log({"samples": wandb.Table(columns=["input", "target"], data=rows)})
                continue
            artifact = wandb.Artifact(f"{kind}-{self.run.id}", type="model" if kind == "weights" else "code")
            for name, path in content.items():
                artifact.add_file(str(path), name)
            self.run.log_artifact(artifact)

    @contextmanager
    def _surviving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the client raises many kinds, for a dead server or its own dead process
            self.trouble = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:120]}"
            WandbLogger.server_down |= isinstance(error, TimeoutError)


def sync_command(folder: Path) -> str:
    """`wandb sync` does not search a folder, and skips a run that started online unless it is told not to."""
    online = any(folder.glob("wandb/run-*"))
    return f"wandb sync {'--no-skip-online ' * online}{shown(folder / 'wandb')}/*run-*"


def choose_mode(mode: Mode) -> Literal["online", "offline", "disabled"]:
    import wandb

    if mode == "auto" and os.environ.get("WANDB_MODE") == "disabled":
        return "disabled"
    if mode in ("offline", "disabled"):
        return mode
    try:
        logged_in = wandb.login(prompt=False, verify=False)
    except wandb.errors.Error as error:
        raise UserError(
            f"The W&B login is not usable: {error} Run `wandb login`, or add logger.mode=offline."
        ) from None
    if mode == "online" and not logged_in:
        raise UserError("logger.mode=online needs a W&B login. Run `wandb login`, and leave WANDB_MODE unset.")
    return "online" if logged_in and not WandbLogger.server_down else "offline"
