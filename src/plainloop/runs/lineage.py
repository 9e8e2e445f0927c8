"""What a run is made of besides its config and data: the code that it has imported, and the runs that it has opened."""

from pathlib import Path

from plainloop.base.errors import UserError
from plainloop.base.imported import latest_import
from plainloop.config.job import Job
from plainloop.data.pipeline.prepare import Prepared
from plainloop.runs.code import Files, code_files
from plainloop.runs.folder import shown
from plainloop.runs.parents import Parents
from plainloop.runs.trained_on import Samples, TrainedOn, require_same_split


class Lineage:
    def __init__(self, job: Job, prepared: Prepared, parents: Parents, is_continued: bool) -> None:
        self.job = job
        self.samples = Samples(prepared, job.config)
        self.parents = parents  # grows as the run's code opens them
        self.code: Files = {}
        self.imports_seen = -1
        self.parents_seen = dict(parents) if is_continued else {}
        self.inherited = TrainedOn()  # from the parents, and from this run before it was stopped
        self.unread_samples = -1
        if is_continued:
            self.inherited = TrainedOn.read(job.folder) or TrainedOn()

    def update(self) -> bool:
        """Take in what has been imported, opened or read since the last call. Returns whether there was any."""
        has_imported = latest_import() > self.imports_seen
        if has_imported:
            self._update_code()
        new_parents = [folder for folder, digest in self.parents.items() if digest != self.parents_seen.get(folder)]
        for folder in new_parents:
            self._inherit(Path(folder).expanduser())
        self.parents_seen = dict(self.parents)
        unread_before = self.unread_samples
        self.unread_samples = self.samples.unread_training_samples()
        return has_imported or bool(new_parents) or self.unread_samples != unread_before

    def code_hashes(self) -> dict[str, str]:
        return {name: file.digest for name, file in self.code.items()}

    def _update_code(self) -> None:
        """A file stays as it was first imported, even if it is reloaded."""
        self.imports_seen = latest_import()
        imported = {name: file for name, file in self.code.items() if file.imported}
        self.code = code_files(self.job.config) | imported
        for file in self.code.values():
            opened = file.imported.opened if file.imported else {}
            for folder, run in opened.items():
                if folder not in self.parents and run.is_in_use(repr(self.job.config)):
                    self.parents[folder] = run.digest

    def _inherit(self, parent: Path) -> None:
        seen = self.samples.trained_on_by(parent)
        count = self.samples.held_out_among(seen).size
        if count:
            require_same_split(self.samples, parent, seen)
            raise UserError(
                f"This run opens {shown(parent)}, which has trained on {count:,} of this run's validation and test "
                "samples. Train that run without them, or score this one on samples that it has never seen."
            )
        self.inherited.include(seen)

    def write(self) -> None:
        self.samples.of_training(self.inherited).write(self.job.folder)
