"""Turns what the user typed into a URL, and knows what may be sent to its host.

The Hugging Face hub is a site with three additions: a token, a commit that is pinned by the first
reply, and its own words for a refusal.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from email.message import Message
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from ...errors import FetchError
from .connections import Host, Url, basic_credentials

_HUB = "https://huggingface.co"
_HUB_ADDRESS = re.compile(
    r"(?i:hf)://(?:models/|(?P<kind>datasets/|spaces/))?(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?/(?P<file>.*)",
    re.ASCII,
)
_HUB_PATH = re.compile(
    r"(?P<repo>(?:/[^/]+){1,3}?)/(?:blob|resolve)/"
    r"(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+)/(?P<file>.*)"
)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")
_REFUSALS = {
    401: "the server wants credentials",
    403: "the server forbids access",
    404: "there is no such file",
    407: "the proxy wants credentials",
    410: "the file is gone",
}


class Site:
    """The host that the user named. `headers` go to it, and to no other."""

    root = "/"
    commit: str | None = None
    """The revision that all files come from, if the site has revisions."""

    def __init__(self, host: Host, headers: Mapping[str, str]) -> None:
        self.host = host
        self.headers = {name.title(): value for name, value in headers.items()}
        for name, value in self.headers.items():
            # http.client would refuse these too, but it quotes them.
            if not (_HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                raise FetchError(f"a header or token for {host} has a character that HTTP forbids")

    def pinned(self, url: Url) -> Url:
        """The address of the same revision that the first request found."""
        return url

    def is_like(self, other: Site) -> bool:
        """Whether one of two sites on a host can stand for the other."""
        return (self.root, self.headers) == (other.root, other.headers)

    def notice(self, reply: Message) -> None:
        """Take note of the headers of a reply from this host."""

    def refusal(self, status: int, reply: Message, url: Url) -> str:
        """Why the host has answered with `status`."""
        reason = _REFUSALS.get(status, "the server refuses the request")
        if status in (401, 403) and self.headers:
            return "the server does not accept the credentials given"
        if status in (400, 401, 403) and url.query:
            return f"{reason}; if the address is signed, it may have expired"
        return reason


class Hub(Site):
    """One revision of one repository, whose files are under `repository`/resolve/`revision`/."""

    def __init__(
        self, host: Host, headers: Mapping[str, str], repository: str, revision: str
    ) -> None:
        token = _token()
        super().__init__(
            host, {"Authorization": f"Bearer {token}", **headers} if token else headers
        )
        self._repository = repository
        self.root = f"{repository}/resolve/{quote(unquote(revision), safe='')}/"

    def pinned(self, url: Url) -> Url:
        if self.commit is None:
            return url
        file = url.path.removeprefix(self.root)
        return url._replace(path=f"{self._repository}/resolve/{self.commit}/{file}")

    def notice(self, reply: Message) -> None:
        commit = reply.get("X-Repo-Commit", "")
        if self.commit is None and re.fullmatch(r"[0-9a-f]{40}", commit):
            self.commit = commit

    def refusal(self, status: int, reply: Message, url: Url) -> str:
        code = reply.get("X-Error-Code")
        token = "set HF_TOKEN to a token that has access"
        if "Authorization" in self.headers:
            token = "the token that was sent (HF_TOKEN, or the saved one) has no access"
        if code == "GatedRepo":
            return f"the model is gated: accept its terms at {self.host}{self._repository}; {token}"
        if code == "RevisionNotFound":
            return "the repository has no such revision"
        if code == "EntryNotFound":
            return "the repository has no such file"
        # The hub answers 401 for a repository that does not exist, as for a private one.
        if code == "RepoNotFound" or status in (401, 403):
            return f"there is no such repository, or it is private; {token}"
        return super().refusal(status, reply, url)


def find_site(
    address: str, headers: Mapping[str, str], *, folder: bool = False
) -> tuple[Site, Url]:
    """The site and the URL of an `http://`, `https://` or `hf://` address of a file or folder."""
    if folder:
        base, mark, query = address.partition("?")
        address = base.rstrip("/") + "/" + mark + query
    endpoint = (os.environ.get("HF_ENDPOINT") or _HUB).rstrip("/")
    if is_short := address[:3].lower() == "hf:":
        address = endpoint + _hub_path(address, folder)
    url = Url.parse(address)
    if url is None:
        what = "HF_ENDPOINT" if is_short else "the address"
        raise FetchError(f"{what} is not a well-formed http:// or https:// URL")
    if credentials := basic_credentials(urlsplit(address)):
        headers = {"Authorization": credentials, **headers}
    for hub in filter(None, map(Url.parse, (endpoint, _HUB))):
        prefix = hub.path.rstrip("/")
        on_hub = url.host == hub.host and url.path.startswith(f"{prefix}/")
        if on_hub and (found := _HUB_PATH.fullmatch(url.path, len(prefix))):
            site = Hub(url.host, headers, prefix + found["repo"], found["revision"])
            return site, Url(url.host, site.root + found["file"])
    return Site(url.host, headers), url


def _hub_path(address: str, folder: bool) -> str:
    found = _HUB_ADDRESS.fullmatch(address)
    if found is None or ".." in address.split("/") or address.endswith("/") != folder:
        form = "hf://org/repo/path/model.onnx, or hf://org/repo@revision/path/model.onnx"
        raise FetchError(f"a hub address names a file, as in {form}")
    revision = quote(unquote(found["revision"] or "main"), safe="")
    return f"/{found['kind'] or ''}{found['repo']}/resolve/{revision}/{quote(found['file'])}"


def _token() -> str:
    """The token that the hub's own client would send."""
    get = os.environ.get
    if get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").upper() in ("1", "ON", "YES", "TRUE"):
        return ""
    if token := (get("HF_TOKEN") or get("HUGGING_FACE_HUB_TOKEN") or "").strip():
        return token
    home = get("HF_HOME") or os.path.join(get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    path = get("HF_TOKEN_PATH") or os.path.join(home, "token")
    try:
        return Path(os.path.expandvars(os.path.expanduser(path))).read_text("utf-8-sig").strip()
    except (OSError, ValueError):
        return ""
