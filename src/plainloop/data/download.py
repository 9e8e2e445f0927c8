"""Download a file. What has arrived is kept, so a stall, or even the next command, goes on from there."""

import hashlib
import time
from pathlib import Path

import requests
from filelock import FileLock
from tqdm import tqdm

CONNECT_TIMEOUT_S = 8
STALL_TIMEOUT_S = 60
RETRIES = 5  # in a row, without getting any further
PAUSE_S = 2


def download(urls: list[str], path: Path, md5: str | None) -> None:
    """From the first of the `urls` that serves it. Raises the last one's OSError if none does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.parent / ".download.lock"):  # one of a sweep's workers downloads, and the others wait
        for url in urls:
            if path.exists():
                return
            try:
                _download_from(url, path, md5)
            except OSError:
                if url == urls[-1]:
                    raise


def _download_from(url: str, path: Path, md5: str | None) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.touch()
    size_at_start = partial.stat().st_size
    furthest = size_at_start
    failures = 0
    while True:
        try:
            _fetch_the_rest(url, partial)
            break
        except requests.RequestException:
            if partial.stat().st_size > furthest:
                furthest = partial.stat().st_size
                failures = 0
            failures += 1
            if furthest == size_at_start or failures > RETRIES:  # the first: there may be no network at all
                raise
            time.sleep(PAUSE_S)

    with partial.open("rb") as file:
        digest = hashlib.file_digest(file, "md5").hexdigest()
    if md5 and digest != md5:
        partial.unlink()
        raise OSError(f"{url} gave a file with another checksum")
    partial.replace(path)


def _fetch_the_rest(url: str, partial: Path) -> None:
    size = partial.stat().st_size
    headers = {"Range": f"bytes={size}-", "Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=(CONNECT_TIMEOUT_S, STALL_TIMEOUT_S)) as response:
        if response.status_code == requests.codes.range_not_satisfiable:  # nothing is left
            return
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:  # this server can only start again
            size = 0
        total = size + int(response.headers.get("Content-Length", 0))
        bar = tqdm(desc=partial.stem, initial=size, total=total, unit="B", unit_scale=True, disable=None)
        with bar, partial.open("ab" if size else "wb") as file:
            for chunk in response.iter_content(2**14):
                file.write(chunk)
                bar.update(len(chunk))
