"""One run, from config to result."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from plainloop.base import ranks
from plainloop.base.errors import Diverged, UserError, disk_errors
from plainloop.base.settings import Trainer
from plainloop.build import build_state, make_device, make_loop_settings
from plainloop.config.checks import check, schedule_spans_run, trainer_of
from plainloop.config.defaults import Config
from plainloop.config.instantiate import named_parameters, target_of
from plainloop.config.job import Job
from plainloop.data.pipeline.prepare import Prepared
from plainloop.data.pipeline.splits import SPLIT_RULE
from plainloop.data.spec import Spec
from plainloop.device import ALL_THREADS
from plainloop.loop import evaluate
from plainloop.metrics import MODES
from plainloop.runs import checkpoints, files
from plainloop.runs.finished import already_finished
from plainloop.runs.folder import Result, earlier_result, locked, require_same_data, require_same_run
from plainloop.runs.guards import Guards
from plainloop.runs.lineage import Lineage
from plainloop.runs.parents import Parents, noting_parents, running
from plainloop.runs.recorder import Recorder
from plainloop.runs.run import Run
from plainloop.runs.state import Checkpoint, State
from plainloop.runs.unread import arguments_read, moved_settings, refuse_ignored_epochs, refuse_unreadable
from plainloop.runs.user_log import UserLog, user_log
from plainloop.runs.validation import score
from plainloop.setup.data import load_data, takes_trained_spec
from plainloop.setup.seen import as_scored_by, unseen_by
from plainloop.training.debugging import debugging


def train(job: Job) -> Result:
    """Start the run in `job.folder`, continue it, or return its result if it has finished."""
    with disk_errors(), ranks.joined(), running(job), user_log(job) as log, ExitStack() as stack:
        if ranks.FIRST:
            stack.enter_context(locked(job.folder))
        check_job(job)
        earlier, makes_longer = ranks.from_first(lambda: earlier_run(job))
        prepared = _load_on_every_rank(job, earlier)
        if earlier:
            require_same_data(job.folder, earlier, prepared.fingerprints)
            if earlier["status"] == "diverged":
                raise Diverged(earlier["error"])
            if earlier["status"] == "finished" and not makes_longer:
                if ranks.FIRST and not job.sweep:
                    print(already_finished(job, earlier))
                return earlier
        with noting_parents(prepared.parents | (earlier or {}).get("parents", {})) as parents:
            return _train(job, prepared, earlier, parents, log)


def check_job(job: Job) -> None:
    """Everything that can be refused without reading the data."""
    check(job.config)
    refuse_ignored_epochs(job)
    refuse_unreadable(moved_settings(job), job.config, target_of("loop", job.config["loop"]))


def earlier_run(job: Job) -> tuple[Result | None, bool]:
    """The result of the run that the folder holds, and whether the job makes it longer. Refuses any other run."""
    earlier = earlier_result(job.folder)
    if earlier is None:
        return None, False
    return earlier, require_same_run(job, earlier, extendable=not schedule_spans_run(job.config["scheduler"]))


def _train(job: Job, prepared: Prepared, earlier: Result | None, parents: Parents, log: UserLog) -> Result:
    config = job.config
    fit = target_of("loop", config["loop"])
    loop_uses = arguments_read(fit)
    checkpoint = _last_checkpoint(job, earlier) if earlier else None
    # A resumed run skips downloads and init_from, unless its loop may have copied the weights that they give.
    fresh = checkpoint is None or checkpoint["loop_holds_copies"]
    spec = _spec_for(config, prepared, checkpoint)
    device = make_device(_device_settings(config["device"], earlier), spec, loop_uses)
    device.configure_process()

    trainer = trainer_of(config)
    state = build_state(config, trainer, prepared, spec, device, loop_uses, fresh)
    state.unread_settings = moved_settings(job)
    if checkpoint and earlier and not earlier.get("validated_after_loop"):
        state.data.notes += _forget_lost_best(job, checkpoint)
    _require_validation_split(state, trainer)
    loop_settings = make_loop_settings(config, spec, fresh)

    guards = Guards(state, trainer)
    recorder = Recorder(job, state, guards, checkpoint)
    del checkpoint  # so that its memory is free once it has been restored
    with recorder.recording(earlier, Lineage(job, prepared, parents, is_continued=earlier is not None)):
        log.start_writing()
        run = Run(state, recorder, guards, evaluate)
        with debugging(trainer, job.folder, recorder.say), guards.watching():
            fit(**_arguments_for(fit, run, state, trainer) | loop_settings)
            run.end()
        test_metrics = _test(job, state) if trainer.test else {}
    return recorder.finish(test_metrics)


def _arguments_for(fit: Callable[..., Any], run: Run, state: State, trainer: Trainer) -> dict[str, Any]:
    available = {
        "run": run,
        "data": state.data,
        "model": state.across_ranks(state.model),
        "criterion": state.across_ranks(state.criterion),
        "optimizer": state.optimizer,
        "scheduler": state.scheduler,
        "device": state.device,
        "trainer": trainer,
    }
    return {name: value for name, value in available.items() if name in named_parameters(fit)}


def _test(job: Job, state: State) -> dict[str, float]:
    """Score the test split, once, with the best weights."""
    if not state.data.test or not state.scorable:
        return {}
    best = ranks.from_first(lambda: checkpoints.load(job.folder, "best"))
    checkpoints.load_weights(state.model, best["model"])
    state.criterion.load_state_dict(best["criterion"])
    return score(state, state.model, state.data.test, evaluate, prefix="test/")


def _load_on_every_rank(job: Job, earlier: Result | None) -> Prepared:
    split_rule = files.split_rule_of(earlier) if earlier else SPLIT_RULE
    trained_spec = ranks.from_first(lambda: _trained_spec(job, earlier))
    prepared = _read_on_every_rank(job, split_rule, trained_spec)
    if earlier:
        return as_scored_by(job.folder, prepared)
    if job.config["init_from"]:
        return unseen_by(Path(job.config["init_from"]), prepared, job.config)
    return prepared


def _trained_spec(job: Job, earlier: Result | None) -> Spec | None:
    """The run's own if it has begun. A parent's if it was trained on a table: its weights need the same features."""
    config = job.config
    if not takes_trained_spec(config):
        return None
    own = checkpoints.stored_spec(job.folder) if earlier else None
    if own or not config["init_from"] or config["init_layers"]:
        return own
    parent = checkpoints.stored_spec(Path(config["init_from"]))
    return parent if parent and parent.table else None


def _read_on_every_rank(job: Job, split_rule: int, trained_spec: Spec | None) -> Prepared:
    """The first rank goes first, so that only it downloads or builds a cache."""
    if ranks.FIRST:
        prepared = load_data(job.config, split_rule, trained_spec, reuse=job.sweep is not None)
        ranks.from_first(lambda: prepared.fingerprints)
        return prepared
    expected: dict[str, str] = ranks.from_first(dict)
    prepared = load_data(job.config, split_rule, trained_spec)
    if prepared.fingerprints != expected:
        raise UserError(f"Rank {ranks.RANK} has read other data than rank 0. Give every node the same files.")
    return prepared


def _last_checkpoint(job: Job, earlier: Result) -> Checkpoint:
    checkpoint = ranks.from_first(lambda: checkpoints.load(job.folder, "last"))
    if job.config["accept_code_change"]:
        progress = checkpoint["progress"]
        progress["left_early"] = False  # the edited loop may go further
        if earlier.get("validated_after_loop"):  # best.pt is then no epoch's, and the edited loop may not replace it
            progress["best"] = progress["latest"]
            progress["latest_is_best"] = True
    return checkpoint


def _forget_lost_best(job: Job, checkpoint: Checkpoint) -> list[str]:
    """Without its weights, the best epoch's scores must not be reported. Returns a line for the user, if so."""
    progress = checkpoint["progress"]
    is_inside_epoch = progress["step"] > progress["latest"].get("step", 0)
    if not progress["best"] or (progress["latest_is_best"] and not is_inside_epoch):
        return []
    best_epoch = progress["best"]["epoch"]
    if ranks.from_first(lambda: checkpoints.epoch_of(job.folder, "best")) == best_epoch:
        return []
    progress["best"] = {} if is_inside_epoch else progress["latest"]
    progress["latest_is_best"] = not is_inside_epoch
    return [f"best.pt no longer holds the weights of epoch {best_epoch}, so the best epoch is chosen from here on"]


def _spec_for(config: Config, prepared: Prepared, checkpoint: Checkpoint | None) -> Spec:
    """A continued run keeps the preprocessing that it began with."""
    if checkpoint:
        return Spec(**vars(prepared.spec) | checkpoint["data"])
    takes = named_parameters(target_of("model", config["model"]))
    return replace(prepared.spec, flatten="num_features" in takes and "input_shape" not in takes)


def _device_settings(node: Config, earlier: Result | None) -> Config:
    """A continued run keeps its precision and, to stay bit-identical, its threads if this machine has them."""
    if not earlier:
        return node
    first = earlier["provenance"]
    return node | {
        "precision": first["precision"],
        "threads": node.get("threads") or min(first["threads"], ALL_THREADS),
    }


def _require_validation_split(state: State, trainer: Trainer) -> None:
    if not trainer.patience and not state.scheduler.watches_monitor:
        return
    split, _, name = (trainer.monitor or "").partition("/")
    lacks_samples = split == "val" and name in MODES and state.scorable and not state.data.val
    if lacks_samples or not trainer.monitor:
        raise UserError(
            "Early stopping and scheduler=plateau need data.val_size above 0, or trainer.monitor=train/loss."
        )
