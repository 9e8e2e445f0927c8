"""A user's own loop gets everything that the shipped one gets, and a natural edit works or fails loudly."""

from pathlib import Path

import pytest
import torch
from helpers import (
    KILLED,
    TEXTBOOK,
    assert_same_run,
    checkpoint,
    command,
    error_of,
    finish,
    forget_modules,
    own_loop,
    read_csv,
    result,
    rows,
    start,
    torchrun,
    train,
    words,
    write,
)

import plainloop

NOISY = "model.hidden=[16] model.dropout=0.2 augment=crop trainer.max_batches=9 trainer.log_every_steps=4"
IMPORTS = "import copy, os, signal\nimport numpy as np\nimport torch\nfrom torch import nn\n"
STOP = "if os.path.exists(f'stop{run.step}'): os.remove(f'stop{run.step}'); signal.raise_signal(signal.SIGTERM)"


def edited(above="", top="", batch="", bottom="", arguments="", keys="", **replaced):
    """The textbook loop, with lines above it, at an epoch's top, at a batch's end, and after validation."""

    def indented(lines, depth):
        return "".join(" " * depth + line + "\n" for line in lines.splitlines())

    source = TEXTBOOK.replace("device):\n", f"device{arguments}):\n" + indented(above, 4))
    source = source.replace("        model.train()\n", indented(f"{top}\nmodel.train()", 8))
    source = source.replace(
        "        run.validate(model)\n", indented(f"{batch}\n{STOP}", 12) + "        run.validate(model)\n"
    )
    lines = {
        "forward": "loss = criterion(model(inputs), targets)",
        "zero": "optimizer.zero_grad()",
        "step": "optimizer.step()",
        "schedule": "scheduler.step()",
        "validate": "run.validate(model)",
    }
    for name, line in replaced.items():
        source = source.replace(lines[name], line, 1)
    return own_loop(IMPORTS + source + indented(bottom, 8), keys)


def stopped_and_continued(options, *steps):
    for step in steps:
        write(f"stop{step}", "")
        assert "Interrupted" in error_of(train, options, "stopped")
    return train(options, "stopped")


@pytest.mark.parametrize("options", ["", "scheduler=cosine trainer.warmup_epochs=1 device.precision=bf16"])
def test_the_textbook_loop_equals_the_shipped_one_and_resumes_exactly(options):
    options = f"{NOISY} {options}"
    shipped = train(options, "shipped")
    assert_same_run(train(f"{options} {own_loop(TEXTBOOK, name='textbook')}"), shipped)
    assert_same_run(stopped_and_continued(f"{options} {edited()}", 4, 8, 17), shipped)


def test_a_loops_own_keys_sweep_and_its_nested_targets_are_built_from_the_data():
    keys = "shift: 0.0\nhead: {_target_: plainloop.models.mlp.MLP, hidden: []}"
    loop = edited(arguments=", shift, head", keys=keys, batch="run.log(size=head.head.weight.numel() + shift)")
    train(f"-m {loop} loop.shift=0,1 trainer.max_batches=2 hydra.launcher.workers=1")
    assert sorted(row["loop.shift"] for row in read_csv("outputs/run/comparison.csv")) == ["0", "1"]
    sizes = [result(path.parent)["metrics"]["train/size"] for path in Path("outputs/run").glob("*/result.json")]
    assert sorted(sizes) == [640, 641]


EDITS = {
    "a second module, optimizer and scheduler": {
        "above": "head = run.add('head', nn.Sequential(nn.Linear(10, 10), nn.Dropout()))\n"
        "adam = run.add('adam', torch.optim.Adam(head.parameters()))\n"
        "cycle = run.add('cycle', torch.optim.lr_scheduler.OneCycleLR(adam, 0.1, total_steps=50))",
        "forward": "loss = criterion(head(model(inputs)), targets)",
        "batch": "adam.step(); adam.zero_grad(); cycle.step()",
    },
    "a further parameter group": {
        "above": "head = run.add('head', nn.Linear(10, 10))\noptimizer.add_param_group({'params': head.parameters()})",
        "forward": "loss = criterion(head(model(inputs)), targets)",
    },
    "weights set above the loop": {
        "above": "nn.init.normal_(model.head.weight, std=0.1)\nstart = copy.deepcopy(model)",
        "forward": "loss = criterion(model(inputs), targets) + (model.head.weight - start.head.weight).square().sum()",
    },
    "lines at an epoch's top and bottom": {
        "above": "group = optimizer.param_groups[0]",
        "top": "group['lr'] *= np.float64(0.9); size = torch.rand(()); run.log(size=size)",
        "forward": "loss = criterion(model(inputs * size), targets)",
        "bottom": "run.log(drawn=torch.rand(())); model.head.bias.data.mul_(0.5)",
    },
    "freezing and setting attributes at one epoch": {
        "above": "model.linear1.requires_grad_(False)",
        "top": "if epoch == 0: model.dropout1.p = 0.5",
        "batch": "if run.step == 3: model.linear1.requires_grad_(True); model.head.requires_grad_(False)",
    },
    "a snapshot at each epoch's top": {
        "top": "previous = copy.deepcopy(model).eval(); first_step = run.step",
        "forward": "loss = criterion(model(inputs) + previous(inputs).detach() / (1 + first_step), targets)",
    },
    "accumulating by hand": {
        "zero": "pass",
        "step": "if run.step % 4 == 3: optimizer.step(); optimizer.zero_grad()",
    },
    "an inner optimizer for each batch": {
        "forward": "delta = torch.zeros_like(inputs, requires_grad=True); inner = torch.optim.Adam([delta]); "
        "(-criterion(model(inputs + delta), targets)).backward(); inner.step(); "
        "loss = criterion(model(inputs + delta.detach()), targets)",
    },
    "torch's weight average": {
        "above": "swa = run.add('swa', torch.optim.swa_utils.AveragedModel(model))",
        "batch": "swa.update_parameters(model)",
        "validate": "run.validate(swa)",
    },
    "a look at validation batches": {"batch": "run.log(first=next(iter(run.batches(data.val)))[0].mean())"},
    "validating every other epoch": {"validate": "if epoch % 2: run.validate(model)"},
}


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")
@pytest.mark.parametrize("edit", EDITS)
def test_a_natural_edit_resumes_exactly_and_its_weights_open(edit):
    options = f"{NOISY} scheduler=cosine trainer.epochs=3 {edited(**EDITS[edit])}"
    run = train(options)
    assert_same_run(stopped_and_continued(options, 1, 8, 13), run)
    output = command(f"evaluate run={run} --config-dir conf")
    assert f"test/loss {result(run)['metrics']['test/loss']:.4f}" in output


ADD = "run.add"
LOUD = {
    "an optimizer of the model": (
        ADD,
        {"above": "adam = torch.optim.Adam(model.parameters())", "batch": "adam.step()"},
    ),
    "an optimizer of a tensor": (
        ADD,
        {"above": "sgd = [torch.optim.SGD([torch.ones(1, requires_grad=True)])]", "batch": "sgd[0].step()"},
    ),
    "the module of an optimizer": (
        "Add their module first",
        {"above": "adam = run.add('adam', torch.optim.Adam(nn.Linear(2, 2).parameters()))"},
    ),
    "a scheduler": (
        "changes decay",
        {"above": "decay = torch.optim.lr_scheduler.StepLR(optimizer, 1)", "bottom": "decay.step()"},
    ),
    "a copy that follows the model": (
        "changes mean",
        {"above": "mean = copy.deepcopy(model)", "batch": "mean.head.bias.data.lerp_(model.head.bias, 0.1)"},
    ),
    "pruning": ("prune.remove", {"above": "from torch.nn.utils import prune; prune.identity(model.head, 'bias')"}),
    "a new head": ("head.weight has been unfrozen or replaced", {"above": "model.head = nn.Linear(16, 10)"}),
    "adding late": ("must come before run.epochs()", {"top": "run.add('late', nn.Linear(1, 1))"}),
    "adding a tensor": ("nn.ParameterList", {"above": "run.add('tensor', torch.ones(1))"}),
    "a late parameter group": (
        "gained a parameter group",
        {"bottom": "optimizer.add_param_group({'params': [torch.ones(1, requires_grad=True)]})"},
    ),
    "a state that cannot be stored": (
        "cannot hold a ndarray",
        {"above": "run.add('x', type('X', (), {'state_dict': lambda _: [np.ones(2)], 'load_state_dict': id})())"},
    ),
    "validating inside a pass": ("trainer.val_every_steps", {"batch": "run.validate(model)"}),
    "validating another model": ("neither the model nor a copy", {"validate": "run.validate(nn.Linear(64, 10))"}),
    "two passes": ("once", {"validate": "list(run.batches(data.train))"}),
    "logging many numbers": ("has the shape (32,)", {"batch": "run.log(targets=targets)"}),
    "own scores without the monitor": ("trainer.monitor=null", {"validate": "run.validate(model, fid=1)"}),
}


@pytest.mark.parametrize("edit", LOUD)
def test_an_edit_that_would_lose_something_stops_the_run(edit):
    expected, lines = LOUD[edit]
    assert expected in error_of(train, f"{NOISY} {edited(**lines)}")
    assert not Path("outputs/run/checkpoints/last.pt").exists()


def test_a_loop_that_takes_no_batch_from_the_run_stops():
    assert "took no step" in error_of(train, own_loop(TEXTBOOK.replace("run.batches(data.train)", "data.train")))


def test_unfreezing_what_no_optimizer_holds_stops():
    source = "from plainloop.models.mlp import MLP\ndef net(input_shape, num_outputs, **_):\n"
    write("frozen.py", source + "    m = MLP(input_shape, num_outputs); m.linear1.requires_grad_(False); return m")
    loop = edited(top="model.requires_grad_(True)")
    assert "linear1.weight has been unfrozen" in error_of(train, f"{NOISY} {loop} model._target_=frozen.net")


def test_a_wrapping_optimizer_must_save_the_one_inside_it():
    source = """
        import torch

        class Leaky(torch.optim.Optimizer):
            def __init__(self, params, **settings):
                super().__init__(params, settings)
                self.inner = torch.optim.SGD(self.param_groups, **settings)

            def step(self):
                self.inner.step()

        class Whole(Leaky):
            def state_dict(self):
                return self.inner.state_dict()
    """
    write("wrapping.py", source)
    assert "the SGD inside another" in error_of(train, f"{NOISY} optimizer._target_=wrapping.Leaky")
    assert result(train(f"{NOISY} optimizer._target_=wrapping.Whole"))["status"] == "finished"


@pytest.mark.parametrize(
    ("setting", "lines"),
    [
        ("trainer.clip_norm=1", {}),
        ("trainer.ema_decay=0.9", {"arguments": ", trainer", "above": "trainer.clip_norm"}),
        ("trainer.accumulate=2", {}),
        ("device.precision=fp16", {}),
        ("trainer.patience=1", {"validate": "pass"}),
        ("scheduler=plateau", {"validate": "pass"}),
        ("scheduler=cosine", {"schedule": "pass"}),
        ("scheduler=cosine", {"schedule": "pass", "bottom": "scheduler.step()"}),
        ("trainer.warmup_epochs=1", {"schedule": "pass"}),
        ("optimizer=adam", {"above": "optimizer = run.add('own', torch.optim.SGD(model.parameters()))"}),
        ("optimizer.lr=0.5", {"step": "pass"}),
        ("loss.label_smoothing=0.1", {"forward": "loss = nn.functional.cross_entropy(model(inputs), targets)"}),
        ("loop.rho=2", {"arguments": ", rho", "keys": "rho: 1"}),
    ],
)
@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")
def test_a_setting_that_the_loop_never_reads_stops_the_run(setting, lines):
    loop = edited(**lines)
    assert setting in error_of(train, f"{NOISY} {loop} {setting}")
    assert result(train(f"{NOISY} {loop}", "at_its_default"))["status"] == "finished"


def test_a_loop_without_autocast_is_not_recorded_as_bfloat16():
    loop = own_loop(TEXTBOOK.replace("device.autocast()", "open(__file__)"))
    assert "device.autocast()" in error_of(train, f"{loop} device.precision=bf16")


@pytest.mark.parametrize(
    ("lines", "step", "epochs"),
    [
        ({"batch": "if run.step == 12: return"}, 13, 2),
        ({"bottom": "if epoch == 1: break"}, 18, 2),
        ({"top": "if epoch == 1: break"}, 9, 1),
    ],
)
def test_leaving_early_validates_and_saves_what_was_trained(lines, step, epochs):
    run = train(f"{NOISY} trainer.epochs=5 {edited(**lines)}")
    assert (result(run)["stopped_by"], result(run)["epochs"]) == ("the loop", epochs)
    assert_same_run(run, train(f"{NOISY} trainer.max_steps={step}", "by_steps"))


def test_a_break_from_the_batches_starts_the_next_pass():
    run = train(f"{NOISY} trainer.epochs=3 {edited(batch='if run.step % 2: break')}")
    assert [row["step"] for row in rows(run, "epoch")] == [2, 4, 6] and checkpoint(run)["progress"]["passes"] == 3


def test_a_loop_that_never_validates_is_scored_at_its_end():
    run, shipped = train(f"{NOISY} {edited(validate='pass')}"), train(NOISY, "shipped")
    assert ["val/loss" in row for row in rows(run, "epoch")] == [False, True]
    assert result(run)["metrics"]["val/loss"] == rows(shipped, "epoch")[-1]["val/loss"]


def test_weights_validated_below_the_loop_are_the_result_and_a_longer_run_goes_on_from_before_them():
    loop = own_loop(TEXTBOOK + "    model.head.weight.data.zero_()\n    run.validate(model)\n")
    output = command(f"train {words(f'{NOISY} {loop}', 'run')}")
    metrics = result(Path("outputs/run"))["metrics"]
    assert "weights validated after the loop" in output and max(metrics["val/accuracy"], metrics["test/accuracy"]) < 0.2
    assert_same_run(train(f"{NOISY} {loop} trainer.epochs=3"), train(f"{NOISY} {loop} trainer.epochs=3", "long"))


def test_a_copy_of_the_weights_from_init_from_is_the_same_after_a_resume():
    forward = "loss = criterion(model(inputs), targets) + (model.head.weight - start[0]).square().sum()"
    loop = edited(above="start = [model.head.weight.detach().clone()]", forward=forward)
    options = f"{NOISY} {loop} init_from={train(NOISY, 'parent')}"
    assert_same_run(stopped_and_continued(options, 12), train(options))


def test_setting_an_attribute_of_the_criterion_sets_the_losss():
    run = train(f"{NOISY} {edited(above='criterion.label_smoothing = 0.3')}")
    assert_same_run(run, train(f"{NOISY} loss.label_smoothing=0.3", "by_key"))


def test_own_scores_pick_the_best_weights_as_they_were_when_scored():
    loop = edited(validate="run.validate(model, own=abs(epoch - 1))", bottom="model.head.bias.data.fill_(7)")
    run = train(f"{NOISY} {loop} trainer.epochs=9 trainer.monitor=val/own trainer.monitor_mode=min trainer.patience=2")
    assert (result(run)["best_epoch"], result(run)["epochs"]) == (2, 4) and "val/loss" not in result(run)["metrics"]
    assert 7 not in plainloop.load(run, config_dir="conf").model.head.bias
    assert checkpoint(run)["unaveraged_model"]["head.bias"].tolist() == [7] * 10


@pytest.mark.parametrize(
    ("options", "factor"),
    [
        ("", lambda step: 1),
        ("trainer.warmup_epochs=1.5", lambda step: 1),
        ("scheduler=step scheduler.step_size=1", lambda step: 0.5 ** (step // 9)),
    ],
)
def test_a_rate_set_by_hand_stays(options, factor):
    loop = edited(batch="if run.step == 2: optimizer.param_groups[0]['lr'] = 0.004")
    run = stopped_and_continued(f"{NOISY} {loop} {options} trainer.log_every_steps=1 trainer.epochs=3", 5)
    assert [row["batch/lr"] for row in rows(run, "batch/lr")][3:] == [0.004 * factor(step) for step in range(3, 27)]


def test_a_rate_set_by_hand_rescales_a_cycle():
    options = f"{NOISY} scheduler=one_cycle trainer.log_every_steps=1"
    loop = edited(batch="if run.step == 2: optimizer.param_groups[0]['lr'] /= 4")
    own, plain = (
        [row["batch/lr"] for row in rows(run, "batch/lr")]
        for run in (train(f"{options} {loop}"), train(options, "plain"))
    )
    assert own == pytest.approx(plain[:3] + [rate / 4 for rate in plain[3:]])


def test_any_kind_of_number_is_logged_and_averaged_over_samples():
    line = "x = torch.tensor([run.step]); run.log(tensor=x, count=len(inputs), half=np.float16(0.5), yes=True); x += 99"
    run = train(f"trainer.epochs=1 {edited(batch=line, bottom='run.log(late=3)')}")
    mean_step = (32 * sum(range(36)) + 16 * 36) / 1168
    means = {"tensor": mean_step, "count": (36 * 32**2 + 16**2) / 1168, "half": 0.5, "yes": 1, "late": 3}
    assert {name: rows(run)[-1][f"train/{name}"] for name in means} == pytest.approx(means)
    assert rows(run)[0].items() >= {"batch/tensor": 0, "batch/count": 32, "batch/half": 0.5}.items()


def test_an_ordinary_step_reads_nothing_from_the_device():
    lines = {"above": "from samples import Reads", "step": "optimizer.step(); seen.append(reads.count)"}
    lines["above"] += "\nreads = Reads(); reads.__enter__(); seen = []"
    lines["bottom"] = "reads.__exit__(None, None, None); run.log(first=seen[1], last=seen[-1])"
    metrics = result(train(f"trainer.epochs=1 {edited(**lines)}"))["metrics"]
    assert metrics["train/last"] == metrics["train/first"] > 0


def test_the_optimizer_is_the_class_that_its_target_names():
    run = train(f"optimizer=adamw debug=one_batch {edited(top='run.log(same=type(optimizer) is torch.optim.AdamW)')}")
    assert result(run)["metrics"]["train/same"] == 1


def test_a_kill_inside_an_epoch_costs_only_the_time():
    options = f"{NOISY} trainer.checkpoint_minutes=1e-9 {edited(**EDITS['a second module, optimizer and scheduler'])}"
    whole = train(options, "whole")
    write(
        "mine.py", Path("mine.py").read_text().replace("signal.raise_signal(signal.SIGTERM)", "os.kill(os.getpid(), 9)")
    )
    write("stop13", "")
    forget_modules()
    finish(start(options), KILLED)
    assert "1 epochs and 4 batches" in command(f"train {words(options, 'run')} accept_code_change=true")
    assert_same_run(Path("outputs/run"), whole)


def test_two_ranks_train_added_modules_and_a_losss_weights_as_one_process_does():
    source = """
        import torch

        class Tempered(torch.nn.Module):
            def __init__(self, **_):
                super().__init__()
                self.scale = torch.nn.Parameter(torch.ones(()))

            def forward(self, output, targets):
                return torch.nn.functional.cross_entropy(output * self.scale, targets)
    """
    write("tempered.py", source)
    lines = EDITS["a second module, optimizer and scheduler"]
    lines = lines | {
        "above": lines["above"].replace(", nn.Dropout()", ""),
        "bottom": "run.log(size=model.head.weight.norm())",
    }
    options = (
        f"model.hidden=[16] data.batch_size=33 trainer.max_batches=9 loss._target_=tempered.Tempered {edited(**lines)}"
    )
    finish(torchrun(options))
    two, one = checkpoint(Path("outputs/run")), checkpoint(train(options, "one"))
    for part in (lambda state: state["model"], lambda state: state["criterion"], lambda state: state["added"]["head"]):
        torch.testing.assert_close(part(two), part(one), rtol=0, atol=1e-4)
    assert two["criterion"]["loss.scale"] != 1


def test_two_ranks_freeze_and_thaw_layers_and_score_with_the_statistics_that_are_saved():
    lines = {
        "above": "from plainloop.loop import evaluate; model.linear1.requires_grad_(False)",
        "top": "if epoch == 1: model.requires_grad_(True); model.head.requires_grad_(False)",
        "validate": "run.validate(model, **evaluate(model, criterion, data.val).scores)",
    }
    options = f"model.hidden=[16] trainer.max_batches=9 {edited(**lines)}"
    finish(torchrun(options))
    torch.testing.assert_close(checkpoint(Path("outputs/run"))["model"], checkpoint(train(options, "one"))["model"])
    finish(torchrun(f"{options} model.batch_norm=true data.test_size=0", "normed"))
    loss = result(Path("outputs/normed"))["metrics"]["val/loss"]
    assert f"val/loss {loss:.4f}" in command("evaluate run=outputs/normed --config-dir conf")


def test_ranks_stop_if_the_loop_goes_around_the_averaging():
    loop = edited(forward="loss = criterion(model.head(model.linear1(inputs.flatten(1))), targets)")
    assert "ranks' gradients differ" in finish(torchrun(f"model.hidden=[16] {loop}"), 1)
