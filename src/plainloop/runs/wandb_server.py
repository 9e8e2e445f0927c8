"""Tell a W&B server that is dead from one that is slow. W&B's client treats both alike: it waits."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

CONNECT_TIMEOUT_S = 5
ANSWER_TIMEOUT_S = 15
CHECK_EVERY_S = 3
CHECKS_UNTIL_DEAD = 3  # in a row, so that a short outage is waited out


def is_answering() -> bool:
    """Any answer to an empty question counts, except a gateway's report that the server behind it is down."""
    import requests
    import wandb

    settings = wandb.setup().settings
    proxies = {"http": settings.http_proxy, "https": settings.https_proxy}
    try:
        response = requests.post(
            f"{settings.base_url}/graphql",
            json={"query": "query Ping { __typename }"},
            proxies={scheme: proxy for scheme, proxy in proxies.items() if proxy},
            timeout=(CONNECT_TIMEOUT_S, float(os.environ.get("WANDB_INIT_TIMEOUT", ANSWER_TIMEOUT_S))),
        )
    except requests.exceptions.SSLError:
        return True  # something is there, and W&B's client may trust other certificates
    except requests.RequestException:
        return False
    return response.status_code not in (502, 503, 504)


@contextmanager
def giving_up_if_dead() -> Iterator[None]:
    """Raises ConnectionError if the server dies during the block. Until then, the block takes as long as it needs."""
    done = threading.Event()
    died = threading.Event()

    def watch() -> None:
        checks = 0
        misses = 0
        while not done.wait(CHECK_EVERY_S):
            checks += 1
            misses = 0 if is_answering() else misses + 1
            if checks == CHECKS_UNTIL_DEAD and misses == 0:
                print("Waiting for a slow upload to W&B. The run's own folder is complete.", flush=True)
            if misses >= CHECKS_UNTIL_DEAD and not done.is_set():
                died.set()
                _end_uploader()
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception:
        if not died.is_set():
            raise
    finally:
        done.set()
    if died.is_set():
        raise ConnectionError("the server has stopped answering")


def _end_uploader() -> None:
    """The client cannot cancel an upload. Its process has written all to the run's folder, for `wandb sync`."""
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if child.name().startswith("wandb-core"):
                child.kill()
