"""A run's record describes what really ran, so an old result is never handed back for something new."""

import importlib
import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    PYTHON,
    TEXTBOOK,
    command,
    error_of,
    finish,
    forget_modules,
    make_idx,
    own_loop,
    read_csv,
    result,
    start,
    train,
    words,
    write,
)

import plainloop

NET = """
    from torch import nn

    class Net(nn.Linear):
        def __init__(self, num_features, num_classes, **_):
            super().__init__(num_features, num_classes)

        def forward(self, inputs):
            return super().forward(inputs) * {scale}
"""
MINE = "model._target_=net.Net"
BASIC = "-m hydra/launcher=basic"


def net(scale):
    write("net.py", NET.format(scale=scale))


def output_of(overrides, name="run"):
    return command(f"train {words(overrides, name)}")


def test_a_model_edited_while_the_data_loads_is_recorded_as_it_was_imported():
    net("1.0")
    write(
        "slow.py",
        """
        from pathlib import Path
        from plainloop.data.builtin import digits

        def source():
            Path("net.py").write_text(Path("net.py").read_text().replace("1.0", "0.0"))
            return digits()
        """,
    )
    train(f"{MINE} data._target_=slow.source")
    forget_modules()
    assert "different code: net.py" in error_of(train, f"{MINE} data._target_=slow.source")


def test_a_sweep_records_the_code_that_each_job_ran():
    edit = 'Path("mine.py").write_text(Path("mine.py").read_text().replace("loss.back" + "ward()", "pass"))'
    loop = own_loop(f"from pathlib import Path\n{TEXTBOOK}    {edit}\n")
    finish(start(f"-m {loop} seed=0,1 hydra.launcher.workers=1"))
    first, second = [result(path.parent) for path in Path("outputs/run").glob("*/result.json")]
    assert first["fingerprints"]["code"] == second["fingerprints"]["code"]
    assert min(first["metrics"]["val/accuracy"], second["metrics"]["val/accuracy"]) > 0.8
    assert "different code: mine.py" in finish(start(f"-m {loop} seed=0,1"), 2)


def test_in_one_process_an_edit_counts_once_it_is_reloaded_and_is_refused_until_then():
    net("1.0")
    train(MINE)
    net("0.00")
    assert "importlib.reload" in error_of(train, MINE, "other")
    importlib.reload(sys.modules["net"])
    assert "different code: net.py" in error_of(train, MINE)
    assert result(train(MINE, "other"))["metrics"]["val/accuracy"] < 0.2


@pytest.mark.parametrize(
    "load",
    [
        'importlib.import_module("sca" + "le").SCALE',
        'runpy.run_path("scale.py")["SCALE"]',
        '__import__("scale").SCALE',
    ],
)
def test_a_module_that_no_import_line_names_is_part_of_the_run(load):
    write("scale.py", "SCALE = 1.0")
    write("net.py", "\n    import importlib, runpy" + NET.format(scale=load))
    train(f"{MINE} trainer.max_batches=2")
    forget_modules()
    assert "already finished" in output_of(f"{MINE} trainer.max_batches=2")
    write("scale.py", "SCALE = 0.0")
    forget_modules()
    assert "different code: scale.py" in error_of(train, f"{MINE} trainer.max_batches=2")


@pytest.mark.parametrize("where", ["at the top", "in the source"])
def test_a_parent_counts_wherever_it_is_opened(where):
    train("", "parent")
    line = 'plainloop.load("outputs/parent")'
    source = f"""
        import plainloop
        from plainloop.data.builtin import digits
        {line if where == "at the top" else ""}
        def source():
            {line if where == "in the source" else ""}
            return digits()
    """
    write("mine.py", source)
    assert list(result(train("data._target_=mine.source"))["parents"]) == ["outputs/parent"]
    shutil.rmtree("outputs/parent")
    train("seed=1", "parent")
    assert "different parent: outputs/parent" in error_of(train, "data._target_=mine.source")


TAUGHT = "import functools, plainloop\n@functools.cache\ndef teacher(folder): return plainloop.load(folder).model\n"
TAUGHT += TEXTBOOK.replace("device):", "device, folder):\n    teacher(folder or 'outputs/a')")


@pytest.mark.parametrize(("folders", "expected"), [("outputs/a,outputs/b", "aabb"), ("null", "aa")])
def test_a_cached_teacher_is_the_parent_of_each_job_that_uses_it(folders, expected):
    train("", "a"), train("seed=1", "b")
    train(f"{BASIC} {own_loop(TAUGHT, 'folder: null')} loop.folder={folders} seed=0,1")
    found = [list(result(path.parent)["parents"]) for path in sorted(Path("outputs/run").glob("*/result.json"))]
    assert found == [[f"outputs/{name}"] for name in expected]


def test_a_copied_project_compares_its_own_parents(monkeypatch):
    Path("first").mkdir(), monkeypatch.chdir("first")
    net("1.0")
    taught = f"{own_loop(TAUGHT, 'folder: outputs/a')} trust=net.Net"
    train(MINE, "a"), train(taught, "taught"), train(f"{MINE} init_from=outputs/a", "tuned")
    forget_modules()
    shutil.copytree(".", "../second"), monkeypatch.chdir("../second"), monkeypatch.syspath_prepend(".")
    assert "already finished" in output_of(f"{MINE} init_from=outputs/a", "tuned")
    train(f"{MINE} trainer.epochs=9", "a")
    assert "different parent" in error_of(train, taught, "taught")
    shutil.rmtree("outputs/a")
    assert "no longer there" in output_of(taught, "taught")


@pytest.mark.parametrize("no_bytecode", ["", "1"])
def test_a_module_edited_before_plainloop_is_imported_is_refused_too(no_bytecode):
    net("1.0")
    program = f"""
        import net, pathlib, time
        time.sleep(1.1)
        pathlib.Path("net.py").write_text(pathlib.Path("net.py").read_text().replace("1.0", "0.00"))
        from plainloop.cli import main
        main(["train", "{MINE}"])
    """
    write("notebook.py", program)
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": no_bytecode}
    done = subprocess.run([PYTHON, "notebook.py"], env=environment, capture_output=True, text=True)
    assert "before your edit: net.py" in done.stderr


def test_a_leaderboard_names_earlier_jobs_whose_code_has_changed():
    net("1.0")
    train(f"{BASIC} {MINE}")
    net("0.5"), forget_modules()
    assert "than they would now: device=cpu,model._target_=net.Net" in output_of(f"{BASIC} seed=1")


def test_a_sweep_over_the_datas_place_runs_every_place():
    make_idx("a"), make_idx("b", count=100)
    train(f"{BASIC} data=mnist data.root=a,b")
    assert sorted(result(path.parent)["samples"]["train"] for path in Path("outputs/run").glob("*/result.json")) == [
        90,
        180,
    ]


def coins(seed, path="coins.npz"):
    generator = np.random.default_rng(seed)
    np.savez(path, x=generator.normal(size=(120, 4)), y=generator.integers(0, 2, 120))


def test_a_search_does_not_go_on_with_other_data():
    search = "search=mlp search.finalists=1 search.final_seeds=1 hydra/launcher=basic data=arrays data.path=coins.npz"
    coins(0)
    command(f"search {words(search, 'run')} search.trials=2")
    coins(1)
    assert "different data" in error_of(command, f"search {words(search, 'run')} search.trials=4")
    assert len(list(Path("outputs/run/trials").glob("*/result.json"))) == 2


ON_DISK = """
    import numpy as np

    class OnDisk:
        def __len__(self):
            return 120

        def __getitem__(self, index):
            with np.load("coins.npz") as file:
                return file["x"][index], file["y"][index]
"""
FROM_DISK = "data=dataset data.workers=0 +data.train._target_=on_disk.OnDisk trainer.epochs=1"


def replace_data_after_each_job(monkeypatch):
    from plainloop.sweeps import worker

    run = worker.run
    seeds = iter(range(1, 99))
    monkeypatch.setattr(worker, "run", lambda job: (run(job), coins(next(seeds)))[0])


def test_a_datasets_file_replaced_between_two_jobs_is_not_pooled(monkeypatch):
    coins(0), write("on_disk.py", ON_DISK)
    replace_data_after_each_job(monkeypatch)
    train(f"{BASIC} {FROM_DISK} seed=0,1")
    assert [row["n"] for row in read_csv("outputs/run/comparison.csv")] == ["1", "1"]


def test_a_datasets_file_replaced_between_two_trials_stops_the_search(monkeypatch):
    coins(0), write("on_disk.py", ON_DISK)
    replace_data_after_each_job(monkeypatch)
    line = words(f"search=mlp search.trials=3 hydra/launcher=basic {FROM_DISK}", "run")
    assert "changed during this search" in error_of(command, f"search {line}")


@pytest.mark.parametrize("data", [FROM_DISK, "data=arrays data.path=x.npy data.target=y.npy"])
def test_data_that_changes_under_a_run_stops_it_before_it_saves(data, monkeypatch):
    monkeypatch.setattr("plainloop.data.pipeline.stores.IN_MEMORY_BYTES", 0)
    coins(0), write("on_disk.py", ON_DISK)
    np.save("x.npy", np.load("coins.npz")["x"]), np.save("y.npy", np.load("coins.npz")["y"])
    change = 'np.savez("coins.npz", x=np.ones((120, 4)), y=np.arange(120) % 2); np.save("x.npy", np.ones((120, 4)))'
    loop = own_loop("import numpy as np\n" + TEXTBOOK.replace("run.validate", f"{change}; run.validate"))
    assert "changed during this run" in error_of(train, f"{data} {loop}")
    assert not Path("outputs/run/checkpoints").exists()


def test_a_run_continued_across_a_change_is_marked_everywhere():
    net("1.0")
    train(MINE, "all/edited"), train(f"{MINE} trainer.epochs=3 seed=1", "all/upgraded")
    net("0.5")
    forget_modules()
    assert "from before your edit of net.py" in output_of(f"{MINE} accept_code_change=true", "all/edited")
    with pytest.warns(UserWarning, match="model's code has changed.*net.py"):
        plainloop.load("outputs/all/edited", ["trust=net.Net"])
    mark = "edited net.py at step 74"
    assert mark in output_of(f"{MINE} accept_code_change=true trainer.epochs=3", "all/edited")
    assert mark in output_of(f"{MINE} trainer.epochs=3", "all/edited")
    assert mark in command("evaluate run=outputs/all/edited trust=net.Net")

    older = train(f"{MINE} seed=2", "all/older")
    stored = result(older)
    stored["provenance"]["versions"]["torch"] = "2.0.0"
    (older / "result.json").write_text(json.dumps(stored))
    assert "torch 2.0.0 to" in output_of(f"{MINE} seed=2 trainer.epochs=3", "all/older")
    train(f"{MINE} seed=3 trainer.epochs=3", "all/fresh")
    output = command("compare runs=outputs/all")
    assert mark in output and "torch 2.0.0 to" in output
    rows = read_csv("outputs/all/comparison.csv")
    assert sorted((row["(continued)"], row["n"]) for row in rows) == [
        ("across a change", "2"),
        ("no", "1"),
        ("no", "1"),
    ]


def test_already_finished_says_when_what_it_cannot_know_and_how_to_train_afresh():
    ended = result(train())["ended"]
    output = output_of("")
    assert ended[:16] in output and "opens by itself" in output and "choose another name or delete its folder" in output


class World:
    """Code, config, data and a parent run, each of which can be edited, at once or from inside a run."""

    def __init__(self):
        self.rate = 0.05
        self.version = 0
        write("scale.py", "SCALE = 1.0")
        write("offset.py", "OFFSET = 0.0")
        scale = "SCALE + importlib.import_module('offset').OFFSET * torch.arange(2)"
        write("net.py", "\n    import importlib, torch\n    from scale import SCALE" + NET.format(scale=scale))
        hook = "import os; os.path.exists('during.txt') and exec(open('during.txt').read()); run.validate"
        self.loop = own_loop(TEXTBOOK.replace("run.validate", hook))
        coins(0), coins(99, "other.npz")
        for seed in range(4):
            train(f"data=arrays data.path=other.npz {MINE} seed={seed}", f"parent{seed}")
        shutil.copytree("outputs/parent0", "parent")

    def edit(self, kind):
        """Returns the edit as a line of Python."""
        self.version += 1
        number = self.version
        if kind == "config":
            self.rate += 0.01
        return {
            "config": "pass",
            "code": f"open('scale.py', 'w').write('SCALE = {1 + number / 8}')",
            "late code": f"open('offset.py', 'w').write('OFFSET = {number / 8}')",
            "data": f"__import__('test_identity').coins({number})",
            "parent": f"__import__('shutil').copytree('outputs/parent{number % 4}', 'parent', dirs_exist_ok=True)",
        }[kind]

    def metrics(self, name, epochs):
        """None if it is refused."""
        options = f"data=arrays data.path=coins.npz {MINE} {self.loop} init_from=parent optimizer.lr={self.rate}"
        try:
            return result(train(f"{options} trainer.epochs={epochs}", name))["metrics"]
        except SystemExit:
            return None


@pytest.mark.parametrize("seed", range(15))
def test_any_edit_at_any_time_is_refused_or_reflected(seed):
    """After the edits, the command gives what a new folder gives, or nothing."""
    chance = random.Random(seed)
    world = World()
    kinds = ["config", "code", "late code", "data", "parent"]
    edits = [(kinds[seed % 5], ["before", "during", "after"][seed // 5])]
    if chance.random() < 0.5:
        edits.append((chance.choice(kinds), chance.choice(["before", "during", "after"])))

    def lines(moment):
        return "\n".join(world.edit(kind) for kind, when in edits if when == moment)

    exec(lines("before"))
    forget_modules()
    write("during.txt", lines("during"))
    assert world.metrics("run", epochs=2) is not None
    os.remove("during.txt")
    exec(lines("after"))
    if chance.random() < 0.7:  # otherwise as in a notebook, where nothing is reloaded
        forget_modules()
    epochs = chance.choice([2, 3])
    again = world.metrics("run", epochs)

    forget_modules()
    assert again in (None, world.metrics("afresh", epochs))
    if all(when == "before" for _, when in edits):
        assert again is not None
