"""Each example, unedited, survives a kill, two ranks and fp16, and does what it is for."""

import math
from pathlib import Path

import pytest
import torch
from helpers import (
    KILLED,
    ROOT,
    assert_same_run,
    checkpoint,
    error_of,
    finish,
    result,
    rows,
    start,
    torchrun,
    train,
    weights,
    write,
)
from PIL import Image
from torch.nn.functional import cross_entropy

import plainloop

EXAMPLES = {
    "distillation": "loop=distillation loop.teacher=outputs/teacher model.hidden=[16] model.dropout=0.1 augment=crop",
    "sam": "loop=sam model.hidden=[16] model.dropout=0.1 model.batch_norm=true augment=crop",
    "gan": "experiment=gan model.width=16 loop.discriminator.width=16 augment=crop",
}
KILLER = """
    import os
    from plainloop.runs.loggers import NoLogger

    class Killer(NoLogger):
        def log(self, row):
            if row["step"] == 14 and os.path.exists("kill"):
                os.remove("kill")
                os.kill(os.getpid(), 9)
"""


def example(name):
    if name == "distillation":
        train("model=cnn model.channels=[8] model.dropout=0.2", "teacher")
    return f"--config-dir {ROOT}/examples/{name}/conf {EXAMPLES[name]}"


def with_a_kill(name):
    """The run dies as it logs step 14, with its last checkpoint at step 13 of 18."""
    write("killer.py", KILLER)
    options = f"{example(name)} logger._target_=killer.Killer trainer.max_batches=9"
    return f"{options} trainer.log_every_steps=1 trainer.checkpoint_minutes=1e-9"


def assert_same_additions(first, second):
    torch.testing.assert_close(
        checkpoint(first)["added"].get("discriminator"),
        checkpoint(second)["added"].get("discriminator"),
        rtol=0,
        atol=0,
    )


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", EXAMPLES)
def test_a_kill_inside_an_epoch_ends_in_the_same_bits(name, precision):
    options = f"{with_a_kill(name)} device.precision={precision}"
    whole = train(options, "whole")
    write("kill", "")
    finish(start(options), KILLED)
    run = train(options)
    assert "Continuing after 1 epochs and 4 batches" in (run / "train.log").read_text()
    assert_same_run(run, whole), assert_same_additions(run, whole)
    untrained = weights(train(f"{options} optimizer.lr=0", "untrained"))
    assert not any(value.equal(untrained[key]) for key, value in weights(run).items() if key.endswith("weight"))


@pytest.mark.parametrize("name", ["distillation", "sam"])
def test_two_ranks_at_fp16_follow_one_process(name):
    options = f"{example(name)} device.precision=fp16 model.dropout=0 model.batch_norm=false augment=none"
    options += " trainer.max_batches=5 data.batch_size=128"  # large enough that neither run skips a step
    finish(torchrun(options))
    assert result(Path("outputs/run"))["provenance"]["ranks"] == 2
    torch.testing.assert_close(weights(Path("outputs/run")), weights(train(options, "one")), rtol=0, atol=2e-3)


def test_a_gan_on_two_ranks_at_fp16_survives_a_kill():
    options = f"{with_a_kill('gan')} device.precision=fp16"
    finish(torchrun(options, "whole"))
    write("kill", "")
    assert "Continuing after 1 epochs and 4 batches" in finish(torchrun(options, restarts=1))
    run, whole = Path("outputs/run"), Path("outputs/whole")
    assert_same_run(run, whole), assert_same_additions(run, whole)


def test_sam_takes_both_passes_on_one_batch_so_that_without_a_climb_it_is_plain_training():
    options = "model.hidden=[16] augment=crop_flip"
    sam = f"--config-dir {ROOT}/examples/sam/conf loop=sam {options}"
    torch.testing.assert_close(weights(train(f"{sam} loop.rho=0")), weights(train(options, "plain")), rtol=0, atol=0)
    assert result(train(sam, "climbing"))["metrics"]["train/sharpness"] > 0.005


def test_a_student_learns_from_the_teacher_alone_and_leaves_it_unchanged():
    options = f"{example('distillation')} augment=none"
    run = train(f"{options} loop.teacher_share=1 trainer.epochs=6")
    assert result(run)["metrics"]["test/accuracy"] > 0.85
    torch.testing.assert_close(
        checkpoint(run)["added"]["teacher"], weights(Path("outputs/teacher"), "best"), rtol=0, atol=0
    )
    assert "Split as it did, with data.split_seed=0" in error_of(train, f"{options} data.split_seed=1", "leak")


@pytest.mark.draws
def test_the_gan_nears_the_data_draws_each_epoch_and_reports_no_accuracy():
    run = train(f"--config-dir {ROOT}/examples/gan/conf experiment=gan trainer.epochs=15")
    distances = [row["val/distance"] for row in rows(run, "epoch")]
    assert result(run)["metrics"]["val/distance"] == min(distances) < distances[0] / 3
    assert not any("accuracy" in name or "test" in name for name in result(run)["metrics"])
    assert [Image.open(path).size for path in run.glob("pictures/samples-*.png")] == [(82, 82)] * 15


GPT = f"--config-dir {ROOT}/examples/gpt/conf experiment=shakespeare data.path=text.txt data.context=16 model.width=16"


def counting_text():
    return "\n".join(f"{number} and then {number + 1}" for number in range(400))


def test_the_gpt_learns_writes_and_is_scored_on_the_last_tenth_without_seeing_ahead():
    write("text.txt", counting_text())
    run = train(f"{GPT} trainer.max_steps=40 loop.sample_length=50")
    metrics = result(run)["metrics"]
    assert metrics["val/perplexity"] == pytest.approx(math.exp(metrics["val/loss"]), rel=1e-4)
    assert "and then" in (run / "texts/last_step_sample-0000040.txt").read_text()

    text = counting_text()
    tokens = torch.tensor([sorted(set(text)).index(character) for character in text[int(0.9 * len(text)) :]])
    windows = tokens.unfold(0, 17, 16)
    model = plainloop.load(run, config_dir=f"{ROOT}/examples/gpt/conf").model
    logits = torch.stack([model(windows[:, :end])[:, -1] for end in range(1, 17)], dim=2)  # each from its past alone
    assert cross_entropy(logits, windows[:, 1:]).item() == pytest.approx(metrics["val/loss"], rel=1e-4)


def test_the_gpt_survives_a_kill_on_two_ranks():
    write("text.txt", counting_text()), write("killer.py", KILLER)
    options = f"{GPT} trainer.max_steps=18 loop.sample_length=20 logger._target_=killer.Killer"
    options += " trainer.log_every_steps=1 trainer.checkpoint_minutes=1e-9"
    finish(torchrun(options, "whole"))
    write("kill", "")
    assert "Continuing after" in finish(torchrun(options, restarts=1))
    assert_same_run(Path("outputs/run"), Path("outputs/whole"))
    assert len({path.read_text() for path in Path("outputs").glob("*/texts/*.txt")}) == 1


@pytest.mark.parametrize(("content", "message"), [("é".encode("utf-16"), "saved as UTF-8"), (b"abc", "only 3")])
def test_a_text_that_will_not_do_is_named(content, message):
    Path("text.txt").write_bytes(content)
    assert message in error_of(train, f"{GPT} trainer.max_steps=2")


def test_a_text_has_the_same_characters_however_it_was_saved():
    options = f"{GPT} trainer.max_steps=2 loop.sample_length=1"
    Path("text.txt").write_bytes(counting_text().replace("e", "\u00e9").encode())
    clean = train(options, "clean")
    Path("text.txt").write_bytes(counting_text().replace("e", "e\u0301").replace("\n", "\r\n").encode("utf-8-sig"))
    assert result(train(options))["metrics"] == result(clean)["metrics"]


def test_epochs_that_an_experiments_steps_would_replace_are_refused():
    write("text.txt", counting_text())
    assert "trainer.epochs has no effect, because trainer.max_steps is 160" in error_of(train, GPT)
    assert result(train(f"{GPT} trainer.max_steps=null trainer.val_every_steps=null"))["epochs"] == 2
