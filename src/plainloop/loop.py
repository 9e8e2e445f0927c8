"""The training loop and the evaluation loop. Read them, then change them: docs/change-the-loop.md shows how."""

import torch
from torch.nn import Module
from torch.nn.utils import clip_grad_norm_
from torch.optim import Optimizer

from plainloop.base.settings import Trainer
from plainloop.data.pipeline.batches import Data, Split
from plainloop.device import Device, without_tf32
from plainloop.losses import ScalarLoss
from plainloop.optim import WarmupScheduler, WeightAverage, parameters_of
from plainloop.runs.run import Run
from plainloop.runs.scores import Evaluation, Scorer, keeping_modes


def fit(run: Run, data: Data, model: Module, criterion: ScalarLoss, optimizer: Optimizer,
        scheduler: WarmupScheduler, device: Device, trainer: Trainer) -> None:  # fmt: skip
    fp16 = device.precision == "fp16"
    if trainer.ema_decay:
        average = run.add("average", WeightAverage(model, trainer.ema_decay))

    for epoch in run.epochs():  # from where a stopped run left off
        model.train()
        for inputs, targets in run.batches(data.train):  # on the device, augmented; may save between two
            with device.autocast():
                output = model(inputs)
                loss = criterion(output, targets)
            run.log(loss=loss)

            if run.starts_step:  # every batch does, unless gradients accumulate
                optimizer.zero_grad()
            if trainer.accumulate > 1:
                loss = loss * run.batch_share
            if fp16:
                loss = device.scaler.scale(loss)  # keeps small gradients from rounding to 0
            loss.backward()
            if not run.ends_step:
                continue

            if fp16:
                device.scaler.unscale_(optimizer)
            if trainer.clip_norm:
                norm = clip_grad_norm_(parameters_of(optimizer), trainer.clip_norm)
                run.log(grad_norm=norm)
            if fp16:
                device.scaler.step(optimizer)  # skips the step if a gradient overflowed
                device.scaler.update()
            else:
                optimizer.step()
            scheduler.step()
            if trainer.ema_decay:
                average.update(run.step)

        run.validate(average.model if trainer.ema_decay else model)  # calls evaluate(), and keeps the best weights


def evaluate(model: Module, criterion: ScalarLoss, split: Split) -> Evaluation:
    """Score a split in float32, with every sample weighted equally."""
    scorer = Scorer(split.spec, split.metrics, split.report)
    with keeping_modes(model, criterion), torch.no_grad(), without_tf32():
        model.eval()
        criterion.eval()
        for inputs, targets in split.for_this_rank():  # all of it, unless under torchrun
            output = model(inputs)
            losses = criterion.parts(output, targets, inputs)
            scorer.add(losses, output, targets)
    return scorer.result()
