"""Knowledge distillation (Hinton, Vinyals and Dean, 2015): a student learns from a finished run's probabilities.

python -m src.train model=cnn name=teacher
python -m src.train --config-dir examples/distillation/conf loop=distillation loop.teacher=outputs/teacher
"""

import torch
from torch.nn.functional import kl_div

import plainloop
from plainloop.base.errors import UserError


def fit(run, data, model, criterion, optimizer, scheduler, device, teacher, temperature, teacher_share):
    teacher = run.add("teacher", load_teacher(teacher, data))
    scaler = device.scaler  # does nothing unless device.precision=fp16

    for epoch in run.epochs():
        model.train()
        for inputs, targets in run.batches(data.train):
            with device.autocast():
                logits = model(inputs)
                with torch.no_grad():
                    teacher_logits = teacher(inputs)
                label_loss = criterion(logits, targets)
            teacher_loss = soft_loss(logits, teacher_logits, temperature)
            loss = teacher_share * teacher_loss + (1 - teacher_share) * label_loss

            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            run.log(loss=loss, label_loss=label_loss, teacher_loss=teacher_loss)
        run.validate(model)


def load_teacher(folder, data):
    trained = plainloop.load(folder)  # the run is refused if the teacher has trained on its val or test samples
    if trained.spec != data.spec:
        raise UserError(f"{folder} takes its inputs scaled or shaped otherwise. Use its data settings.")
    return trained.model.requires_grad_(False)  # it is in eval mode, and nothing here changes that


def soft_loss(logits, teacher_logits, temperature):
    student = (logits.float() / temperature).log_softmax(dim=1)
    teacher = (teacher_logits.float() / temperature).log_softmax(dim=1)
    divergence = kl_div(student, teacher, reduction="batchmean", log_target=True)
    return divergence * temperature**2  # keeps the gradient's size the same at any temperature
