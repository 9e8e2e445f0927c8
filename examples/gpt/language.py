"""What a language model logs: its perplexity, and some text that it has written."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import plainloop.loop


def perplexity(logits: Tensor, targets: Tensor) -> Tensor:
    return cross_entropy(logits, targets).exp()


def fit_and_write(run, data, model, criterion, optimizer, scheduler, device, trainer, sample_length: PositiveInt):
    """The shipped loop, and then a sample that goes on from a window of the validation text."""
    plainloop.loop.fit(run, data, model, criterion, optimizer, scheduler, device, trainer)

    windows, _ = (data.val or data.train).first()
    with device.without_compiling():
        tokens = generate(model, windows[0], sample_length)
    run.log_text(last_step_sample="".join(data.spec.classes[token] for token in tokens))


@torch.no_grad()
def generate(model: nn.Module, window: Tensor, length: int, temperature: float = 0.8) -> list[int]:
    """Draw one token after another. Each joins the window, whose oldest token leaves."""
    model.eval()
    tokens = []
    for _ in range(length):
        logits = model(window[None])[0, -1]
        token = torch.multinomial((logits / temperature).softmax(dim=-1), num_samples=1)
        window = torch.cat([window[1:], token])
        tokens.append(int(token))
    return tokens
