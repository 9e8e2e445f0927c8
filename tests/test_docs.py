"""The docs' examples run. A block whose first line names a file is saved; `sh` blocks need the reader's own files."""

import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from helpers import PATH, PYTHON, ROOT, command, make_idx, make_photos, make_table, result, write
from wandb_server import Server

from plainloop.config.defaults import flatten

README, TUTORIAL = ROOT / "README.md", ROOT / "docs/tutorial.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"```(python|yaml|bash)\n(.*?)```", re.DOTALL)


def run_examples(page, run_line):
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", code):
            write(named[1], code[named.end() :])
        elif page == README and language == "python":
            continue  # `make docs` copies it from the loop, which a fork may edit
        elif code.lstrip().startswith("..."):
            excerpt = code.partition("\n")[2]
            assert any(excerpt in path.read_text() for path in ROOT.glob("examples/*/*.py"))
        elif language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                words, _, expected = line.partition("  # ")
                output = run_line(words)
                assert output and expected in output


def in_this_process(line):
    return command(line.replace("python -m src.train", "train").removeprefix("plainloop "))


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text()) and p not in (README, TUTORIAL)], ids=lambda p: p.stem
)
def test_examples(page):
    shutil.copytree(ROOT / "examples", "examples")
    run_examples(page, in_this_process)


def test_the_readme_runs_on_stand_ins_for_the_readers_files(monkeypatch):
    from torchvision import models

    backbone = models.resnet18().state_dict()
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: backbone)
    monkeypatch.setenv("PLAINLOOP_DATA", "data")
    make_idx("data"), make_photos(count=4), make_photos("scans", count=1), make_table("penguins.csv")
    write("penguins.csv", Path("penguins.csv").read_text().replace("kind", "species"))
    run_examples(README, in_this_process)
    assert len(Path("predictions.csv").read_text().splitlines()) == 4


@pytest.mark.posix
def test_make_train():
    settings = [f"BIN={os.path.dirname(PYTHON)}", f"ARGS=debug=one_batch hydra.run.dir={Path.cwd()}/run"]
    subprocess.run(["make", "--assume-old=.venv/installed", "train", *settings], cwd=ROOT, check=True)
    assert result(Path("run"))["status"] == "finished"


@pytest.mark.posix
def test_the_tutorial_ends_in_a_grouped_comparison():
    server, outputs = Server(), []
    Path("src").symlink_to(ROOT / "src")
    environment = os.environ | server.env | {"NETRC": os.path.abspath("netrc")}
    environment["PATH"] = PATH
    key = environment.pop("WANDB_API_KEY")
    for name in ("WANDB_SILENT", "WANDB_SERVICE"):  # left by runs in this process
        environment.pop(name, None)

    def in_a_shell(line):
        line = line.replace("wandb login", f"wandb login {key}")  # what the reader would paste
        done = subprocess.run(line, shell=True, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        outputs.append(done.stdout + done.stderr)
        return outputs[-1]

    try:
        run_examples(TUTORIAL, in_a_shell)
    finally:
        server.stop()
    runs = {run["displayName"]: run for run in server.runs.values()}
    assert runs.pop("first")["history"] and runs.pop("leaderboard")["summary"]["leaderboard"]["nrows"] == 4
    assert [run["groupName"] for run in runs.values()] == ["dropout"] * 12
    assert len({run["config"]["setting"] for run in runs.values()}) == 4
    assert "W&B is offline" in outputs[0] and "W&B view: http" in outputs[-1]


def test_the_generated_reference_has_every_key_with_its_default():
    """The stored page is not compared, so that adding a key or editing the loop fails no test."""
    generate = runpy.run_path(str(ROOT / "docs/generate.py"))
    rows = re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", generate["reference"](), re.MULTILINE)
    listed, defined = {(key, str(yaml.safe_load(value))) for key, value in rows}, set()
    for path in [ROOT / "conf/config.yaml", *ROOT.glob("conf/*/*.yaml")]:
        group, content = path.parent.name, yaml.safe_load(path.read_text())
        if group not in ("experiment", "debug", "search"):
            keys = flatten(content, "" if group == "conf" or group in content else f"{group}.").items()
            defined |= {(k, str(v)) for k, v in keys if not re.fullmatch(r"(\w+\.)?(defaults|_target_)|hydra.*", k)}
    assert len(defined) > 100 and defined <= listed
    assert generate["fit_source"]() in (ROOT / "src/plainloop/loop.py").read_text()


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (path or page.name)
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
