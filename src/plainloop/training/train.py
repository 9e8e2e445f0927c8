"""One run, from config to result."""

from contextlib import nullcontext
from typing import Any

from plainloop.base import ranks
from plainloop.base.errors import Diverged, UserError, disk_errors
from plainloop.build import assemble, make_device
from plainloop.config.checks import check, schedule_spans_run
from plainloop.config.job import Job
from plainloop.data.pipeline.prepare import Prepared
from plainloop.device import ALL_THREADS
from plainloop.loop import fit
from plainloop.runs import checkpoints
from plainloop.runs.console import outcome
from plainloop.runs.evaluation import evaluate
from plainloop.runs.folder import earlier_result, locked, require_same_data, require_same_run, shown
from plainloop.runs.recorder import Recorder
from plainloop.setup.data import load_data
from plainloop.training.debugging import debugging


def train(job: Job) -> dict[str, Any]:
    """Start the run in `job.folder`, continue it, or return its result if it has finished."""
    with disk_errors(), ranks.joined(), locked(job.folder) if ranks.FIRST else nullcontext():
        config = job.config
        check(config)
        earlier, extends = ranks.from_first(lambda: earlier_run(job))
        prepared = _load_on_every_rank(job)
        if earlier:
            require_same_data(job.folder, earlier, prepared.fingerprints)
            if earlier["status"] == "diverged":
                raise Diverged(earlier["error"])
            if earlier["status"] == "finished" and not extends:
                if ranks.FIRST and not job.sweep:
                    print(f"This run has already finished.\n{outcome(earlier, shown(job.folder))}")
                return earlier

        device = make_device(config["device"] | _kept(config["device"], earlier), prepared.spec)
        state, data = assemble(config, prepared, device, fresh=not earlier)
        trainer, recorder, scores = state.progress.trainer, Recorder(job, state, data), {}
        with recorder.recording(earlier):
            with debugging(trainer, job.folder, recorder.say):
                fit(state, data, trainer, recorder)
            if trainer.test and data.test:
                state.load_weights(ranks.from_first(lambda: checkpoints.load(job.folder, "best")))
                scores = evaluate(state.average.model, state.criterion, data.test, device, data.metrics, "test/")
        return recorder.finish(scores)


def earlier_run(job: Job) -> tuple[dict[str, Any] | None, bool]:
    """The result of the run that the folder holds, and whether the job adds epochs. Refuses any other run."""
    earlier = earlier_result(job.folder)
    return earlier, bool(earlier and require_same_run(job, earlier, extendable=not schedule_spans_run(job.config)))


def _load_on_every_rank(job: Job) -> Prepared:
    """The first rank goes first, so that only it downloads or builds a cache."""
    first = load_data(job.config, reuse=bool(job.sweep)) if ranks.FIRST else None
    expected = ranks.from_first(lambda: first and first.fingerprints)
    prepared = first or load_data(job.config)
    if prepared.fingerprints != expected:
        raise UserError(f"Rank {ranks.RANK} has read other data than rank 0. Give every node the same files.")
    return prepared


def _kept(device: dict[str, Any], earlier: dict[str, Any] | None) -> dict[str, Any]:
    """A continued run keeps its precision and, to stay bit-identical, its threads if this machine has them."""
    if not earlier:
        return {}
    first = earlier["provenance"]
    return {"precision": first["precision"], "threads": device.get("threads") or min(first["threads"], ALL_THREADS)}
