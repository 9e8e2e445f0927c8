"""What your code says through Python's `logging` goes to the terminal and to train.log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from plainloop.base import ranks
from plainloop.base.redact import mask_values
from plainloop.config.job import Job

LAYOUT = "[%(asctime)s][%(name)s][%(levelname)s] - %(message)s"  # as in any Hydra app


class UserLog(logging.Handler):
    """It leaves the terminal or the file to a handler that has it already, such as one of hydra/job_logging."""

    def __init__(self, job: Job, others: list[logging.Handler]) -> None:
        super().__init__(logging.NOTSET if ranks.FIRST else logging.WARNING)
        self.setFormatter(logging.Formatter(LAYOUT))
        self.secrets = job.secrets
        self.path = job.folder / "train.log"
        self.prints = not any(type(other) is logging.StreamHandler for other in others)
        self.writes = ranks.FIRST and not any(getattr(other, "baseFilename", "") == str(self.path) for other in others)
        self.unwritten: list[str] = []
        self.has_folder = False  # until the run starts, the folder may turn out to be another run's

    def emit(self, record: logging.LogRecord) -> None:
        try:
            line = mask_values(self.format(record), self.secrets)
            if self.prints:
                tqdm.write(line, file=sys.stdout)  # above the progress bar
                sys.stdout.flush()
            if self.writes:
                self.unwritten.append(line + "\n")
                self._write()
        except Exception:
            self.handleError(record)  # a slip in a logging call is shown, and never ends a run

    def start_writing(self) -> None:
        self.has_folder = True
        self._write()

    def _write(self) -> None:
        if self.has_folder and self.unwritten:
            with self.path.open("a", encoding="utf-8") as file:
                file.writelines(self.unwritten)
            self.unwritten.clear()


@contextmanager
def user_log(job: Job) -> Iterator[UserLog]:
    root = logging.getLogger()
    level = root.level
    handler = UserLog(job, root.handlers)
    root.addHandler(handler)
    if level == logging.WARNING:  # Python's default, so nobody has chosen it
        root.setLevel(logging.INFO)
    try:
        yield handler
    finally:
        root.removeHandler(handler)
        root.setLevel(level)
