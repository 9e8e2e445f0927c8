"""Mirror a run to Weights & Biases. The local files are the record, so W&B can never cost a run."""

import html
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from plainloop.base.errors import UserError
from plainloop.base.imports import quick_imports
from plainloop.config.instantiate import checked, derives_from, target_of
from plainloop.runs.folder import shown
from plainloop.runs.wandb_server import giving_up_if_dead, is_answering

if TYPE_CHECKING:
    import numpy as np
    import wandb

FINISH_TIMEOUT_S = 600  # for a server that answers, but never takes an upload
Mode = Literal["auto", "online", "offline", "disabled"]
Tag = Annotated[str, Field(min_length=1, max_length=64)]  # W&B's limits


class NoLogger:
    """Shows what a logger must offer."""

    def log(self, row: dict[str, Any]) -> None:
        pass

    def log_image(self, name: str, path: Path, step: int) -> None:
        pass

    def log_text(self, name: str, text: str, step: int) -> None:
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
        tags: list[Tag | int] | None = None,
        upload: list[Literal["samples", "weights", "code"]] | None = None,
    ) -> None:
        os.environ["WANDB_SILENT"] = "true"  # also keeps login() off the network
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        with quick_imports():
            import wandb

        self.folder = folder
        self.upload = upload or []
        self.trouble = ""
        self.names_logged: set[str] = set()
        try:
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
                tags=all_tags(tags or []),
                settings=client_settings(),
                reinit="create_new" if wandb.run else "default",  # a notebook's own run goes on beside this one
            )
            self.run = self._start(start)
        except (wandb.errors.Error, ValueError) as error:
            reason = " ".join(str(error).partition("For further information")[0].split())
            raise UserError(f"W&B refused the logger's settings or a WANDB_ variable: {reason[:300]}") from None

    def _start(self, start: Callable[..., "wandb.Run"]) -> "wandb.Run":
        import wandb

        if self.mode == "online":
            try:
                if not is_answering():
                    raise ConnectionError("the server does not answer")
                return start(mode="online")
            except (wandb.errors.Error, ConnectionError) as error:
                print(f"W&B did not start online, so this run is logged offline: {str(error).splitlines()[0]}")
                WandbLogger.server_down = True
                self.mode = "offline"
                wandb.teardown()  # the failed attempt still holds the run's id
        return start(mode=self.mode)

    def log(self, row: dict[str, Any]) -> None:
        """W&B's own step cannot go back after a resume, so ours is the x axis. What you log yourself keeps W&B's."""
        with self._noting_trouble():
            for name in sorted(row.keys() - self.names_logged - {"step"}):
                self.run.define_metric(name, step_metric="step")
            self.names_logged.update(row)
            self.run.log(row)

    def log_image(self, name: str, path: Path, step: int) -> None:
        import wandb

        with self._noting_trouble():
            self.log({"step": step, f"pictures/{name}": wandb.Image(str(path))})

    def log_text(self, name: str, text: str, step: int) -> None:
        import wandb

        page = f"<pre>{html.escape(text)}</pre>"
        with self._noting_trouble():
            self.log({"step": step, f"texts/{name}": wandb.Html(page, data_is_not_path=True)})

    def log_histogram(self, name: str, counts: "np.ndarray", edges: "np.ndarray", step: int) -> None:
        import wandb

        with self._noting_trouble():
            self.log({"step": step, f"histograms/{name}": wandb.Histogram(np_histogram=(counts, edges))})

    def finish(self, summary: dict[str, Any], exit_code: int, uploads: dict[str, Any]) -> str | None:
        import wandb

        url = self.run.url if self.mode == "online" else None
        with self._noting_trouble(), giving_up_if_dead() if self.mode == "online" else nullcontext():
            with self._noting_trouble():
                self.run.summary.update(summary)
                for kind, content in uploads.items():
                    if kind in self.upload:
                        self._upload(kind, content)
            self.run.finish(exit_code)
        if self.trouble:
            with suppress(Exception):
                wandb.teardown()  # its process may be gone, and the next run then needs a new one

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
            is_own_limit = isinstance(error, TimeoutError) and "WANDB_FINISH_TIMEOUT" not in os.environ
            if is_own_limit or isinstance(error, ConnectionError):
                WandbLogger.server_down = True


def is_wandb(node: dict[str, Any]) -> bool:
    return derives_from(target_of("logger", node), WandbLogger)


def ignore_own_wandb_calls(node: dict[str, Any]) -> None:
    """Under torchrun, only the first rank has a W&B run, but every rank comes to the loop's `wandb.log`."""
    if is_wandb(node):
        with quick_imports():
            import wandb
        wandb.init(mode="disabled")


def all_tags(tags: list[str | int]) -> list[str]:
    """W&B would drop those of WANDB_TAGS in favour of ours."""
    texts = [str(tag) for tag in tags]
    if os.environ.get("WANDB_TAGS"):
        texts += checked("WANDB_TAGS", os.environ["WANDB_TAGS"].split(","), list[Tag])
    return list(dict.fromkeys(texts))


def client_settings() -> dict[str, Any]:
    return {
        "finish_timeout": os.environ.get("WANDB_FINISH_TIMEOUT", FINISH_TIMEOUT_S),
        "finish_timeout_raises": True,
        "console": "off",  # the rest would upload the command line, output, code and the machine's details
        "save_code": False,
        "disable_git": True,
        "x_disable_meta": True,
        "x_save_requirements": False,
    }


def sync_command(folder: Path, patterns: Sequence[str] = ("wandb/*run-*",)) -> str:
    """`wandb sync` does not search a folder, and skips a run that started online unless it is told not to."""
    words = ["wandb sync"]
    if any(run.name.startswith("run-") for pattern in patterns for run in folder.glob(pattern)):
        words.append("--no-skip-online")
    words += [f"{shown(folder)}/{pattern}" for pattern in patterns if any(folder.glob(pattern))]
    return " ".join(words)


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
