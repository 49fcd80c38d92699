"""Has a release's build write a sample of every stored format, for test_released_samples.py. Run it once a release:

    sudo unshare --mount --uts python3 -B tests/e2e/record_samples.py tests/e2e/samples/COMMIT

It needs what tools/test --extended does and has built. SANDBOXD_BUILD names the release's build, if that is elsewhere.
The namespaces keep the host's name and folders out of the sample.
"""

import base64
import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import zipfile
from contextlib import ExitStack, closing
from pathlib import Path

from fleets import lines_of, parsed
from harness import BUILD, SBX, SLEEP, Daemon, eventually, refusal, sbx
from nats import Connection, Server, Worker
from released import ADMIN, APPROVER, CALLER, RECORDED_ETC, write_test_keys
from world import World, write_wheel

ETC = Path(RECORDED_ETC)
API = "api.example.com:443"
# These three have every field of their formats.
CONFIG = {
    "version": 1,
    "admins": {"users": [ADMIN], "groups": [4103]},
    "approvers": {"users": [APPROVER], "groups": [4102]},
    "approval_s": 777,
    "trusted_keys": {"ci": {"file": f"{ETC}/ci.pub", "policies": ["default", "ful*"]}},
    "store_keys": [f"{ETC}/store.key", f"{ETC}/old-store.key"],
    "audit": {"key_file": f"{ETC}/audit.key", "checkpoint_s": 30, "file_mib": 4, "max_mib": 64, "retain_days": 36500},
    "budget": {"cpus": 3, "memory_mib": 3000},
    "store_mib": 100,
    "package_cache_mib": 50,
    "egress": {"upstream_proxy": "http://proxy.example.com:80", "ca_file": f"{ETC}/ca.pem"},
    "drain_s": 0,
}
FULL_POLICY = {
    "version": 1,
    "owner": "the sample's team",
    "image": "python",
    "start": "fresh",
    "preload": ["json"],
    "callers": {"users": ["root", CALLER], "groups": [4101]},
    "limits": {"wall_s": 21, "cpu_s": 20, "memory_mib": 200, "cpus": 0.5, "processes": 19, "disk_mib": 18},
    "max_limits": {"wall_s": 99, "output_kib": 2000, "artifacts_mib": 97},
    "allow": {"subprocess": True, "sockets": True, "native_code": False, "programs": ["cat"]},
    "env": {"set": {"TZ": "Europe/Paris"}, "allow": ["APP_*"]},
    "datasets": {"sales": {"path": f"{ETC}/sales", "classification": "confidential"}},
    "packages": {
        "allow": ["sample-*"],
        "index": "https://api.example.com/simple",
        "hosts": ["files.example.org:443"],
        "wheels": f"{ETC}/wheels",
        "max_mib": 7,
    },
    "network": {
        "allow": [API],
        "allow_private": ["inner.example.org:80"],
        "max_open": 5,
        "max_connections": 50,
        "max_mib": 6,
    },
    "secrets": {"key": {"file": f"{ETC}/secret.key", "env": "KEY", "hosts": [API]}},
    "per_caller": {"running": 2, "queued": 3, "sessions": 4},
    "session": {"idle_s": 55, "lifetime_s": 66},
    "retain_s": 4444,
    "max_classification": "confidential",
    "require_signature": True,
    "approve": ["secrets"],
}
RECIPE = {
    "version": 1,
    "description": "A recipe with every field",
    "debs": ["diffutils"],
    "python": "3.10",
    "pip": ["sample-one>=1"],
    "requirements": "full.txt",
    "prepare": "open('/home/sandbox/prepared', 'w').write('by the recipe')",
}
DEFAULT_POLICY = {
    "image": "python",
    "max_classification": "regulated",
    "retain_s": 86400,
    "packages": {"allow": ["sample-*"], "wheels": f"{ETC}/wheels"},
}
WRITER = """
import os, sys
print('out é', flush=True); os.write(1, b'\\xff'); print('err', file=sys.stderr)
display({'text/html': '<b>'}, raw=True)
os.mkdir('out'); open('out/a.txt', 'w').write('text'); open('out/b.bin', 'wb').write(bytes(range(256)))
os.symlink('a.txt', 'out/link')
raise ValueError('on purpose')
"""
# An encrypted file is in chunks of 64 KiB, so this result has two.
LONG = "print(*range(13_500))"
USE_SECRET = """
import os, urllib.request as u
u.urlopen(u.Request('https://api.example.com/echo', headers={'Authorization': os.environ['KEY']})).read()
u.urlopen('https://other.example.org')
"""


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1) + "\n")


def output_of(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def write_operators_files(sample):
    etc = sample / "etc"
    write_json(etc / "config.json", CONFIG)
    write_json(etc / "policies/default.json", DEFAULT_POLICY)
    write_json(etc / "policies/full.json", FULL_POLICY)
    write_json(etc / "recipes/full.json", RECIPE)
    (etc / "recipes/full.txt").write_text("sample-two==2.0\n")
    (etc / "sales").mkdir()
    (etc / "sales/2026.csv").write_text("tea,3\n")
    for name, version in (("sample_one", "1.0"), ("sample_two", "2.0")):
        # A script of its own, where an entry point would give one that pip wrote.
        script = zipfile.ZipInfo(f"{name}-{version}.data/scripts/{name}")
        script.external_attr = 0o100755 << 16
        files = {
            script: f"#!/usr/bin/python3\nprint('{name} ran')\n",
            f"{name}-{version}.dist-info/entry_points.txt": "",
        }
        write_wheel(etc / "wheels", name, version, files)
    shutil.copytree(etc, ETC)
    write_test_keys(ETC)


def record_images(sample, work):
    """A real image is others' work, so the lock is a real build's, and the image a made-up one that is imported."""
    only_own_wheels = {**os.environ, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(ETC / "wheels")}
    built = ("--image-dir", work / "built")
    output_of(sbx("image", "build", ETC / "recipes/full.json", *built, env=only_own_wheels, timeout=900))
    (sample / "etc/recipes/full.lock").write_text(output_of(sbx("image", "lock", "full", *built)))

    packages = [
        {"kind": "deb", "name": "libmade-up1", "version": "1:2.3-4", "sha256": "1" * 64, "source": "made-up"},
        {"kind": "conda", "name": "python", "version": "3.10.0", "sha256": "2" * 64, "build": "h0_0"},
        {"kind": "wheel", "name": "sample_one", "version": "1.0", "sha256": "3" * 64},
    ]
    manifest = {"python": "3.10.0", "interpreter": "/bin/python3", "architecture": os.uname().machine}
    root = work / "made-up/root"
    (root / "bin").mkdir(parents=True)
    (root / "bin/python3").write_text("not a program\n")
    (root / "bin/python3").chmod(0o755)
    (root / "bin/python").symlink_to("python3")
    (root / "note.txt").write_text("made up\n")
    # The digest, as docs/reference/images.md gives it.
    words = ["sandboxd image 1", *manifest.values(), str(len(packages))]
    words += [package[name] for package in packages for name in ("kind", "name", "version")]
    for path in [root, *sorted(root.rglob("*"))]:
        content = hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""
        words += [str(path).replace(str(root), "."), str(path.lstat().st_mode), "0", "0"]
        words.append(os.readlink(path) if path.is_symlink() else content)
    digest = hashlib.sha256("".join(f"{word}\0" for word in [*words, "PATH", "/bin"]).encode()).hexdigest()
    manifest |= {"v": 1, "name": "tiny", "digest": f"sha256:{digest}", "created": "2026-01-01T00:00:00.000000Z"}
    write_json(root.parent / "manifest.json", {**manifest, "size_bytes": 0, "packages": packages, "path": "/bin"})
    write_json(root.parent / "lock.json", {"version": 1, "python": "3.10", "locked": packages})
    subprocess.run(["tar", "-cf", work / "made-up.tar", "-C", root.parent, "."], check=True)
    output_of(sbx("image", "import", work / "made-up.tar", "--image-dir", sample / "images"))
    output_of(sbx("image", "export", "tiny", sample / "export.tar.gz", "--image-dir", sample / "images"))


def reconfigure(daemon, **changes):
    daemon.stop()
    daemon.write_config(CONFIG | changes)
    daemon.start()


def record_log_upkeep(daemon):
    """Leaves a log that has been pruned and repaired."""
    reconfigure(daemon, audit={**CONFIG["audit"], "file_mib": 0.01, "max_mib": 0.02})
    while not any(event["type"] == "log.pruned" for event in daemon.events()):
        daemon.client.run("")
    reconfigure(daemon)
    daemon.client.start()
    daemon.process.kill()
    daemon.process.wait()
    with max(daemon.state.glob("audit/*.jsonl")).open("a") as log:
        log.write('{"v":1,"se')
    daemon.start()
    daemon.reload()


def record_stored_jobs(daemon):
    """Gives each one's id and result, by a name for it."""
    results = {}

    def store(name, **job):
        caller = daemon.connect(CALLER)
        submitted = caller.call("job.submit", job={**job, "labels": {"sample": name}})
        # Waiting for a regulated job to end would count as its delivery.
        eventually(lambda: all(job["state"] == "finished" for job in caller.call("job.list")["jobs"]))
        results[name] = caller.call("job.wait", **submitted, keep=True)

    reconfigure(daemon, store_keys=[])
    store("plain", code=WRITER, outputs=["out/*"])
    store("stopped", code=SLEEP["code"], limits={"wall_s": 0.2})
    store("with packages", code="import sample_one", packages=["sample-one"])
    reconfigure(daemon, store_keys=CONFIG["store_keys"][1:])
    store("under the old key", code=WRITER, outputs=["out/*"])
    reconfigure(daemon)
    store("long", code=LONG)
    store("regulated", code=WRITER, outputs=["out/*"], classification="regulated")

    caller = daemon.connect(CALLER)
    session = caller.open(outputs=["kept"], labels={"sample": "session"})
    request = session.send("session.run", code="tool()", tools=["tool"])
    session.call("session.reply", call=caller.await_notification("session.call")["call"], value=1)
    caller.answer(request)
    session.shell("true")
    session.call("process.start", argv=["true"])
    session.call("session.write", path="kept", content="by a session")
    session.call("session.read", path="kept")
    session.call("session.files")
    daemon.stop()  # which closes the session, and stores its outputs
    daemon.start()
    results["session"] = daemon.client.call("job.wait", id=session.id)
    return results


def record_signed_jobs(daemon):
    """Gives the envelope of one that ran."""

    def signed(nonce):
        job = {"code": USE_SECRET, "policy": "full", "network": [API], "secrets": ["key"], "nonce": nonce}
        return json.loads(output_of(sbx("sign", "--key", ETC / "ci.key", "-", input=json.dumps(job))))

    reconfigure(daemon, approval_s=0.1)
    assert refusal(daemon.client.call, "job.run", envelope=signed("left waiting")).reason == "expired"
    reconfigure(daemon)
    envelope, approver = signed("spent"), daemon.connect(APPROVER)
    request = daemon.client.send("job.run", envelope=envelope)
    [waiting] = eventually(lambda: approver.call("approval.list")["approvals"])
    approver.call("approval.decide", id=waiting["id"], allow=True, sha256=waiting["sha256"], reason="known")
    result = daemon.client.answer(request)
    assert result["denials"] == [{"kind": "network", "name": "other.example.org:443", "count": 1}], result
    refusal(daemon.client.call, "job.run", envelope=envelope)
    return {"id": waiting["id"], "envelope": envelope}


def record_state(sample, daemon):
    record_log_upkeep(daemon)
    answers = {"results": record_stored_jobs(daemon), "signed": record_signed_jobs(daemon)}
    admin = daemon.connect(ADMIN)
    admin.call("job.delete", **admin.call("job.submit", job={"code": ""}))
    admin.call("admin.kill", caller=4999, reason="a drill")
    for method in ("admin.block", "admin.unblock", "admin.block"):
        admin.call(method, image="sha256:" + "0" * 64, reason="a drill")
    output_of(daemon.sbx("incident", "export", sample / "evidence", "--job", answers["results"]["plain"]["id"]))
    answers["listed"] = admin.call("job.list")["jobs"]

    # The state is taken while a job runs, as a crash would leave it.
    _, answers["unfinished"] = daemon.client.start()
    for method in ("admin.pause", "admin.resume", "admin.pause"):
        admin.call(method, reason="under review")
    answers["head"] = admin.call("audit.checkpoint")
    answers["info"] = admin.call("daemon.info")
    # Bytecode is for one version of Python, and the tests' image has the host's.
    shutil.copytree(daemon.state, sample / "state", ignore=shutil.ignore_patterns("__pycache__", "lock"))
    write_json(sample / "answers.json", answers)
    admin.call("job.cancel", id=answers["unfinished"])
    admin.call("admin.resume")


def messages_in(nats, stream):
    state = nats.api(f"STREAM.INFO.{stream}")["state"]
    found = (nats.api(f"STREAM.MSG.GET.{stream}", seq=seq) for seq in range(1, state["last_seq"] + 1))
    for message in (each["message"] for each in found if "message" in each):
        head, body = (base64.b64decode(message.get(part, "")).decode() for part in ("hdrs", "data"))
        headers = dict(line.split(": ", 1) for line in head.strip().split("\r\n")[1:])
        yield {"subject": message["subject"], "headers": headers, "body": body}


def record_fleet(sample, daemon, stack):
    """What NATS holds of one batch: its record and jobs before a worker takes them, and then their results."""
    server = Server(daemon.folder, "max_payload: 4KB")
    stack.callback(server.stop)
    nats = stack.enter_context(closing(Connection(server)))
    Worker(server.url, daemon, "--policy", "default").stop()
    jobs = [
        {"code": "print(input()); open('a', 'w').write('kept')", "stdin": "through the fleet", "outputs": ["a"]},
        {"code": "print(*range(1000))"},  # its result is too long for a message, and becomes an object
        {"code": "", "limits": {"wall_s": 1e6}},
    ]
    (daemon.folder / "jobs.jsonl").write_text(lines_of(*jobs))
    options = ["--nats", server.url, "--key", ETC / "ci.key", "--name", "sample", "--lifetime", "60"]
    with subprocess.Popen([SBX, "batch", daemon.folder / "jobs.jsonl", *options], stdout=subprocess.PIPE) as batch:
        eventually(lambda: nats.count("sbx_jobs") == len(jobs))
        messages = {stream: list(messages_in(nats, stream)) for stream in ("sbx_batches", "sbx_jobs")}
        stack.callback(Worker(server.url, daemon, "--policy", "default").stop)
        printed = parsed(batch.communicate()[0])
    messages |= {stream: list(messages_in(nats, stream)) for stream in ("sbx_results", "OBJ_sbx")}
    fleet = {
        "streams": [nats.api(f"STREAM.INFO.{stream}")["config"] for stream in messages],
        "consumer": nats.api("CONSUMER.INFO.sbx_jobs.default")["config"],
        "messages": messages,
        "lines": jobs,
        "printed": printed,
    }
    write_json(sample / "fleet.json", fleet)


def main(sample):
    for kind in ("mnt", "uts"):
        is_own = os.readlink(f"/proc/self/ns/{kind}") != os.readlink(f"/proc/{os.getppid()}/ns/{kind}")
        assert is_own, "run this under unshare --mount --uts"
    os.umask(0o022)
    os.environ["PATH"] += f":{BUILD}/test-tools/usr/sbin"
    socket.sethostname("sample")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "none", ETC.parent], check=True)
    sample.mkdir(parents=True)
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sbx-", dir="/tmp")))
        work.chmod(0o755)
        write_operators_files(sample)
        record_images(sample, work)
        world = stack.enter_context(closing(World(work)))
        shutil.copy(world.ca_file, ETC)
        daemon = Daemon(work, {"default": DEFAULT_POLICY, "full": FULL_POLICY}, CONFIG, wrapper=world.host.wrapper)
        stack.callback(daemon.stop)
        record_state(sample, daemon)
        record_fleet(sample, daemon, stack)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
