"""`plainloop predict`"""

from pathlib import Path

from plainloop.cli.arguments import require
from plainloop.cli.opening import open_run
from plainloop.use.predict import write_predictions


def main(arguments: list[str]) -> None:
    source = Path(require(arguments, "input", "PATH")).expanduser()
    output = Path(require(arguments, "output", "FILE.csv")).expanduser()
    notes: list[str] = []
    count = write_predictions(open_run(arguments), source, output, notes)
    for note in notes:
        print(f"Note: {note}")
    print(f"Wrote {count:,} predictions to {output}")
