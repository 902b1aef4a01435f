"""Loopback stand-ins for GitHub and GitLab, after their API documentation, with the variables of their CI."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN = "token-PLANTED-0123456789"


class Forge:
    """Serves pull request 7 of acme/shop. As in reality, a token that may write can edit any comment."""

    def __init__(self, folder):
        self.folder = folder
        self.comments, self.statuses, self.seen = [], [], []
        self.read_only = False
        self.fault = None
        """(status, headers, body) to give in place of every answer."""
        self.faults = []
        """Each takes the place of one answer, in turn; None lets that request through."""
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.forge = self
        self.origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = self.origin + self.root
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @property
    def ours(self):
        return [each["body"] for each in self.comments if each["by"] == self.bot]

    def comment(self, by, body):
        self.comments.append({"id": 1000 + len(self.comments), "by": by, "body": body})
        return self.comments[-1]

    def answer(self, method, target, headers, body):
        self.seen.append((method, target))
        if fault := self.faults.pop(0) if self.faults else self.fault:
            return fault
        if headers.get("Authorization") != f"Bearer {TOKEN}":
            return 401, {}, {"message": "Bad credentials"}
        address = urlsplit(target)
        for verb, pattern, serve in self.routes():
            if verb == method and (found := re.fullmatch(pattern, address.path)):
                if self.read_only and serve in (self._post, self._edit, self._status):
                    return 403, {}, {"message": "Resource not accessible by integration"}
                return serve(dict(parse_qsl(address.query)) | body, *found.groups())
        return 404, {}, {"message": "Not Found"}

    def _list(self, given):
        size, page = min(100, int(given.get("per_page", self.page_size))), int(given.get("page", 1))
        return 200, {}, [self.shown(each) for each in self.listed()[(page - 1) * size : page * size]]

    def _post(self, given):
        if len(given["body"]) > self.longest:
            return self.invalid, {}, {"message": "Body is too long"}
        return 201, {}, self.shown(self.comment(self.bot, given["body"]))

    def _edit(self, given, number):
        if len(given["body"]) > self.longest:
            return self.invalid, {}, {"message": "Body is too long"}
        comment = next(each for each in self.comments if each["id"] == int(number))
        comment["body"] = given["body"]
        return 200, {}, self.shown(comment)

    def _status(self, given, commit):
        if given["state"] not in self.states or len(given["description"]) > self.longest_description:
            return self.invalid, {}, {"message": "Validation Failed"}
        if self.name == "github" and any(ord(each) > 0xFFFF for each in given["description"]):
            return 422, {}, {"message": "description doesn't accept 4-byte Unicode"}
        self.statuses.append((commit, given.get(self.label, "default"), given["state"], given["description"]))
        return 201, {}, given


class GitHub(Forge):
    """With the paths of Enterprise Server, and a workflow's token, which may not GET /user."""

    name, root, bot, token_variable = "github", "/api/v3", "github-actions[bot]", "GITHUB_TOKEN"
    page_size, longest, invalid = 30, 65_536, 422
    label, states, longest_description = "context", ("error", "failure", "pending", "success"), 140

    def routes(self):
        repository, viewer = "/api/v3/repos/acme/shop", {"data": {"viewer": {"login": self.bot}}}
        return [
            ("GET", f"{repository}/issues/7/comments", self._list),
            ("POST", f"{repository}/issues/7/comments", self._post),
            ("PATCH", rf"{repository}/issues/comments/(\d+)", self._edit),
            ("POST", rf"{repository}/statuses/(\w+)", self._status),
            (
                "GET",
                "/api/v3/user",
                lambda _: (403, {}, {"message": "Resource not accessible by integration"}),
            ),
            ("POST", "/api/graphql", lambda _: (200, {}, viewer)),
        ]

    def listed(self):
        return self.comments

    def shown(self, comment):
        return {"id": comment["id"], "body": comment["body"], "user": {"login": comment["by"]}}

    @property
    def summary(self):
        return (self.folder / "summary.md").read_text()

    def variables(self, base):
        event = {"number": 7, "pull_request": {"number": 7, "base": {"ref": "main", "sha": base}}}
        (self.folder / "event.json").write_text(json.dumps(event))
        return {
            "GITHUB_ACTIONS": "true",
            "GITHUB_API_URL": self.url,
            "GITHUB_BASE_REF": "main",
            "GITHUB_EVENT_NAME": "pull_request",
            "GITHUB_EVENT_PATH": str(self.folder / "event.json"),
            "GITHUB_REPOSITORY": "acme/shop",
            "GITHUB_STEP_SUMMARY": str(self.folder / "summary.md"),
            "GITHUB_TOKEN": TOKEN,
        }


class GitLab(Forge):
    """The pipeline is a fork's, so its own project is not the merge request's."""

    name, root, bot, token_variable = "gitlab", "/api/v4", "project_42_bot", "GITLAB_TOKEN"
    page_size, longest, invalid = 20, 1_000_000, 400
    label, states, longest_description = "name", ("pending", "running", "success", "failed", "canceled"), 255

    def routes(self):
        project = "/api/v4/projects/(?:42|acme%2Fshop)"
        return [
            ("GET", f"{project}/merge_requests/7/notes", self._list),
            ("POST", f"{project}/merge_requests/7/notes", self._post),
            ("PUT", rf"{project}/merge_requests/7/notes/(\d+)", self._edit),
            ("POST", rf"{project}/statuses/(\w+)", self._status),
            ("GET", "/api/v4/user", lambda _: (200, {}, {"id": 5, "username": self.bot})),
        ]

    def listed(self):
        return self.comments[::-1]

    def shown(self, comment):
        return {"id": comment["id"], "body": comment["body"], "author": {"username": comment["by"]}}

    def variables(self, base):
        return {
            "GITLAB_CI": "true",
            "CI_API_V4_URL": self.url,
            "CI_PROJECT_ID": "43",
            "CI_MERGE_REQUEST_PROJECT_ID": "42",
            "CI_MERGE_REQUEST_IID": "7",
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
            "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": "",
            "GITLAB_TOKEN": TOKEN,
        }


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        """Requests are in `seen`; stderr belongs to the command under test."""

    def _serve(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        given = json.loads(sent) if self.headers.get_content_type() == "application/json" else {}
        status, headers, body = self.server.forge.answer(self.command, self.path, self.headers, given)
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(payload))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST = do_PUT = do_PATCH = _serve
