"""One HTTP download, which is whole or raises."""

from __future__ import annotations

import base64
import re
import string
import urllib.request
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote_to_bytes, urlsplit

from uopc._core import version
from uopc._progress import tqdm

# Any other header may be a credential.
_PUBLIC_HEADERS = "accept", "accept-encoding", "accept-language", "range", "user-agent"


def without_secrets(url: str) -> str:
    """The URL without its user, password and query, which may hold a token."""
    return re.split("[?#]", re.sub("://[^/]*@", "://", url, count=1))[0]


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(
        self, req: urllib.request.Request, fp: Any, code: int, msg: str, headers: Any, newurl: str
    ) -> urllib.request.Request:
        if urlsplit(newurl).scheme not in ("http", "https"):
            raise HTTPError(newurl, code, f"a redirect to {without_secrets(newurl)}", headers, fp)
        is_same_origin = urlsplit(newurl)[:2] == urlsplit(req.full_url)[:2]
        kept = {
            name: value
            for name, value in req.headers.items()
            if is_same_origin or name.lower() in _PUBLIC_HEADERS
        }
        return urllib.request.Request(newurl, headers=kept)

    # Python 3.10 does not follow this one.
    http_error_308 = urllib.request.HTTPRedirectHandler.http_error_307


def _request(url: str, headers: Mapping[str, str]) -> urllib.request.Request:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise ValueError(f"the scheme must be http, https or file, not {parts.scheme}")
    user, _, host = parts.netloc.rpartition("@")
    path, query = (quote(part, safe=string.punctuation) for part in (parts.path, parts.query))
    request = urllib.request.Request(parts._replace(netloc=host, path=path, query=query).geturl())
    request.add_header("User-Agent", f"uopc/{version}")
    if user:
        login = base64.b64encode(unquote_to_bytes(user if ":" in user else f"{user}:"))
        request.add_header("Authorization", f"Basic {login.decode()}")
    for name, value in headers.items():
        if re.search("[\r\n]", str(value)):  # http.client's error would show the value
            raise ValueError(f"the header {name} has a line break in it")
        request.add_header(name, value)
    return request


def _save(response: Any, target: Path, label: str) -> None:
    promised = response.length
    with target.open("wb") as file:
        with tqdm[None](desc=label, total=promised, unit="B", unit_scale=True) as progress:
            while piece := response.read1(2**20):
                progress.update(file.write(piece))
    if promised is not None and progress.n != promised:
        raise OSError(f"the connection closed after {progress.n} of {promised} bytes")


def download(url: str, target: Path, headers: Mapping[str, str], timeout: float) -> None:
    """Raises OSError or ValueError, with the cause alone. The caller removes what was written."""
    request = _request(url, headers)
    try:
        with urllib.request.build_opener(_Redirects).open(request, timeout=timeout) as response:
            if response.status not in (200, 203, 206 if request.has_header("Range") else 200):
                raise OSError(f"HTTP {response.status} {response.reason} is not a whole file")
            _save(response, target, without_secrets(url).rpartition("/")[2])
    except HTTPError as error:
        error.close()
        raise OSError(f"HTTP {error.code} {error.reason}") from None
    except URLError as error:
        raise OSError(str(error.reason)) from None
    except HTTPException as error:
        raise OSError(f"the reply is malformed or cut short: {error!r}") from None
