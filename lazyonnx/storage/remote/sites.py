"""Turns what the user typed into a URL, and knows what may be sent to its host.

The Hugging Face hub is a site with more: a token, a commit that the first reply pins, its own words
for a refusal, and the cache and offline mode of its client, `huggingface_hub`.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Mapping
from email.message import Message
from http.client import HTTPResponse
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from ...errors import ExternalDataError, FetchError, ForbiddenError
from ..external_data import check_location
from .connections import Connections, Host, Url, basic_credentials
from .requester import MissingFileError, Requester

_HUB = "https://huggingface.co"
_HUB_ADDRESS = re.compile(
    r"(?i:hf)://(?:models/|(?P<kind>datasets/|spaces/))?(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?(?:/(?P<file>.*))?",
    re.ASCII,
)
_HUB_PATH = re.compile(
    r"(?P<repo>(?:/[^/]+){1,3}?)/(?:blob|resolve)/"
    r"(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+)/(?P<file>.*)"
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_LARGEST_LISTING = 64 << 20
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

    def pin(self, url: Url) -> Url:
        """The address of the same revision that the first request found."""
        return url

    def signs_redirects(self, url: Url) -> bool:
        """Whether a redirect for `url` may be good only for the range that was asked for."""
        return False

    def find_cached(self, url: Url, requester: Requester) -> str | None:
        """The path of a local copy of the file at `url`, if the site keeps any."""
        return None

    def is_like(self, other: Site) -> bool:
        """Whether one of two sites on a host can stand for the other."""
        return (self.root, self.headers) == (other.root, other.headers)

    def notice(self, reply: Message) -> None:
        """Take note of the headers of a reply from this host."""

    def explain_refusal(self, status: int, reply: Message, url: Url) -> str:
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
        self, host: Host, headers: Mapping[str, str], prefix: str, repository: str, revision: str
    ) -> None:
        """`prefix` is the hub's own path on its host, and `repository` is as in `/org/repo`."""
        token = _read_token()
        super().__init__(
            host, {"Authorization": f"Bearer {token}", **headers} if token else headers
        )
        self._repository, self._revision = prefix + repository, unquote(revision)
        self.root = f"{self._repository}/resolve/{quote(self._revision, safe='')}/"
        self.commit = self._revision if _COMMIT.fullmatch(self._revision) else None
        typed = repository if repository.count("/") == 3 else f"/models{repository}"
        self._api_path = f"{prefix}/api{typed}/revision/{quote(self._revision, safe='')}"
        default = os.path.join(_hub_home(), "hub")
        cache = _setting("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or default
        self._cache = os.path.join(_expand_path(cache), typed[1:].replace("/", "--"))

    def pin(self, url: Url) -> Url:
        if self.commit is None or not url.path.startswith(self.root):
            return url
        file = url.path.removeprefix(self.root)
        return url._replace(path=f"{self._repository}/resolve/{self.commit}/{file}")

    def signs_redirects(self, url: Url) -> bool:
        return url.path.startswith(self.root)

    def notice(self, reply: Message) -> None:
        self._pin_commit(reply.get("X-Repo-Commit", ""))

    def find_cached(self, url: Url, requester: Requester) -> str | None:
        file = unquote(url.path.removeprefix(self.root))
        if _is_offline():
            if path := self._use_last_download(file):
                return path
            raise ForbiddenError(f"{url}: HF_HUB_OFFLINE is set, and this is not in {self._cache}")
        if self.commit is None and os.path.isdir(self._cache):
            try:
                requester.resolve()
            except (ForbiddenError, MissingFileError):
                raise
            except FetchError:  # the hub cannot be reached
                if path := self._use_last_download(file):
                    return path
                raise
        return self._cached_file("snapshots", self.commit, file) if self.commit else None

    def list_files(self, connections: Connections) -> list[str]:
        """The paths of the revision's files. In offline mode, of those in the cache."""
        if _is_offline():
            snapshot = Path(self._cache, "snapshots", self.commit or self._last_commit() or "none")
            if not snapshot.is_dir():
                raise ForbiddenError(
                    f"HF_HUB_OFFLINE is set, and {self._cache} lacks this revision"
                )
            return [path.relative_to(snapshot).as_posix() for path in sorted(snapshot.rglob("*"))]
        requester = Requester(self, Url(self.host, self._api_path), connections)

        def parse(reply: HTTPResponse) -> list[str]:
            try:
                listing = json.loads(reply.read(_LARGEST_LISTING))
                files = [str(entry["rfilename"]) for entry in listing["siblings"]]
            except (ValueError, KeyError, TypeError, RecursionError):
                raise requester.error("the hub sends no list of files; name the file") from None
            self._pin_commit(str(listing.get("sha")))
            return files

        return requester.request({}, parse)

    def explain_refusal(self, status: int, reply: Message, url: Url) -> str:
        code, message = reply.get("X-Error-Code"), reply.get("X-Error-Message")
        token = "set HF_TOKEN to a token that has access"
        if "Authorization" in self.headers:
            token = "the token that was sent (HF_TOKEN, or the saved one) has no access"
        if code == "GatedRepo":
            return f"the model is gated: accept its terms at {self.host}{self._repository}; {token}"
        if code == "RevisionNotFound":
            return "the repository has no such revision"
        if code == "EntryNotFound":
            return "the repository has no such file"
        if code == "EgressLimitReached":
            return "the hub's limit on downloaded bytes (egress) has been reached"
        if message == "Access to this resource is disabled.":
            return "the repository has been disabled"
        if message == "Invalid credentials in Authorization header":
            return "the token that was sent (HF_TOKEN, or the saved one) is invalid or has expired"
        # The hub answers 401 for a repository that does not exist, as for a private one.
        if code == "RepoNotFound" or status == 401:
            return f"there is no such repository, or it is private; {token}"
        if status == 403:
            return f"the hub forbids access; {token}"
        return super().explain_refusal(status, reply, url)

    def _pin_commit(self, commit: str) -> None:
        if self.commit is None and _COMMIT.fullmatch(commit):
            self.commit = commit

    def _use_last_download(self, file: str) -> str | None:
        """A file of the commit that the client last saw, which is then pinned."""
        commit = self.commit or self._last_commit()
        path = self._cached_file("snapshots", commit, file) if commit else None
        if path:
            self.commit = commit
        return path

    def _last_commit(self) -> str | None:
        if path := self._cached_file("refs", self._revision):
            with contextlib.suppress(OSError, ValueError):
                commit = Path(path).read_text("ascii").strip()
                return commit if _COMMIT.fullmatch(commit) else None
        return None

    def _cached_file(self, *parts: str) -> str | None:
        try:
            check_location(parts[-1], "")
        except ExternalDataError:
            return None
        path = os.path.join(self._cache, *parts)
        return path if os.path.isfile(path) else None


def find_site(
    address: str, headers: Mapping[str, str], *, folder: bool = False
) -> tuple[Site, Url]:
    """The site and the URL of an `http://`, `https://` or `hf://` address of a file or folder."""
    if folder:
        base, mark, query = address.partition("?")
        address = base.rstrip("/") + "/" + mark + query
    endpoint = (os.environ.get("HF_ENDPOINT") or _HUB).rstrip("/")
    if is_short := address[:3].lower() == "hf:":
        address = endpoint + _hub_path(address)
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
            site = Hub(url.host, headers, prefix, found["repo"], found["revision"])
            return site, Url(url.host, site.root + found["file"])
    return Site(url.host, headers), url


def _hub_path(address: str) -> str:
    found = _HUB_ADDRESS.fullmatch(address)
    if found is None or ".." in address.split("/"):
        form = "hf://org/repo/path/model.onnx, or hf://org/repo@revision/path/model.onnx"
        raise FetchError(f"a hub address is written {form}")
    if address[len("hf://") :].startswith("buckets/"):
        raise FetchError(f"{address} is in a bucket, and only repositories are read; download it")
    revision = quote(unquote(found["revision"] or "main"), safe="")
    return f"/{found['kind'] or ''}{found['repo']}/resolve/{revision}/{quote(found['file'] or '')}"


def _read_token() -> str:
    """The token that the hub's own client would send."""
    if _is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        return ""
    if token := _setting("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN").strip():
        return token
    path = _setting("HF_TOKEN_PATH") or os.path.join(_hub_home(), "token")
    try:
        return Path(_expand_path(path)).read_text("utf-8-sig").strip()
    except (OSError, ValueError):
        return ""


def _hub_home() -> str:
    caches = _setting("XDG_CACHE_HOME") or "~/.cache"
    return _setting("HF_HOME") or os.path.join(caches, "huggingface")


def _is_offline() -> bool:
    return _is_on("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")


def _is_on(*names: str) -> bool:
    return _setting(*names).upper() in ("1", "ON", "YES", "TRUE")


def _setting(*names: str) -> str:
    """The first of these environment variables that is set."""
    return next(filter(None, map(os.environ.get, names)), "")


def _expand_path(path: str) -> str:
    return os.path.expandvars(os.path.expanduser(path))
