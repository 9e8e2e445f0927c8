"""Imports point one way, and a fork that adds keys keeps its earlier runs."""

import ast
import graphlib
import shutil
import subprocess
from pathlib import Path

from helpers import PYTHON, ROOT, read_csv, result

SOURCE = ROOT / "src"
LAYERS = [  # each may import only those before it
    "base",
    "metrics",
    "data",
    "device",
    "losses",
    "optim",
    "muon",
    "models",
    "config",
    "runs",
    "setup",
    "build",
    "loop",
    "training",
    "reports",
    "use",
    "sweeps",
    "cli",
]


def imports_by_module():
    """Also those inside functions and those only for types."""
    paths = {
        ".".join(path.relative_to(SOURCE).with_suffix("").parts): path for path in SOURCE.glob("plainloop/**/*.py")
    }
    paths = {name.removesuffix(".__init__"): path for name, path in paths.items()}
    found = {name: set() for name in paths}
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                submodules = [f"{node.module}.{alias.name}" for alias in node.names]
                found[name] |= {module if module in paths else node.module for module in submodules}
    return found


def test_imports_point_one_way_and_have_no_cycle():
    imports = imports_by_module()
    assert "plainloop.runs.run" in imports["plainloop.loop"]
    graphlib.TopologicalSorter(imports).prepare()
    place = {f"plainloop.{layer}": index for index, layer in enumerate(LAYERS)}
    for name, imported in imports.items():
        own = place.get(".".join(name.split(".")[:2]), len(LAYERS))  # a file that a fork adds may import anything
        assert [other for other in imported if place.get(".".join(other.split(".")[:2]), 0) > own] == [], name


def test_only_the_command_line_parses_arguments_and_nothing_is_mocked():
    imports = imports_by_module()
    assert [name for name in imports if {"unittest", "unittest.mock"} & imports[name]] == []
    parsing = [name for name in imports if {"argparse", "plainloop.cli.arguments"} & imports[name]]
    assert parsing and all(name.startswith("plainloop.cli") for name in parsing)


def test_a_fork_that_adds_keys_keeps_its_runs_and_sweeps():
    for name in ("src", "conf"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))

    def fork(line, code=0):
        options = "logger=none device=cpu trainer.max_batches=2 optimizer=adam model.hidden=[4]"
        done = subprocess.run(
            [PYTHON, "-m", "src.train", *options.split(), *line.split()], capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    def edit(path, old, new):
        Path(path).write_text(Path(path).read_text().replace(old, new, 1))

    sweep = "-m hydra/launcher=basic name=sweep trainer.epochs=1"
    fork(f"{sweep} seed=0,1")
    edit("conf/config.yaml", "trainer:\n", "trainer:\n  a_forks_own_key: false\n")
    edit("conf/optimizer/adam.yaml", "lr:", "maximize: false\nlr:")
    assert fork(f"{sweep} seed=0,1,2").count("skipped ") == 2
    assert [row["n"] for row in read_csv("outputs/sweep/comparison.csv")] == ["3"]
    assert "trainer.a_forks_own_key=True has no effect" in fork("trainer.a_forks_own_key=true", 2)
    first, second, _ = sorted(path.parent for path in Path("outputs/sweep").glob("*/result.json"))
    assert "Continuing after 1 epochs" in fork(f"resume={first} trainer.epochs=2")

    edit("conf/optimizer/adam.yaml", "lr:", "decoupled_weight_decay: true\nlr:")  # not what the earlier run had
    assert "optimizer.decoupled_weight_decay: False -> True" in fork(f"{sweep} seed=1", 2)
    assert result(second)["epochs"] == 1
