"""What evaluate, predict and export share: open the run that the command line names."""

from plainloop.base.errors import listed
from plainloop.cli.arguments import quoted, require, take, take_config_dir
from plainloop.runs import files
from plainloop.runs.code import edited_files
from plainloop.runs.folder import missing_rows
from plainloop.runs.identity import continuation_marks
from plainloop.use.trained import Trained


def open_run(arguments: list[str]) -> Trained:
    """Call it last: it reads every word that is left as an override of the run's config."""
    folder = require(arguments, "run", "RUN_FOLDER")
    config_dir = take_config_dir(arguments)
    device = take(arguments, "device") or "auto"
    overrides = [quoted(argument) for argument in arguments]
    trained = Trained(folder, overrides, config_dir, device)
    trained.device.configure_process()

    if trained.result["status"] != "finished":
        print(f"Note: this run is {trained.result['status']}. These are its best weights so far.")
    edited = edited_files(trained.result, trained.config)
    if edited:
        print(f"Note: edited since this run was trained: {listed(edited)}")
    for mark in continuation_marks(trained.result):
        print(f"Note: this run was continued across a change: {mark}")
    for line in missing_rows(files.read_metrics(trained.folder, '"epoch"'), trained.result.get("epochs", 0)):
        print(f"Note: {line}")
    return trained
