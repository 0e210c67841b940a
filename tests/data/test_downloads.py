"""Downloads from an HTTP server that the tests start on the loopback address."""

import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest

from seqbench.data import RemoteDataset
from seqbench.errors import InputError

CONTENT = b"one\ntwo\n"


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        fault = self.server.faults.pop(0) if self.server.faults else None
        self.send_response(fault if isinstance(fault, int) else self.server.status)
        if fault == 429:
            self.send_header("Retry-After", "7")
        if fault == "cut":
            self.send_header("Content-Length", "1000")
        self.end_headers()
        self.wfile.write(self.server.content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SEQBENCH_DATA", str(tmp_path / "mirror"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), RequestHandler) as server:
        server.requests, server.status, server.content = [], 200, CONTENT
        server.faults, server.delays = [], []
        monkeypatch.setattr("seqbench.data.downloads.time", SimpleNamespace(sleep=server.delays.append))
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def remote(server):
    hashes = {"a.txt": hashlib.sha256(CONTENT).hexdigest()}
    return RemoteDataset("words", f"http://127.0.0.1:{server.server_port}", hashes, remote_names={"a.txt": "a (1).txt"})


def test_concurrent_fetches_download_once(server, remote):
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(remote.fetch_file, ["a.txt"] * 8))
    assert path.read_bytes() == CONTENT
    assert server.requests == ["/a%20%281%29.txt"]


def test_corrupt_cached_file_is_downloaded_again(remote):
    remote.fetch_file("a.txt").write_bytes(b"one\n")
    assert remote.fetch_file("a.txt").read_bytes() == CONTENT


def test_checksum_mismatch_raises_and_caches_nothing(server, remote, tmp_path):
    server.content = b"<html>Sign in</html>"
    with pytest.raises(InputError, match="SHA-256"):
        remote.fetch_file("a.txt")
    assert not (tmp_path / "cache/data/words/a.txt").exists()


def test_download_error_names_url_and_usable_cache_path(server, remote, tmp_path):
    server.status = 503
    with pytest.raises(InputError, match="HTTP 503") as error:
        remote.fetch_file("a.txt")
    cache_path = tmp_path / "cache/data/words/a.txt"
    assert remote.get_url("a.txt") in str(error.value)
    assert str(cache_path) in str(error.value)
    cache_path.write_bytes(CONTENT)
    assert remote.fetch_file("a.txt") == cache_path


def test_mirror_takes_precedence_and_is_verified(server, remote, tmp_path):
    mirror_path = tmp_path / "mirror/words/a.txt"
    mirror_path.parent.mkdir(parents=True)
    mirror_path.write_bytes(CONTENT)
    assert remote.fetch_file("a.txt") == mirror_path
    mirror_path.write_bytes(b"other")
    with pytest.raises(InputError, match="checksum mismatch"):
        remote.fetch_file("a.txt")
    assert not server.requests


def test_transient_failures_are_retried_with_back_off(server, remote):
    server.faults = [503, 429, "cut"]
    assert remote.fetch_file("a.txt").read_bytes() == CONTENT
    assert server.delays == [1, 7, 4]


def test_missing_file_is_not_retried(server, remote):
    server.status = 404
    with pytest.raises(InputError, match="HTTP 404"):
        remote.fetch_file("a.txt")
    assert len(server.requests) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX file modes")
def test_cached_file_mode_follows_umask(remote):
    previous_umask = os.umask(0o027)
    try:
        assert remote.fetch_file("a.txt").stat().st_mode & 0o777 == 0o640
    finally:
        os.umask(previous_umask)
