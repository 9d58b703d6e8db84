"""Installation of external programs, against a local HTTP server in place of the release site."""

import functools
import hashlib
import io
import platform
import subprocess
import tarfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import platformdirs
import pytest

from tests.support.programs import install_prometheus_release
from tests.support.user_cache import install_once

RELEASE_NAME = "alertmanager-0.28.1.darwin-arm64"


@pytest.fixture
def release_url(tmp_path, monkeypatch):
    """The URL of `tmp_path`, which holds a release archive for macOS on Arm and its checksum file."""
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    archive_path = tmp_path / f"{RELEASE_NAME}.tar.gz"
    with tarfile.open(archive_path, "w:gz") as archive:
        for name in ("alertmanager", "amtool"):
            script = f"#!/bin/sh\necho {name}\n".encode()
            member = tarfile.TarInfo(f"{RELEASE_NAME}/{name}")
            member.size = len(script)
            archive.addfile(member, io.BytesIO(script))
    checksum = hashlib.sha256(archive_path.read_bytes()).hexdigest()
    (tmp_path / "sha256sums.txt").write_text(f"{checksum}  {archive_path.name}\n")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_release_programs_are_installed_as_executables(release_url, tmp_path):
    install_prometheus_release("alertmanager", tmp_path, release_url)
    assert subprocess.check_output([tmp_path / "amtool"], text=True) == "amtool\n"


def test_release_with_wrong_checksum_is_refused(release_url, tmp_path):
    (tmp_path / "sha256sums.txt").write_text(f"{'0' * 64}  {RELEASE_NAME}.tar.gz\n")
    with pytest.raises(RuntimeError, match="SHA-256"):
        install_prometheus_release("alertmanager", tmp_path, release_url)
    assert not (tmp_path / "amtool").exists()


def test_interrupted_installation_is_repeated_once_from_an_empty_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_cache_path", lambda *_, **__: tmp_path)

    def install_partially(directory):
        (directory / "partial").touch()
        raise ConnectionError

    with pytest.raises(ConnectionError):
        install_once("program", install_partially)
    listings = []
    for _ in range(2):
        install_once("program", lambda directory: listings.append(list(directory.iterdir())))
    assert listings == [[]]
