"""A fleet under test: its server, its workers, and producers of both kinds."""

import base64
import contextlib
import hashlib
import json
import subprocess

from harness import PATIENCE_S, SBX, eventually, sbx
from nats import Connection, Server, Worker, make_key, trusting


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def lines_of(*jobs):
    return "".join(json.dumps(job) + "\n" for job in jobs)


def parsed(output):
    return [json.loads(line) for line in output.splitlines()]


def cause_of(answer):
    return answer["error"]["data"]["reason"], answer["error"]["data"].get("field")


def runs_on(daemon):
    return sum(event["type"] == "job.started" for event in daemon.events())


def sleeper(seconds):
    return {"code": f"import time; time.sleep({seconds}); print('slept')"}


class Fleet(contextlib.ExitStack):
    def __init__(self, folder, start_daemon):
        super().__init__()
        self.folder = folder
        self.start_daemon = start_daemon
        self.key = make_key(folder)

    def start_server(self, config=""):
        self.server = Server(self.folder, config)
        self.callback(self.server.stop)
        return self.server

    def add_daemon(self, policies=None, **config):
        return self.start_daemon(policies, {**trusting(self.key, policies or ["default"]), **config})

    def add_worker(self, daemon, *options, url=None):
        worker = Worker(url or self.server.url, daemon, *options)
        self.callback(worker.kill)
        return worker

    def batch(self, *options, url=None, **keywords):
        return sbx("batch", "--nats", url or self.server.url, "--key", self.key, *options, **keywords)

    def run(self, *jobs):
        return parsed(self.batch("-", input=lines_of(*jobs)).stdout)

    def start_batch(self, *jobs, options=()):
        (self.folder / "draft").write_text(lines_of(*jobs))
        (self.folder / "draft").rename(self.folder / "jobs.jsonl")  # an earlier batch may be reading it
        command = [SBX, "batch", self.folder / "jobs.jsonl", "--nats", self.server.url, "--key", self.key, *options]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    @staticmethod
    def outputs_of(batch):
        output, errors = batch.communicate(timeout=PATIENCE_S)
        assert batch.returncode == 0, (output, errors)
        return [result["stdout"] for result in parsed(output)]

    def sign(self, job, key=None):
        (self.folder / "job.json").write_text(json.dumps(job))
        return sbx("sign", "--key", key or self.key, self.folder / "job.json", text=False).stdout.strip()

    # What follows is another producer, written from docs/reference/fleet.md.

    def nats(self):
        return contextlib.closing(Connection(self.server))

    def count(self, stream):
        with self.nats() as nats:
            return nats.count(stream)

    def queue(self, envelope, policy="default", claimed_id=None, version=1):
        with self.nats() as nats:
            subject = f"sbx.jobs.{policy}.{claimed_id or sha256(envelope)}"
            assert "seq" in json.loads(nats.request(subject, envelope, {"Sbx-Version": version}).body)
        return sha256(envelope)

    def stored(self, job_id):
        with self.nats() as nats:
            message = nats.request(f"$JS.API.DIRECT.GET.sbx_results.sbx.results.{job_id}")
        return None if message.status == 404 else json.loads(message.body)

    def forge(self, envelope, answer):
        """`answer` is the members of a JSON object, as text."""
        job_id = sha256(envelope)
        with self.nats() as nats:
            nats.request(f"sbx.results.{job_id}", f'{{"job": "{job_id}", {answer}}}'.encode(), {"Sbx-Version": 1})

    def answer_to(self, job_id):
        answer = eventually(lambda: self.stored(job_id))
        assert answer["job"] == job_id
        return answer

    def await_empty_queue(self):
        eventually(lambda: self.count("sbx_jobs") == 0)

    def put_object(self, name, content):
        metadata = {"name": name, "bucket": "sbx", "nuid": name[:22], "size": len(content), "chunks": 1}
        with self.nats() as nats:
            nats.request(f"$O.sbx.C.{name[:22]}", content)
            nats.request(f"$O.sbx.M.{base64.urlsafe_b64encode(name.encode()).decode()}", json.dumps(metadata).encode())

    def object_metadata(self, name):
        with self.nats() as nats:
            subject = f"$O.sbx.M.{base64.urlsafe_b64encode(name.encode()).decode()}"
            return json.loads(nats.request(f"$JS.API.DIRECT.GET.OBJ_sbx.{subject}").body)
