"""The chart under a real kubelet. The tests share one release, in this order."""

import contextlib
import json
import re
import secrets
import ssl
import subprocess
import urllib.error
import urllib.request

import nats
import pytest
from archives import tar_of
from cluster import AGENT, TOOLS, make_certificate, settles
from harness import WRITABLE, sbx

SESSIONS = "sandboxd-sessions.sandboxd.svc"
TOKENS = {name: secrets.token_hex(16) for name in ("agent", "prometheus", "newcomer")}
MEMORY_MIB = 1500
# Added while the pod runs.
POLICIES = {
    "writable": WRITABLE,
    "guest": {**WRITABLE, "isolation": "gvisor"},
    "gpu": {"image": "python", "gpus": {"allow": ["*"], "max": 1}},
}


def secret(namespace, name, files):
    return {"kind": "Secret", "metadata": {"name": name, "namespace": namespace}, "stringData": files}


def tokens_secret(**policies):
    tokens = [{"name": name, "token": TOKENS[name], "policies": allowed} for name, allowed in policies.items()]
    return secret("sandboxd", "sandboxd-tokens", {"tokens.json": json.dumps({"version": 1, "tokens": tokens})})


class Release:
    def __init__(self, cluster, values):
        self.cluster, self.values = cluster, values

    def upgrade(self, **changes):
        self.values |= changes
        self.cluster.install(**self.values)

    def pods(self):
        return self.cluster.get("sandboxd", "pods")["items"]

    def ready_pod(self):
        def find():
            for pod in self.pods():
                conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
                if conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]:
                    return pod
            return None

        return settles(find)

    def life(self):
        """It changes if the pod or any container starts again."""
        (pod,) = self.pods()
        statuses = pod["status"]["initContainerStatuses"] + pod["status"]["containerStatuses"]
        return pod["metadata"]["uid"], [status["restartCount"] for status in statuses]

    def exec(self, *command):
        return self.cluster.kubectl("exec", "-n", "sandboxd", "daemonset/sandboxd", "--", *command)

    @contextlib.contextmanager
    def request(self, name, path, body=None):
        """Gives the gateway's answer, whatever its status."""
        command = [
            TOOLS / "kubectl",
            "port-forward",
            "-n",
            "sandboxd",
            "--address=127.0.0.1",
            "service/sandboxd",
            ":8443",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=self.cluster.environment) as forward:
            try:
                address = re.search(r"127\.0\.0\.1:\d+", forward.stdout.readline())[0]
                headers = {"Authorization": f"Bearer {TOKENS[name]}", "Content-Type": "application/json"}
                request = urllib.request.Request(
                    f"https://{address}{path}", body and json.dumps(body).encode(), headers
                )
                tls = urllib.request.HTTPSHandler(
                    context=ssl.create_default_context(cafile=self.cluster.folder / "tls.crt")
                )
                try:
                    answer = urllib.request.build_opener(tls, urllib.request.ProxyHandler({})).open(
                        request, timeout=200
                    )
                except urllib.error.HTTPError as refused:
                    answer = refused
                with answer:
                    yield answer
            finally:
                forward.terminate()

    def run(self, name="agent", **job):
        with self.request(name, "/v1/jobs", job) as answer:
            return json.load(answer)


@pytest.fixture(scope="module")
def release(cluster, folder, queue):
    cluster.make_namespace("sandboxd", "privileged")
    cluster.make_namespace("agents", "restricted")
    make_certificate(folder / "tls", f"DNS:{SESSIONS}", "IP:127.0.0.1")
    tls = {name: (folder / name).read_text() for name in ("tls.crt", "tls.key")}
    nats.make_key(folder)
    sbx("keygen", "--store", folder / "store")
    keys = {name: (folder / name).read_text() for name in ("producer.pub", "store.key")}
    cluster.apply(
        secret("sandboxd", "sandboxd-tls", tls),
        secret("sandboxd", "keys", keys),
        tokens_secret(agent=["default", *POLICIES], prometheus=[]),
        secret("agents", "sandboxd-client", {"token": TOKENS["agent"], "ca.crt": tls["tls.crt"]}),
    )
    memory = {"memory": f"{MEMORY_MIB}Mi"}
    made = Release(cluster, {})
    made.upgrade(
        daemon={
            "keysSecret": "keys",
            "resources": {"requests": memory, "limits": memory},
        },
        config={
            "trusted_keys": {"producer": {"file": "/etc/sandboxd/keys/producer.pub", "policies": ["default"]}},
            "store_keys": ["/etc/sandboxd/keys/store.key"],
        },
        worker={"enabled": True, "natsUrl": queue.url_in_guest},
        gpus={"enabled": True, "driverPaths": ["/usr/bin/made-up-smi"]},
    )
    settles(lambda: cluster.get("sandboxd", "daemonset/sandboxd")["status"].get("observedGeneration"))
    assert made.pods() == []
    cluster.kubectl("label", "node", "localhost", "sandboxd/node=true")
    made.ready_pod()
    return made


def test_a_restricted_pod_runs_a_job_and_a_session_through_the_service(cluster, release):
    pod = json.loads(cluster.kubectl("create", "--dry-run=client", "-n", "agents", "-o", "json", "-f", AGENT))
    # This cluster has no other node, and no DNS.
    address = cluster.get("sandboxd", "service/sandboxd-sessions")["spec"]["clusterIP"]
    pod["spec"] |= {"tolerations": [{"key": "sandboxd/node", "operator": "Exists"}]}
    pod["spec"] |= {"hostAliases": [{"ip": address, "hostnames": [SESSIONS]}]}
    cluster.apply(pod)
    settles(lambda: cluster.get("agents", "pod/agent")["status"]["phase"] in ("Succeeded", "Failed"))
    assert cluster.kubectl("logs", "-n", "agents", "agent") == "a job says 42\na session says 42\n"
    assert cluster.get("agents", "pod/agent")["status"]["phase"] == "Succeeded"


def test_every_promise_holds_in_the_pod_and_the_budget_follows_its_limit(release):
    assert f" {MEMORY_MIB * 8 // 10} MiB for jobs" in release.exec("sbx", "doctor", "--verify")


def test_a_job_that_runs_out_of_memory_ends_alone(release):
    before = release.life()
    assert release.run(code="b'x' * (99 << 20)", limits={"memory_mib": 32})["status"] == "memory_limit"
    assert release.run(code="print(1)")["stdout"] == "1\n"
    assert release.life() == before


def test_the_token_for_metrics_can_do_no_more(release):
    with release.request("prometheus", "/metrics") as answer:
        assert "sandboxd_ready 1" in answer.read().decode()
    assert "error" in release.run("prometheus", code="")


def test_the_worker_takes_a_job_from_nats(release, folder, queue):
    options = ("--nats", queue.url, "--key", folder / "producer.key")
    ran = sbx("batch", "-", *options, input='{"code": "print(6 * 7)"}\n')
    assert json.loads(ran.stdout).get("stdout") == "42\n", ran


def test_new_policies_and_tokens_apply_with_no_restart(cluster, release):
    before = release.life()
    assert release.run("newcomer", code="")["error"]["cause"] == "wrong_token"
    assert "error" in release.run(policy="writable", code="")
    release.upgrade(policies=POLICIES)
    cluster.apply(tokens_secret(agent=["default", *POLICIES], newcomer=["writable"]))
    settles(lambda: release.run("newcomer", policy="writable", argv=["true"]).get("status") == "ok")
    assert release.life() == before


def test_a_job_gets_a_device_and_a_driver_from_the_nodes_cdi_file(release):
    code = "import subprocess; subprocess.run('made-up-smi')"
    result = release.run(policy="gpu", gpus=1, code=code)
    assert result.get("stdout") == "\0\0", result
    assert release.run(policy="gpu", code=code)["exception"]["type"] == "FileNotFoundError"


def test_a_job_runs_under_gvisor(release):
    result = release.run(policy="guest", code="import os; print(os.uname().release)", limits={"wall_s": 200})
    assert (result.get("stdout"), result["contract"]["isolation"]) == ("4.4.0\n", "gvisor"), result


def test_an_image_is_pulled_in_the_pod(release, registry):
    registry.push("notes:1", tar_of(("note", b"")))
    release.exec("sbx", "image", "pull", "--insecure", f"{registry.address_in_guest}/notes:1", "--name", "notes")
    assert "notes" in release.exec("sbx", "image", "list")


def test_a_pod_that_is_deleted_finishes_its_job_and_the_next_has_its_snapshots(cluster, release):
    assert release.run(policy="writable", argv=["sh", "-c", "echo kept >/file"], save_as="kept")["status"] == "ok"
    old = release.ready_pod()["metadata"]["name"]
    job = {"code": "import time; time.sleep(20); print('whole')", "limits": {"wall_s": 100}}
    with release.request("agent", "/v1/jobs?stream=true", job) as answer:
        assert "started" in json.loads(answer.readline())
        cluster.kubectl("delete", "-n", "sandboxd", "pod", old, "--wait=false")
        assert json.loads(answer.readlines()[-1])["result"]["stdout"] == "whole\n"
    assert release.ready_pod()["metadata"]["name"] != old
    assert release.run(policy="writable", argv=["cat", "/file"], **{"from": "kept"})["stdout"] == "kept\n"
    release.exec("sbx", "audit", "verify")


def test_taking_the_label_away_empties_the_node(cluster, release):
    cluster.kubectl("label", "node", "localhost", "sandboxd/node-")
    settles(lambda: release.pods() == [])
