"""The training loop. Every run goes through `fit`: read it, then change it."""

from plainloop.data.batches import Data
from plainloop.evaluation import evaluate
from plainloop.optim import gradient_norm
from plainloop.runs.recorder import Recorder
from plainloop.settings import Trainer
from plainloop.state import State


def fit(state: State, data: Data, trainer: Trainer, recorder: Recorder) -> None:
    model, criterion, optimizer, device = state.model, state.criterion, state.optimizer, state.device
    progress, schedule, average, scaler = state.progress, state.schedule, state.average, device.scaler
    forward = device.compile(model)  # the model itself, unless device.compile=true

    while not progress.stop_reason():
        model.train()
        criterion.train()
        for minibatches in data.train.steps(progress.epoch, progress.batch, trainer.accumulate):
            optimizer.zero_grad()
            for batch, share in minibatches:  # one, with a share of 1, unless gradients are accumulated
                inputs, targets = data.train.prepare(*device.move(batch))  # augment and normalise
                with device.autocast():
                    output = forward(inputs)
                    losses = criterion(output, targets, inputs)
                scaler.scale(losses["loss"] * share).backward()  # the scaler acts only at fp16
                progress.add(losses, len(targets))

            log_now = progress.step % trainer.log_every_steps == 0
            scaler.unscale_(optimizer)
            norm = gradient_norm(optimizer, trainer.clip_norm) if log_now or trainer.clip_norm else None
            scaler.step(optimizer)
            scaler.update()
            progress.step += 1
            if log_now:
                recorder.log_step(progress.batch_loss(), optimizer.param_groups[0]["lr"], norm)
            schedule.step()
            average.update(progress.step)
            recorder.save_if_due()  # every few minutes, and on Ctrl-C

        metrics = progress.training_losses()
        if data.val:
            metrics |= evaluate(average.model, criterion, data.val, device, data.metrics, "val/")
        if trainer.full_train_loss:
            metrics |= evaluate(average.model, criterion, data.train.in_order(), device, {}, "train/full_")
        progress.end_epoch(metrics)
        schedule.end_epoch(metrics.get(trainer.monitor))
        recorder.end_epoch()  # log the metrics, save last.pt and best.pt
