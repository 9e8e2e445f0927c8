"""`python -m src.train`: the same as `plainloop train`, always with this checkout's code.

The loop is in plainloop/loop.py. plainloop/build.py makes the objects that it is handed, from the files in conf/.
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent))  # ahead of any installed copy
    from plainloop.cli import main

    main(["train", *sys.argv[1:]])
