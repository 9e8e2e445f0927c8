"""`plainloop export`"""

from importlib.util import find_spec

from plainloop.cli.arguments import take
from plainloop.cli.opening import open_run
from plainloop.config.instantiate import checked
from plainloop.use.export import export


def main(arguments: list[str]) -> None:
    typed = take(arguments, "onnx")
    if typed:
        onnx = checked("onnx", typed, bool)
    else:
        onnx = bool(find_spec("onnxscript") and find_spec("onnxruntime"))
    export(open_run(["device=cpu", *arguments]), onnx)
