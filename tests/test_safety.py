"""Secrets stay out of a run folder, and a stranger's folder runs no code."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import yaml
from helpers import PYTHON, ROOT, command, error_of, result, snapshot, train, words, write

from plainloop.base.redact import MASK, redact, redact_code, redact_text

OPENERS = [
    "evaluate run=outputs/run",
    "export run=outputs/run",
    "predict run=outputs/run input=x.npy output=x.csv",
    "train resume=outputs/run trainer.epochs=3",
]


def test_planted_keys_reach_no_file_and_the_diff_holds_source_and_config_only():
    for name in ("src", "conf"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    write("notes.txt", "old")
    git = "git -c user.name=test -c user.email=test@example.invalid"
    subprocess.run(f"git init -q && git add . && {git} commit -qm start", shell=True, check=True)
    secrets = [f"planted{i}secret0123456789" for i in range(10)]
    write("notes.txt", secrets[0])
    source = f"""
        from plainloop.models.mlp import MLP
        API_KEY = "{secrets[1]}"
        PASSWORD = (
            "{secrets[6]}"
        )
        TOKEN = __import__("os").environ.get("HUB_TOKEN", "{secrets[7]}")
        def net(input_shape, num_outputs, hf_token, password, note):
            return MLP(input_shape, num_outputs)
    """
    write("src/plainloop/models/new.py", source)
    note = "${oc.env:SERVICE_API_KEY}"
    write("conf/model/new.yaml", f"_target_: plainloop.models.new.net\nhf_token: {secrets[2]}\nnote: {note}")
    write("conf/model/other.yaml", f"private_key: |\n  BEGIN\n  {secrets[8]}\npassword: two words, {secrets[9]}\n")
    Path("src/plainloop/models/windows.py").write_bytes(b"# caf\xe9\r\nWIDTH = 1\r\n")
    line = [
        PYTHON,
        "-m",
        "src.train",
        "model=new",
        f"+model.password={secrets[3]}",
        "name=run",
        "trainer.epochs=1",
    ]
    environment = os.environ | {"SERVICE_API_KEY": secrets[4], "ANYTHING": secrets[5], "WANDB_API_KEY": "5" * 40}
    subprocess.run([*line, "logger.mode=offline"], env=environment, check=True, capture_output=True)
    run = Path("outputs/run")
    stored = b"".join(snapshot(run).values())
    assert [secret for secret in [*secrets, "5" * 40] if secret.encode() in stored] == []
    diff, facts = (run / "code.diff").read_text("latin-1"), result(run)["provenance"]
    assert "+def net(" in diff and "conf/model/new.yaml" in diff and "notes.txt" not in diff
    assert b"def net(" not in b"".join(snapshot(run / "wandb").values())
    assert facts["commit"] == subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert (
        facts["command"].startswith("python -m src.train model=new") and facts["versions"]["torch"] in torch.__version__
    )
    assert "is a secret" in error_of(command, "train resume=outputs/run trust=plainloop.models.new.net")
    subprocess.run("git clean -qf src conf && git apply outputs/run/code.diff", shell=True, check=True)
    assert Path("src/plainloop/models/windows.py").read_bytes() == b"# caf\xe9\r\nWIDTH = 1\r\n"


def test_redaction_leaves_ordinary_settings_alone():
    plain = {"pad_token": "<pad>", "num_tokens": 9, "sort_key": "length", "path": "/a=b/c.csv", "tokens": True}
    assert redact(plain, []) == plain
    assert redact_text("postgres://me:hunter2@host/db", []) == f"postgres://{MASK}@host/db"


@pytest.mark.parametrize(
    "config",
    [
        {"auth": ["bob", "SECRET"]},
        {"hf_tokens": ["SECRET"]},
        {"url": "https://SECRET01234567890123456789@example.invalid/x.git"},
        {"url": "https://example.invalid/x?sv=1&sig=SECRET"},
        {"url": "postgresql://bob:a@b/SECRET@db/x"},
        {"slack_webhook_url": "https://example.invalid/SECRET"},
    ],
)
def test_other_forms_of_secret(config):
    assert "SECRET" not in str(redact(config, []))


@pytest.mark.parametrize(
    "change",
    [
        {"_target_": "trap.Net"},
        {"hidden": [{"_target_": "trap.Net"}]},
        {"activation": "${oc.env:HOME}"},
        {"activation": "\\${oc.env:HOME}"},
    ],
)
def test_a_stored_config_imports_and_resolves_nothing(change):
    path = train() / "config.yaml"
    write("trap.py", "open('sprung', 'w')")
    config = yaml.safe_load(path.read_text())
    path.write_text(yaml.safe_dump(config | {"model": config["model"] | change, "trust": ["trap.Net"]}))
    for opener in [*OPENERS, f"{OPENERS[0]} --config-dir ."]:
        assert ("none of your configs names" if "trap" in str(change) else "${") in error_of(command, opener)
    assert not Path("sprung").exists()


class Trap:
    def __reduce__(self):
        return open, ("sprung", "w")


def test_a_checkpoint_runs_no_code():
    run = train()
    for name in ("last", "best"):
        torch.save({"model": Trap()}, run / f"checkpoints/{name}.pt")
    for opener in [*OPENERS, "train init_from=outputs/run"]:
        assert "could run code" in error_of(command, opener)
    assert not Path("sprung").exists()


SETTINGS = """
    from pathlib import Path
    from plainloop.models.mlp import MLP

    def net(input_shape, num_outputs, **settings):
        Path("given.txt").write_text(repr(settings))
        return MLP(input_shape, num_outputs)
"""


def own_model(keys):
    write("mine.py", SETTINGS)
    write("conf/model/mine.yaml", f"_target_: mine.net\n{keys}")
    return "--config-dir conf model=mine"


def test_a_setting_that_is_no_secret_is_stored_compared_and_built(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "plainloop")
    model = own_model("feature_key: backbone.layer4.conv2")
    run = train(model)
    assert MASK not in (run / "config.yaml").read_text()
    assert "conv2 -> backbone.layer3.conv2" in error_of(train, f"{model} model.feature_key=backbone.layer3.conv2")
    command(f"evaluate run={run} --config-dir conf")
    assert "backbone.layer4.conv2" in Path("given.txt").read_text()


def test_a_secret_is_never_stored_never_reaches_a_constructor_as_a_mask_and_cannot_change_unseen():
    model = own_model("hub_token: hf_ab12\ncredentials: {user: ada, pass: tr0ub4dor}")
    options = f"{model} logger=wandb logger.mode=offline logger.upload=[code]"
    run = train(options)
    assert "already finished" in command(f"train {words(options, 'run')}")
    assert "is a secret" in error_of(command, f"evaluate run={run} --config-dir conf")
    message = error_of(train, f"{options} model.hub_token=hf_cd34")
    assert "different secrets: model.hub_token" in message and "hf_" not in message
    train(f"{options} model.hub_token=hf_cd34 accept_code_change=true trainer.epochs=3")
    assert result(run)["edits"] == [{"step": 74, "what": ["model.hub_token"]}]
    stored = b"".join(snapshot(Path("outputs")).values())
    assert [secret for secret in (b"hf_ab12", b"hf_cd34", b"tr0ub4dor") if secret in stored] == []


@pytest.mark.parametrize(
    "line",
    [
        "key = sorted(names, key=len)",
        "password = read(path)",
        "f(api_key=api_key)",
        "token = tokens[0]",
        "pad_token = '<pad>'",
    ],
)
def test_masking_leaves_code_as_it_is(line):
    assert redact_code(line, ["read", "names"]) == line
    assert redact_code(f"{line}; api_key = 'abc'", []) == f"{line}; api_key = '{MASK}'"


def test_a_setting_named_sig_is_no_secret():
    assert redact({"model": {"sig": 0.5}}, []) == {"model": {"sig": 0.5}}
