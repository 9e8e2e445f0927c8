"""The training loop. Every run goes through `fit`: read it, then change it."""

from torch import Tensor

from plainloop.base import ranks
from plainloop.base.settings import Trainer
from plainloop.data.pipeline.batches import Batch, Data
from plainloop.optim import gradient_norm
from plainloop.runs.compiled import compiled
from plainloop.runs.evaluation import evaluate
from plainloop.runs.recorder import Recorder
from plainloop.runs.state import State


def fit(state: State, data: Data, trainer: Trainer, recorder: Recorder) -> None:
    criterion, optimizer, device, scaler = state.criterion, state.optimizer, state.device, state.device.scaler
    progress, schedule, average = state.progress, state.schedule, state.average
    model = ranks.average_gradients(state.model, criterion)  # the model itself, unless under torchrun

    @compiled(state, data.train, recorder.say)  # only with device.compile=true
    def backward(batch: Batch, share: float) -> dict[str, Tensor]:
        inputs, targets = data.train.prepare(*batch)  # augment and normalise
        with device.autocast():
            losses = criterion(model(inputs), targets, inputs)
        device.scaled(losses["loss"], share).backward()
        return {name: loss.detach() for name, loss in losses.items()}

    while not progress.stop_reason():
        model.train()
        criterion.train()
        for minibatches in data.train.steps(progress.epoch, progress.batch, trainer.accumulate):
            optimizer.zero_grad()
            for batch, share, samples in minibatches:  # just one, with a share of 1, unless gradients accumulate
                progress.add(backward(device.move(batch), share), samples)

            log_now = progress.step % trainer.log_every_steps == 0
            scaler.unscale_(optimizer)
            norm = gradient_norm(optimizer, trainer.clip_norm) if log_now or trainer.clip_norm else None
            scaler.step(optimizer)  # optimizer.step()
            scaler.update()
            progress.step += 1
            if log_now:
                recorder.log_step(progress.batch_loss(), optimizer.param_groups[0]["lr"], norm)
            schedule.step()
            average.update(progress.step)
            recorder.save_if_due()  # every few minutes, and on Ctrl-C

        metrics = progress.training_losses()
        if data.val:  # evaluate() calls model.eval() and runs under no_grad
            metrics |= evaluate(average.model, criterion, data.val, device, data.metrics, "val/")
        if trainer.full_train_loss:
            metrics |= evaluate(average.model, criterion, data.train.unaugmented(), device, {}, "train/full_")
        progress.end_epoch(metrics)
        schedule.end_epoch(metrics.get(trainer.monitor))
        recorder.end_epoch()  # log the metrics, save last.pt and best.pt
