"""The wheel works from any folder."""

import os
import subprocess
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder
from helpers import PYTHON, ROOT, result, write


def test_the_wheel_trains_with_a_users_own_option():
    (wheel,) = WheelBuilder(str(ROOT)).build(directory="dist", versions=["standard"])
    zipfile.ZipFile(wheel).extractall("site")
    write("work/conf/model/tiny.yaml", "defaults: [mlp, _self_]\nhidden: [4]")
    program = "import plainloop.cli as cli, plainloop.config.defaults as d; print(d.CONF); cli.main()"
    line = [PYTHON, "-c", program, "train", "--config-dir=conf", "model=tiny", "debug=one_batch", "name=run"]
    output = subprocess.check_output(
        line, cwd="work", env=os.environ | {"PYTHONPATH": os.path.abspath("site")}, text=True
    )
    assert output.startswith(f"{Path('site/plainloop/conf').absolute()}\nMLP: 310 parameters")
    assert result(Path("work/outputs/run"))["status"] == "finished"
