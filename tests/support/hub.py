"""A Hugging Face Hub on loopback, from which huggingface_hub can download too."""

import contextlib
import hashlib
import json
import re
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from tests.support.web import Web

MODIFIED = "2026-03-02T09:15:00.000Z"
API = re.compile(r"/api/(\w+)/(.+?)/(revision|tree|auth-check)(?:/([^/]+))?(?:/(.*))?")
RESOLVE = re.compile(r"(/api/resolve-cache)?/(?:(models|datasets)/)?(.+?)/resolve/([^/]+)/(.*)")


class Refusal(Exception):
    """Its arguments are the status and the Hub's code."""


@dataclass
class File:
    content: bytes
    is_large: bool

    def __post_init__(self):
        self.oid = hashlib.sha1(b"blob %d\0" % len(self.content) + self.content).hexdigest()
        self.etag = hashlib.sha256(self.content).hexdigest() if self.is_large else self.oid

    def entry(self, path):
        size = len(self.content)
        large = {"lfs": {"oid": self.etag, "size": size, "pointerSize": 130}}
        usual = {"type": "file", "oid": self.oid, "size": size, "path": path}
        return usual | large if self.is_large else usual


@dataclass
class Repository:
    """Only `token` may see a private one, or read a gated one."""

    access: str = "public"
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)


class Hub(contextlib.ExitStack):
    """`home` has the API and the small files. Large ones are at `store`, another origin, by
    redirects that are signed for the range that was asked for, and last until `epoch` changes.
    `url` and `store_url` are how clients reach the two, and may be set to proxies."""

    token = "hf_notARealToken"

    def __init__(self, page_size=1000):
        super().__init__()
        self.home = self.enter_context(Web(self.answer))
        self.store = self.enter_context(Web(self.deliver))
        self.url, self.store_url = self.home.url, self.store.url
        self.page_size, self.epoch = page_size, 0
        self.repositories, self.renamed, self.blobs = {}, {}, {}

    def publish(self, name, files, ref="main", kind="models", access="public"):
        """A file's content is bytes or JSON. Gives the commit."""
        repository = self.repositories.setdefault((kind, name), Repository(access))
        tree = {}
        for path, content in files.items():
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            tree[path] = file = File(content, not path.endswith((".json", ".md", ".txt")))
            self.blobs[file.etag] = content
        names = [(path, file.oid) for path, file in tree.items()]
        commit = repository.refs[ref] = hashlib.sha1(repr(names).encode()).hexdigest()
        repository.commits[commit] = tree
        return commit

    def answer(self, request):
        address = urlsplit(request.path)
        try:
            if found := RESOLVE.fullmatch(address.path):
                cached, kind, name, revision, path = found.groups()
                call = "cached" if cached else "resolve"
            elif found := API.fullmatch(address.path):
                kind, name, call, revision, path = found.groups()
            else:
                raise Refusal(404, None)
            if name in self.renamed:
                moved = request.path.replace(name, self.renamed[name], 1)
                return request.reply(307, Location=moved)
            kind, path = kind or "models", unquote(path or "")
            repository = self.admit(request, kind, name, call)
            revision = unquote(revision or "main")
            commit = repository.refs.get(revision, revision)
            if commit not in repository.commits:
                raise Refusal(404, "RevisionNotFound")
            tree = repository.commits[commit]
            if call == "tree":
                self.list(request, tree, path)
            elif call in ("resolve", "cached"):
                self.resolve(request, commit, tree.get(path), call == "cached")
            else:
                about = {"id": name, "sha": commit, "lastModified": MODIFIED}
                about["gated"] = repository.access == "gated" and "manual"
                request.reply(200, json.dumps(about).encode())
        except Refusal as refusal:
            request.reply(refusal.args[0], b"{}", X_Error_Code=refusal.args[1])

    def admit(self, request, kind, name, call):
        given = request.headers["Authorization"]
        is_known = given == f"Bearer {self.token}"
        repository = self.repositories.get((kind, name))
        if not repository or (repository.access == "private" and not is_known):
            raise Refusal(404, "RepoNotFound") if given else Refusal(401, None)
        if repository.access == "gated" and not is_known and call not in ("revision", "tree"):
            raise Refusal(403 if given else 401, "GatedRepo")
        return repository

    def list(self, request, tree, folder):
        address = urlsplit(request.path)
        query = dict(parse_qsl(address.query))
        start, entries = folder and f"{folder}/", {}
        for path, file in tree.items():
            for slash in re.finditer("/", path):
                inner = path[: slash.start()]
                entries[inner] = {"type": "directory", "oid": "0" * 40, "size": 0, "path": inner}
            entries[path] = file.entry(path)
        is_deep = query.get("recursive", "").lower() == "true"
        found = [
            entry
            for path, entry in entries.items()
            if path.startswith(start) and (is_deep or "/" not in path[len(start) :])
        ]
        if folder and not found:
            raise Refusal(404, "EntryNotFound")
        first = int(query.get("cursor", 0))
        end = first + self.page_size
        more = f'<{self.url}{address.path}?recursive={is_deep}&cursor={end}>; rel="next"'
        body = json.dumps(found[first:end]).encode()
        request.reply(200, body, Link=more if end < len(found) else None)

    def resolve(self, request, commit, file, is_cached):
        if not file:
            raise Refusal(404, "EntryNotFound")
        if is_cached:
            return request.serve(file.content, ETag=f'"{file.etag}"', X_Repo_Commit=commit)
        signature = f"epoch={self.epoch}&range={quote(request.headers['Range'] or '')}"
        large = f"{self.store_url}/{file.etag}?{signature}"
        request.reply(
            302 if file.is_large else 307,
            Location=large if file.is_large else f"/api/resolve-cache{request.path}",
            X_Repo_Commit=commit,
            X_Linked_Etag=f'"{file.etag}"',
            X_Linked_Size=len(file.content),
        )

    def deliver(self, request):
        address = urlsplit(request.path)
        query, asked = dict(parse_qsl(address.query)), request.headers["Range"]
        if int(query["epoch"]) != self.epoch or query.get("range", asked) != asked:
            return request.refuse(403, "AccessDenied", "Request has expired")
        request.serve(self.blobs[address.path[1:]])
