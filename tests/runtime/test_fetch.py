"""fetch(), against servers that the tests start."""

import gzip
import hashlib
import io
import os
import random
import stat
import subprocess
import sys
import tarfile
import threading
import time
import traceback
import zipfile
from pathlib import Path

import pytest
from local_server import serving, serving_to_a_new_cache

import uopc
from uopc import fetch
from uopc.helpers import FetchError, tqdm

DATA = random.Random(0).randbytes(50_000)
SHA256 = hashlib.sha256(DATA).hexdigest()
PACKED = gzip.compress(DATA)


@pytest.fixture
def server(monkeypatch, tmp_path):
    with serving_to_a_new_cache(monkeypatch, tmp_path / "cache") as server:
        server.files["/a"] = DATA
        yield server


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


def start_fetching(url):
    code = "import sys, uopc; print(len(uopc.fetch(sys.argv[1]).read_bytes()))"
    environment = os.environ | {"PYTHONPATH": str(Path(uopc.__file__).parents[1])}
    return subprocess.Popen(
        [sys.executable, "-c", code, url], env=environment, stdout=subprocess.PIPE, text=True
    )


def tar(members, mode="w"):
    """A member is bytes, or the target of a symbolic link."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, contents in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(contents, str):
                info.type, info.linkname, contents = tarfile.SYMTYPE, contents, b""
            info.size = len(contents)
            archive.addfile(info, io.BytesIO(contents))
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return file.getvalue()


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place:][1:]


def test_a_file_is_downloaded_once_with_progress(server, tmp_path, capsys):
    path = fetch(server.url + "/a")
    assert path.read_bytes() == DATA and path.parent == tmp_path / "cache/downloads"
    out, err = capsys.readouterr()
    assert not out and "a: 100%" in err and "50.0k/50.0k" in err
    server.files["/a"] = b"new"
    assert fetch(server.url + "/a").read_bytes() == DATA and capsys.readouterr() == ("", "")
    assert fetch(server.url + "/a", allow_caching=False) == path and path.read_bytes() == b"new"
    assert len(server.requests) == 2 and len(files_in(tmp_path)) == 1
    assert stat.S_IMODE((tmp_path / "cache").stat().st_mode) == 0o700  # as kernels need it


def test_names_and_explicit_paths(server, tmp_path):
    url, downloads = server.url + "/a", tmp_path / "cache/downloads"
    assert fetch(url, "w.bin") == downloads / "w.bin"
    assert fetch(url, "w.bin", "org/model") == downloads / "org/model/w.bin"
    assert fetch(url, tmp_path / "new/b") == tmp_path / "new/b"
    assert fetch(url, f"{tmp_path}/c").read_bytes() == DATA
    for escape in ({"name": ".."}, {"subdir": "x/../../.."}, {"subdir": str(tmp_path)}):
        with pytest.raises(FetchError, match="not a file's|outside the cache"):
            fetch(url, **escape)
    assert len(files_in(tmp_path)) == 4


def test_gunzip_and_sha256(server):
    server.files["/z"] = PACKED
    url = server.url + "/z"
    path = fetch(url, gunzip=True, sha256=SHA256.upper())
    assert path.read_bytes() == DATA and fetch(url).read_bytes() == PACKED
    path.write_bytes(b"damaged")
    assert fetch(url, gunzip=True, sha256=SHA256).read_bytes() == DATA
    with pytest.raises(FetchError, match=f"sha256 is {SHA256}, not 00"):
        fetch(url, gunzip=True, sha256="00")
    assert path.read_bytes() == DATA


def test_odd_but_whole_replies(server):
    server.files |= {
        "/empty": b"",
        "/caf%C3%A9%20x": DATA,
        "/unsized": lambda client: client.reply(DATA, Content_Length=None),
        "/a": lambda client: (
            client.reply(DATA[:2], 206) if client.headers["Range"] else client.reply(DATA)
        ),
    }
    assert fetch(server.url + "/empty").read_bytes() == b""
    assert fetch(server.url + "/a", headers={"range": "bytes=0-1"}).read_bytes() == DATA[:2]
    for path in ("/café x", "/caf%C3%A9%20x", "/unsized", "/a"):
        assert fetch(server.url + path).read_bytes() == DATA


FAILURES = {
    "HTTP 404": (None, {}),
    "HTTP 206": (lambda client: client.reply(b"abc", 206), {}),
    "after 3 of 9 bytes": (lambda client: client.reply(b"abc", Content_Length=9), {}),
    "cut short": (
        lambda client: client.reply(b"9\r\nabc", Content_Length=None, Transfer_Encoding="chunked"),
        {},
    ),
    "without response": (lambda client: None, {}),
    "timed out": (
        lambda client: (client.reply(b"abc", Content_Length=9), time.sleep(0.5)),
        {"timeout": 0.05},
    ),
    "redirect error": (lambda client: client.reply(b"", 302, Location="/bad"), {}),
    "Not a gzipped": (b"<html>", {"gunzip": True}),
    "empty file": (b"", {"gunzip": True}),
    "ended before": (PACKED[:-100], {"gunzip": True}),
    "CRC": (flipped(PACKED, 1000), {"gunzip": True}),
    "sha256": (b"other", {"sha256": SHA256}),
    "line break": (DATA, {"headers": {"Authorization": "hunter2\n"}}),
    "not a whole tar or zip": (zipped({"a": DATA})[:-30], {"extract": True}),
    "Bad CRC": (flipped(zipped({"a": DATA}), 1000), {"extract": True}),
    "CRC check": (flipped(tar({"a": DATA}, "w:gz"), -6), {"extract": True}),
    "unexpected end": (tar({"a": DATA})[:2000], {"extract": True}),
    "damaged header": (flipped(tar({"a": b"1", "b": b"2"}), 1024), {"extract": True}),
    "outside the destination": (tar({"../../../../x": b"1"}), {"extract": True}),
    "would be extracted outside": (zipped({"../../../../x": b"1"}), {"extract": True}),
    "would link to": (tar({"up": "../../../..", "up/x": b"1"}), {"extract": True}),
}


@pytest.mark.parametrize("cause", FAILURES)
def test_a_failure_names_its_cause_and_no_secret_and_leaves_nothing(server, tmp_path, cause):
    server.files["/bad"], keywords = FAILURES[cause]
    url = server.url.replace("://", "://me:hunter2@") + "/bad?token=hunter2"
    with pytest.raises(FetchError, match=f"(?s)cannot fetch {server.url}/bad: .*{cause}") as found:
        fetch(url, **keywords)
    assert "hunter2" not in "".join(traceback.format_exception(found.value))
    assert files_in(tmp_path) == []


def test_other_schemes_and_an_unwritable_place_are_refused(server, tmp_path):
    with pytest.raises(FetchError, match="scheme must be"):
        fetch(server.url.replace("http", "s3"))
    server.files["/local"] = lambda client: client.reply(b"", 302, Location=tmp_path.as_uri())
    with pytest.raises(FetchError, match="not allowed"):
        fetch(server.url + "/local")
    (tmp_path / "file").touch()
    with pytest.raises(FetchError, match="File exists"):
        fetch(server.url + "/a", tmp_path / "file/a")


def test_an_interrupt_keeps_the_earlier_file(server, tmp_path, monkeypatch):
    def interrupt(self, n=0, close=False):
        if n:
            raise KeyboardInterrupt

    path = fetch(server.url + "/a")
    server.files["/a"] = b"new"
    monkeypatch.setattr(tqdm, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fetch(server.url + "/a", allow_caching=False)
    assert path.read_bytes() == DATA and len(files_in(tmp_path)) == 1


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_process_waits_for_another_or_takes_over(server, tmp_path, is_killed):
    begun, go_on, found = threading.Event(), threading.Event(), []

    def slowly(client):
        client.reply(DATA[:100], Content_Length=len(DATA))
        begun.set()
        go_on.wait(60)
        client.wfile.write(DATA[100:])

    server.files["/a"] = slowly
    with start_fetching(server.url + "/a") as other:
        assert begun.wait(60)
        waiter = threading.Thread(target=lambda: found.append(fetch(server.url + "/a")))
        waiter.start()
        waiter.join(0.1)
        assert not found
        if is_killed:
            other.kill()
        go_on.set()
        waiter.join()
        assert other.stdout.read() == ("" if is_killed else f"{len(DATA)}\n")
    assert found[0].read_bytes() == DATA and len(files_in(tmp_path)) == 1
    assert len(server.requests) == 1 + is_killed


@pytest.mark.parametrize("status", [302, 308])
def test_credentials_follow_a_redirect_only_to_the_same_origin(server, status):
    with serving() as other:
        other.files["/c"] = DATA
        server.files["/a"] = lambda client: client.reply(b"", status, Location="/b")
        server.files["/b"] = lambda client: client.reply(b"", status, Location=other.url + "/c")
        url = server.url.replace("://", "://me:p%40ss@") + "/a"
        assert fetch(url, headers={"X-Key": "k", "Accept": "a/b"}).read_bytes() == DATA
    seen = [
        (headers["Authorization"], headers["X-Key"], headers["Accept"])
        for _, headers in server.requests + other.requests
    ]
    assert seen == [("Basic bWU6cEBzcw==", "k", "a/b")] * 2 + [(None, None, "a/b")]


@pytest.mark.parametrize("pack", [tar, lambda members: tar(members, "w:gz"), zipped])
def test_extracting(server, pack):
    server.files["/a"], url = pack({"d/x": DATA, "y": b""}), server.url + "/a"
    fetch(url)
    folder = fetch(url, extract=True)
    assert files_in(folder) == ["d/x", "y"] and (folder / "d/x").read_bytes() == DATA
    assert fetch(url, extract=True) == folder and len(server.requests) == 1
    server.files["/a"] = pack({"z": b"new"})
    fetch(url, allow_caching=False)
    assert files_in(fetch(url, extract=True)) == ["z"]


def test_local_files(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "a b").write_bytes(PACKED)
    assert (
        fetch(path) == fetch(str(path)) == fetch(path.as_uri()) == fetch("./a b").resolve() == path
    )
    assert fetch(path, gunzip=True, sha256=SHA256).read_bytes() == DATA
    path.write_bytes(gzip.compress(tar({"x": b"1"})))
    assert files_in(fetch(path, extract=True)) == ["x"]
    assert fetch(path, gunzip=True).read_bytes() == tar({"x": b"1"})
    assert sorted(os.listdir()) == ["a b", "cache"]
    with pytest.raises(FetchError, match="sha256"):
        fetch(path, sha256=SHA256)
    with pytest.raises(FetchError, match="absent.*No such file"):
        fetch("./absent")


def test_with_the_cache_off_a_download_lasts_for_the_process(server, tmp_path, monkeypatch):
    monkeypatch.setenv("UOPC_CACHE_DIR", "")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    assert start_fetching(server.url + "/a").communicate()[0] == f"{len(DATA)}\n"
    assert files_in(tmp_path) == []
