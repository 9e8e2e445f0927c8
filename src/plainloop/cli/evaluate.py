"""`plainloop evaluate`"""

from pathlib import Path

from plainloop.base.errors import UserError
from plainloop.cli.arguments import take
from plainloop.cli.opening import open_run
from plainloop.use.evaluate import evaluate_run


def main(arguments: list[str]) -> None:
    source = take(arguments, "input")
    output = take(arguments, "output")
    if output and not output.endswith(".html"):
        raise UserError(f"output={output} must end in .html.")
    evaluate_run(
        open_run(arguments),
        source=Path(source).expanduser() if source else None,
        output=Path(output).expanduser() if output else None,
    )
