"""Mirror a run to Weights & Biases. The local files are the record, so W&B can never cost a run."""

import os
from pathlib import Path
from typing import Any, Literal

from plainloop.errors import UserError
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
        import wandb

        self.folder, self.upload = folder, upload or []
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
        self.run.log(row)

    def finish(self, summary: dict[str, Any], exit_code: int, uploads: dict[str, Any]) -> str | None:
        import wandb

        if "samples" in self.upload and uploads:
            rows = [[wandb.Image(x) if x.ndim == 3 else str(x.tolist()), y] for x, y in uploads["samples"]()]
            self.run.log({"samples": wandb.Table(columns=["input", "target"], data=rows)})
        for kind in {"weights", "code"}.intersection(self.upload, uploads):
            artifact = wandb.Artifact(f"{kind}-{self.run.id}", type="model" if kind == "weights" else "code")
            for name, path in uploads[kind].items():
                artifact.add_file(str(path), name)
            self.run.log_artifact(artifact)
        self.run.summary.update(summary)
        url = self.run.url if self.mode == "online" else None
        try:
            self.run.finish(exit_code)
        except TimeoutError:
            WandbLogger.server_down = True
            return f"W&B did not get everything. Send the rest with: {sync_command(self.folder)}"
        if self.mode == "offline":
            return f"W&B is offline. To upload this run: {sync_command(self.folder)}"
        return url and f"W&B: {url}"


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
