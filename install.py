"""Set up .venv with plainloop and the tools for its tests. `make` runs this; without make, run `python install.py`."""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path

OLDEST = (3, 11)  # this file also runs on older ones, so that it can say so
ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"


def version_in_venv():
    settings = VENV / "pyvenv.cfg"
    text = settings.read_text(encoding="utf-8") if settings.exists() else ""
    found = re.search(r"^version\w* = (\d+)\.(\d+)", text, re.MULTILINE)
    if found is None:
        return None
    return int(found[1]), int(found[2])


def main():
    version = version_in_venv()
    is_new = version is None or version < OLDEST
    if is_new:
        if sys.version_info < OLDEST:
            sys.exit(
                "plainloop needs Python 3.11 or later, and this is {}.{}. ".format(*sys.version_info)
                + "Name a newer one: make train PYTHON=python3.12, or python3.12 install.py"
            )
        venv.create(VENV, clear=True, symlinks=os.name != "nt", with_pip=True)

    python = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if subprocess.call([str(python), "-m", "pip", "install", "-e", ".[dev]"], cwd=ROOT) != 0:
        if is_new:
            shutil.rmtree(VENV)  # or the next try would reuse this Python, for which torch may have no build
        sys.exit("The installation failed; pip's message is above.")
    (VENV / "installed").touch()


if __name__ == "__main__":
    main()
