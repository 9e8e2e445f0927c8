"""A `python` that starts in a tenth of a second, because it is forked from a process that has imported torch.

Run as a server, this file imports the libraries, and nothing of plainloop. `client` then stands in for the interpreter:
it hands over its arguments, environment and open files, passes signals on, and ends as the forked process does.
The forked process is not the client's child, so a test about process groups or terminals needs the real interpreter.
"""

import json
import os
import signal
import socket
import sys

LIBRARIES = """
    numpy torch torch._dynamo torch._functorch.aot_autograd torch._inductor.compile_fx torch.distributed.run
    torch.distributed.tensor torch.distributed.fsdp torchvision timm wandb hydra pydantic.type_adapter joblib psutil
    filelock tqdm requests matplotlib.figure matplotlib.backends.backend_agg
    matplotlib.backends.backend_pdf scipy.stats optuna
"""
PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP")


def install(folder):
    """Start the server. Returns it, and the path of the program that stands in for `python`."""
    import subprocess

    address = os.path.join(folder, "socket")
    with socket.socket(socket.AF_UNIX) as listener:  # bound here, so that an early client waits for the imports
        listener.bind(address)
        listener.listen(64)
        program = os.path.join(folder, "python")
        line = [sys.executable, __file__, str(listener.fileno()), program]
        server = subprocess.Popen(line, pass_fds=[listener.fileno()], stdin=subprocess.PIPE, start_new_session=True)
    start = f"import sys; sys.path.append({os.path.dirname(__file__)!r}); import warm_python"
    scripts = {
        "python": f'"{sys.executable}" -IBS -c "{start}; warm_python.client({address!r})"',
        "plainloop": f'"{program}" "{os.path.dirname(sys.executable)}/plainloop"',
    }
    for name, line in scripts.items():
        with open(os.path.join(folder, name), "w") as file:
            file.write(f'#!/bin/sh\nexec {line} "$@"\n')
        os.chmod(file.name, 0o755)
    return server, program


def client(address):
    files = [int(name) for name in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{name}")]
    ignored = [name for name in PASSED_ON if signal.getsignal(signal.Signals[name]) == signal.SIG_IGN]
    request = {"words": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ), "files": files, "ignored": ignored}
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    socket.send_fds(connection, [json.dumps(request).encode()], files)
    for file in files:
        os.close(file)
    answers = connection.makefile()
    pid = int(answers.readline())
    for name in PASSED_ON:
        signal.signal(signal.Signals[name], lambda number, _: os.kill(pid, number))
    code = int(answers.readline())
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def serve(listener):
    """Returns only in a forked process, with its request and the files that came with it."""
    import select
    from contextlib import suppress

    children = {}
    while True:
        ready, _, _ = select.select([listener, sys.stdin, *children.values()], [], [], 0.02)
        for pid, connection in list(children.items()):
            if connection in ready or sys.stdin in ready:  # the client was killed, or the tests are over
                os.kill(pid, signal.SIGKILL)
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with suppress(OSError), children.pop(pid):
                    connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
        if sys.stdin in ready:
            os._exit(0)
        if listener in ready:
            connection, _ = listener.accept()
            message, files, _, _ = socket.recv_fds(connection, 2**17, 64)
            pid = os.fork()
            if pid == 0:
                for unneeded in [listener, connection, *children.values()]:
                    unneeded.close()
                return json.loads(message), files
            children[pid] = connection
            with suppress(OSError):
                connection.sendall(b"%d\n" % pid)
            for file in files:
                os.close(file)


def become(request, files, program):
    import fcntl
    import multiprocessing
    import tempfile

    from wandb.sdk.data_types._private import MEDIA_TMP

    MEDIA_TMP.name = tempfile.mkdtemp(dir=os.path.dirname(program))  # each process deletes this when it ends
    os.setsid()
    out_of_the_way = [fcntl.fcntl(file, fcntl.F_DUPFD, 500) for file in files]
    for file in files:
        os.close(file)
    for file, number in zip(out_of_the_way, request["files"]):
        os.dup2(file, number)
        os.close(file)
    for name in PASSED_ON:
        default = signal.default_int_handler if name == "SIGINT" else signal.SIG_DFL
        signal.signal(signal.Signals[name], signal.SIG_IGN if name in request["ignored"] else default)
    sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", encoding=request["env"].get("PYTHONIOENCODING"), closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    sys.executable = program
    multiprocessing.set_executable(program)
    sys.path[:] = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), *sys.path]


def run(words):
    """Returns the exit code of `python WORDS`."""
    import runpy
    import traceback
    import types

    while words[0] in ("-u", "-B"):
        sys.stdout.reconfigure(write_through=True, line_buffering=True)
        words = words[1:]
    sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        if words[0] == "-c":
            sys.argv = ["-c", *words[2:]]
            sys.path.insert(0, "")
            exec(words[1], vars(sys.modules["__main__"]))
        elif words[0] == "-m":
            sys.argv = words[1:]
            sys.path.insert(0, os.getcwd())
            runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        else:
            sys.argv = words
            sys.path.insert(0, os.path.dirname(os.path.abspath(words[0])))
            runpy.run_path(words[0], run_name="__main__")
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code or 0
        print(stop.code, file=sys.stderr)
        return 1
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def main():
    import atexit
    import gc
    import importlib

    import shortcuts

    exit_code = 1

    def leave():
        """Registered first, so it runs last. Taking torch apart would last longer than most tests."""
        for stream in (sys.stdout, sys.stderr):
            if not stream.closed:
                stream.flush()
        os._exit(exit_code)

    atexit.register(leave)
    gc.disable()
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # the usual check would leave a forked process no GPU
    for name in LIBRARIES.split():
        importlib.import_module(name)
    shortcuts.take()
    gc.freeze()
    gc.enable()
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    request, files = serve(socket.socket(fileno=int(sys.argv[1])))
    become(request, files, program=sys.argv[2])
    exit_code = run(request["words"])


if __name__ == "__main__":
    main()
