"""Starts real gateways, and holds each of their answers against the published description."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import jsonschema
from harness import PATIENCE_S, REPOSITORY, SBX, eventually

SCHEMAS = {path.as_uri(): json.loads(path.read_text()) for path in (REPOSITORY / "docs/schemas").glob("*.json")}
DESCRIPTION_URI = (REPOSITORY / "docs/schemas/openapi.json").as_uri()
DESCRIPTION = SCHEMAS[DESCRIPTION_URI]
JSON = {"Content-Type": "application/json"}
TOKEN = "0123456789abcdef-._~XYZ"


def validate(schema, value):
    resolver = jsonschema.RefResolver(DESCRIPTION_URI, DESCRIPTION, SCHEMAS)
    jsonschema.Draft202012Validator(schema, resolver=resolver).validate(value)


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: object  # JSON, a list of JSON lines, or text

    @classmethod
    def read(cls, response, operation=None):
        kind, text = response.headers.get_content_type(), response.read().decode()
        pieces = text.split("\n")[:-1] if kind == "application/x-ndjson" else [text]
        values = pieces if kind == "text/plain" else [json.loads(piece) for piece in pieces]
        if operation:
            described = operation["responses"][str(response.status)]
            described = DESCRIPTION["components"]["responses"]["error"] if "$ref" in described else described
            for value in values:
                validate(described["content"][kind]["schema"], value)
        return cls(response.status, response.headers, values if kind == "application/x-ndjson" else values[0])

    @property
    def refusal(self):
        return self.status, self.body["error"]["reason"]

    @property
    def message(self):
        return self.body["error"]["message"]


def post_bytes(path, value, more_headers=""):
    body = json.dumps(value).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n{more_headers}"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def answer_on(connection, path=None):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return Answer.read(response, path and DESCRIPTION["paths"][path]["post"])


class Gateway(contextlib.ExitStack):
    """`daemon` is None for a fleet's."""

    def __init__(self, daemon, *options, listen="127.0.0.1:0", command=(SBX,), variables=None, **process):
        super().__init__()
        self.log_file = Path(self.enter_context(tempfile.TemporaryDirectory())) / "log"
        words = [*command, "serve", *(("--socket", daemon.socket) if daemon else ()), *options]
        words += ["--listen", listen] if listen else []
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(words, stderr=log, env={**os.environ, **(variables or {})}, **process)
        eventually(lambda: "serving on" in self.log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.log()
        self.callback(self.stop)
        self.url, self.host, self.port = re.search(r"serving on (\w+://\[?(.*?)]?:(\d+))", self.log()).groups()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE_S) == 0, self.log()

    def log(self):
        return self.log_file.read_text()

    def connect(self, first_bytes=b""):
        connection = self.enter_context(socket.create_connection((self.host, self.port), PATIENCE_S))
        connection.sendall(first_bytes)
        return connection

    def request(self, method, path, body=None, headers=None, tls=None):
        kind, options = (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
        with contextlib.closing(kind(self.host, int(self.port), timeout=PATIENCE_S, **options)) as connection:
            connection.request(method, path, body, headers or {})
            route = re.sub(r"^/t/[^/]*|\?.*", "", path)
            return Answer.read(connection.getresponse(), DESCRIPTION["paths"].get(route, {}).get(method.lower()))

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, value, path="/v1/jobs", headers=None, **options):
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        return self.request("POST", path, body, {**JSON, **(headers or {})}, **options)

    def run_code(self, code, **fields):
        """With all that verl sends."""
        usual = {"compile_timeout": 50, "run_timeout": 50, "stdin": None, "memory_limit_MB": -1, "language": "python"}
        return self.post({**usual, "code": code, "files": {}, "fetch_files": [], **fields}, "/run_code")

    def metric(self, name):
        found = re.search(rf"^sandboxd_gateway_{re.escape(name)} (\d+)$", self.get("/metrics").body, re.MULTILINE)
        return int(found[1]) if found else 0


def load_of(daemon):
    stats = daemon.client.call("daemon.stats")
    return stats["running"], stats["queued"]


def running_job(daemon):
    return eventually(
        lambda: [job["id"] for job in daemon.client.call("job.list")["jobs"] if job["state"] == "running"]
    )[-1]


def ending_of(daemon, job):
    return eventually(lambda: daemon.events(job)[-1].get("status"))
