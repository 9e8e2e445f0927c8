"""One run, from config to result."""

from typing import Any

from plainloop.assemble import assemble, load_data, make_device
from plainloop.checks import check, schedule_spans_run
from plainloop.debugging import debugging
from plainloop.device import ALL_THREADS
from plainloop.errors import Diverged, disk_errors
from plainloop.evaluation import evaluate
from plainloop.job import Job
from plainloop.loop import fit
from plainloop.runs import checkpoints
from plainloop.runs.console import outcome
from plainloop.runs.folder import earlier_result, locked, require_same_data, require_same_run, shown
from plainloop.runs.recorder import Recorder


def train(job: Job) -> dict[str, Any]:
    """Start the run in `job.folder`, continue it, or return its result if it has finished."""
    config = job.config
    with disk_errors(), locked(job.folder):
        check(config)
        earlier = earlier_result(job.folder)
        extends = earlier and require_same_run(job, earlier, extendable=not schedule_spans_run(config))
        prepared = load_data(config, reuse=bool(job.sweep))
        if earlier:
            require_same_data(job.folder, earlier, prepared.fingerprints)
            if earlier["status"] == "diverged":
                raise Diverged(earlier["error"])
            if earlier["status"] == "finished" and not extends:
                if not job.sweep:
                    print(f"This run has already finished.\n{outcome(earlier, shown(job.folder))}")
                return earlier

        device = make_device(config["device"] | _kept(config["device"], earlier), prepared.spec)
        state, data = assemble(config, prepared, device, fresh=not earlier)
        trainer, recorder = state.progress.trainer, Recorder(job, state, data)
        with recorder.recording(earlier):
            with debugging(trainer, job.folder, recorder.console.say):
                fit(state, data, trainer, recorder)
            if not (trainer.test and data.test):
                return recorder.finish({})
            state.model.load_state_dict(checkpoints.load(job.folder, "best")["model"])
            return recorder.finish(evaluate(state.model, state.criterion, data.test, device, data.metrics, "test/"))


def _kept(device: dict[str, Any], earlier: dict[str, Any] | None) -> dict[str, Any]:
    """A continued run keeps its precision and, to stay bit-identical, its threads if this machine has them."""
    if not earlier:
        return {}
    first = earlier["provenance"]
    return {"precision": first["precision"], "threads": device.get("threads") or min(first["threads"], ALL_THREADS)}
