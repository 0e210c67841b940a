"""Public data sets: downloaded on first use, cached, and verified by SHA-256 on every use."""

import hashlib
import logging
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

lazy import requests
lazy from filelock import FileLock
lazy from platformdirs import user_cache_path

from seqbench.errors import InputError
from seqbench.stages import log_stage
from seqbench.store import files

logger = logging.getLogger(__name__)

RETRY_DELAYS_SECONDS = (1, 2, 4)
_MAX_RETRY_AFTER_SECONDS = 60
_TIMEOUT_SECONDS = 30
"""For connecting, and between two reads."""
_RETRIED_STATUS_CODES = frozenset({408, 429, 500, 502, 503, 504})


@dataclass(frozen=True)
class RemoteDataset:
    """A set of files under one base URL.

    Args:
        directory: The subdirectory that holds the files, both in the cache and in a `SEQBENCH_DATA` mirror.
        url: The base URL, without a trailing slash.
        sha256: The SHA-256 hex digest of each file, by file name.
        remote_names: The name on the server, for each file whose local name differs.
    """

    directory: str
    url: str
    sha256: Mapping[str, str]
    remote_names: Mapping[str, str] = field(default_factory=dict)

    def get_url(self, name: str) -> str:
        return f"{self.url}/{quote(self.remote_names.get(name, name))}"

    def fetch_file(self, name: str) -> Path:
        """Return a verified file's path: in the read-only `SEQBENCH_DATA` mirror if it is there, else in the cache.

        Args:
            name: A key of `sha256`.

        Raises:
            InputError: The download failed, or the downloaded or mirrored file has the wrong checksum.
        """
        mirror_directory = os.environ.get("SEQBENCH_DATA")
        if mirror_directory and (path := Path(mirror_directory, self.directory, name).expanduser()).is_file():
            if not self._has_valid_checksum(path, name):
                raise InputError(
                    f"checksum mismatch in {path}: expected SHA-256 {self.sha256[name]}. "
                    f"Replace the file with {self.get_url(name)}, or unset SEQBENCH_DATA."
                )
            return path
        path = get_cache_directory() / "data" / self.directory / name
        if not self._has_valid_checksum(path, name):
            self._download_file(path, name)
        return path

    def _has_valid_checksum(self, path: Path, name: str) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256[name]

    def _download_file(self, path: Path, name: str) -> None:
        url = self.get_url(name)
        hint = f"Save that file as {path}, or as {self.directory}/{name} under the directory in SEQBENCH_DATA."
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{path}.lock"):
                # Another process may have downloaded the file while this one waited for the lock.
                if not self._has_valid_checksum(path, name):
                    logger.info("Downloading %s", url)
                    files.write_atomically(path, _download_with_retries(url, self.sha256[name]))
        except (OSError, _DownloadError) as error:
            raise InputError(f"cannot download {url}: {error}. {hint}") from error


class _DownloadError(Exception):
    """One failed request. `retry_after` is the server's minimum delay in seconds, or None if a retry cannot help."""

    def __init__(self, reason: str, retry_after: float | None = 0) -> None:
        super().__init__(reason)
        self.retry_after = retry_after


def _download_with_retries(url: str, sha256: str) -> bytes:
    for delay in RETRY_DELAYS_SECONDS:
        try:
            return _download_content(url, sha256)
        except _DownloadError as error:
            if error.retry_after is None:
                raise
            seconds = max(delay, min(error.retry_after, _MAX_RETRY_AFTER_SECONDS))
            logger.info("The download failed (%s). Retrying in %g s.", error, seconds)
            time.sleep(seconds)
    return _download_content(url, sha256)


def _download_content(url: str, sha256: str) -> bytes:
    try:
        with log_stage(f"Downloading {url}"):
            response = requests.get(url, timeout=_TIMEOUT_SECONDS)
    except requests.RequestException as error:
        raise _DownloadError(type(error).__name__) from error
    if not response.ok:
        header = response.headers.get("Retry-After", "")
        retry_after = int(header) if header.isdecimal() else 0
        is_transient = response.status_code in _RETRIED_STATUS_CODES
        raise _DownloadError(f"HTTP {response.status_code} {response.reason}", retry_after if is_transient else None)
    if hashlib.sha256(response.content).hexdigest() != sha256:  # also a cut connection, without a Content-Length
        raise _DownloadError(f"checksum mismatch, expected SHA-256 {sha256}")
    return response.content


def get_cache_directory() -> Path:
    """Return `SEQBENCH_CACHE` if it is set, and otherwise the platform's user cache directory."""
    return Path(os.environ.get("SEQBENCH_CACHE") or user_cache_path("seqbench", appauthor=False)).expanduser()
