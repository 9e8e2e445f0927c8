"""Windows' rules and those of older systems, imposed on whichever system runs the tests."""

import functools
import hashlib
import os
import shlex
import subprocess
import sys
import tarfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
import yaml
from helpers import ROOT, command, error_of, finish, make_photos, result, start, train, words, write

from plainloop.base.quoting import override, shell_word
from plainloop.data import builtin, download


def test_a_held_lock_that_cannot_be_deleted_hides_no_error(monkeypatch):
    unlink = Path.unlink

    def unlink_unless_open(path, **options):
        if os.path.abspath(path) in [file.path for file in psutil.Process().open_files()]:
            raise PermissionError(13, "The file is being used by another process", str(path))
        unlink(path, **options)

    monkeypatch.setattr(Path, "unlink", unlink_unless_open)
    assert "model.dropout=2 is not allowed" in error_of(train, "model.dropout=2")


def test_a_file_that_another_program_reads_for_a_moment_is_replaced_afterwards(monkeypatch):
    replace, refusals = Path.replace, [PermissionError(13, "Access is denied")] * 3

    def replace_once_closed(source, target):
        if target.name == "best.pt" and refusals:
            raise refusals.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_once_closed)
    assert result(train("trainer.max_batches=1"))["status"] == "finished" and not refusals


def test_a_search_and_its_upload_command_need_no_links(monkeypatch):
    def refuse(*_, **__):
        raise OSError(22, "A required privilege is not held by the client")

    monkeypatch.setattr(os, "symlink", refuse)
    options = "search=mlp search.trials=2 search.finalists=1 search.final_seeds=1 hydra/launcher=basic logger=wandb"
    output = command(f"search {words(f'{options} trainer.max_batches=1', 'run')}")
    patterns = output.partition("wandb sync ")[2].splitlines()[0].split()
    assert len([run for pattern in patterns for run in Path().glob(pattern)]) == 4 and "wandb leet" not in output


@pytest.mark.parametrize("path", [".\\photos\\", "C:\\My photos\\", "\\\\server\\share\\it's here\\\\", "C:\\1\\new"])
def test_a_path_with_backslashes_arrives_as_it_was_typed(path):
    config = yaml.safe_load(command(f"train data=images {shlex.quote(f'data.path={path}')} --cfg job"))
    assert config["data"]["path"] == path


def test_paths_with_backslashes_can_be_swept():
    for name in ("a", "b"):
        make_photos(f"in\\{name}\\", count=4, seed=ord(name))
    train(r"-m hydra/launcher=basic data=images data.size=8 'data.path=in\a\,in\b\'")
    assert len(list(Path("outputs/run").glob("*/result.json"))) == 2


def test_a_class_name_that_the_outputs_encoding_lacks():
    make_photos(count=4)
    os.rename("photos/red", "photos/красный")
    process = start("data=images data.path=photos data.size=8", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "\\u043a\\u0440" in finish(process)
    assert "красный" in Path("outputs/run/train.log").read_text(encoding="utf-8")


def test_printed_words_use_only_the_quotes_that_every_shell_has():
    assert shell_word("outputs/lr=0.1,seed=0") == "outputs/lr=0.1,seed=0"
    assert shell_word("outputs/my run") == '"outputs/my run"'
    assert override("data.ignore", ["Price (EUR)", "id"]) == "\"data.ignore=['Price (EUR)',id]\""


@pytest.mark.posix
def test_printed_words_stay_text_in_bash():
    texts = ["a b", "$HOME", "`id`", 'say "x"', "it's", "a!b", "x\\", "x\\\\y", "x\\'y", "a;b", "*", "~", "{a,b}", "é"]
    line = "printf '%s\\n' " + " ".join(map(shell_word, texts))
    assert subprocess.check_output(["bash", "-c", line], text=True).splitlines() == texts


def test_cifar_needs_no_extraction_filter(fake_cifar, monkeypatch):
    fake_cifar("data")
    for name in ("extract", "extractall"):  # these are unsafe without a filter, which Python has from 3.11.4 on
        monkeypatch.delattr(tarfile.TarFile, name)
    assert len(builtin.cifar10("data").inputs) == 60


class Stalling(BaseHTTPRequestHandler):
    """Each of the server's first `stalls` answers falls silent after 40,000 bytes."""

    content = bytes(range(256)) * 1000

    def do_GET(self):
        first = int(self.headers["Range"][6:-1]) if self.server.takes_ranges else 0
        self.server.starts.append(first)
        self.send_response(206 if self.server.takes_ranges else 200)
        self.send_header("Content-Length", str(len(self.content) - first))
        self.end_headers()
        if len(self.server.starts) > self.server.stalls:
            self.wfile.write(self.content[first:])
        else:
            self.wfile.write(self.content[first : first + 40_000])
            time.sleep(0.5)

    def log_message(self, *_):
        pass


@pytest.fixture
def host(monkeypatch):
    monkeypatch.setattr(download, "STALL_TIMEOUT_S", 0.2)
    monkeypatch.setattr(download, "PAUSE_S", 0)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Stalling)
    server.starts = []
    server.fetch = functools.partial(download.download, [f"http://127.0.0.1:{server.server_port}/file"], Path("file"))
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    yield server
    server.shutdown()


@pytest.mark.parametrize("takes_ranges", [True, False])
def test_a_download_goes_on_after_a_stall(host, takes_ranges):
    host.takes_ranges, host.stalls = takes_ranges, 2
    host.fetch(hashlib.md5(Stalling.content).hexdigest())
    assert Path("file").read_bytes() == Stalling.content
    assert len(set(host.starts)) == (3 if takes_ranges else 1)


def test_the_next_command_goes_on_with_a_download_and_a_wrong_file_is_not_kept(host):
    host.takes_ranges, host.stalls = True, 0
    Path("file.partial").write_bytes(b"x" * 1000)
    with pytest.raises(OSError, match="another checksum"):
        host.fetch(hashlib.md5(Stalling.content).hexdigest())
    host.fetch(hashlib.md5(Stalling.content).hexdigest())
    assert host.starts == [1000, 0] and Path("file").read_bytes() == Stalling.content


def test_installing_refuses_an_old_python_and_does_not_reuse_its_environment():
    write("install.py", (ROOT / "install.py").read_text())

    def install(version, pip_code=0):
        program = f"""
import runpy, subprocess, sys, venv
sys.version_info = {version}
subprocess.call = lambda *_, **__: {pip_code}
venv.EnvBuilder._setup_pip = lambda *_: None
runpy.run_path("install.py", run_name="__main__")
"""
        return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)

    assert "PYTHON=python3.12" in install((3, 9, 2)).stderr and not Path(".venv").exists()
    assert install((3, 12, 1), pip_code=1).returncode == 1 and not Path(".venv").exists()
    write(".venv/pyvenv.cfg", "home = /old\nversion = 3.9.2\n")
    assert install((3, 12, 1)).returncode == 0 and "/old" not in Path(".venv/pyvenv.cfg").read_text()
    write(".venv/my-package", "")
    assert install((3, 9, 2)).returncode == 0  # an environment that works is kept, whichever Python asks
    assert install((3, 12, 1), pip_code=1).returncode == 1 and Path(".venv/my-package").exists()
