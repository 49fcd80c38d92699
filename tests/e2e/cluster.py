"""Starts a real Kubernetes control plane on loopback, and drives it with kubectl and Helm."""

import json
import os
import secrets
import socket
import subprocess
import time

from harness import PATIENCE_S, REPOSITORY, SLOWNESS

TOOLS = REPOSITORY / "build/conda-tools/bin"
CHART = REPOSITORY / "tools/helm/sandboxd"
AGENT = REPOSITORY / "tools/helm/agent.yaml"
IMAGE = "registry.example.com/sandboxd"
SERVICE_RANGE = "10.96.0.0/24"


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def make_certificate(stem, *names):
    """Writes STEM.crt, which is its own CA, and STEM.key."""
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={stem.name}", "-addext", "subjectAltName=" + ",".join(names)]
    subprocess.run([*command, "-keyout", f"{stem}.key", "-out", f"{stem}.crt"], check=True, capture_output=True)


def settles(condition):
    """As `eventually`, for a condition that starts a program each time."""
    deadline = time.monotonic() + 2 * PATIENCE_S * SLOWNESS
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(1)
    return value


class Cluster:
    """etcd and kube-apiserver. It has no node and no controller until a test starts them."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.token = secrets.token_hex(16)
        self.port, *self.etcd_ports = free_ports(3)
        self.kubeconfig = folder / "kubeconfig"
        # Nothing of the user's may name another cluster, or a proxy.
        self.environment = {"PATH": os.defpath, "HOME": str(folder), "KUBECONFIG": str(self.kubeconfig)}

    def start(self):
        folder = self.folder
        make_certificate(folder / "api", "IP:127.0.0.1", "DNS:kubernetes")
        (folder / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        self.kubeconfig.write_text(self.kubeconfig_for(f"127.0.0.1:{self.port}", folder / "api.crt"))
        clients, peers = (f"http://127.0.0.1:{port}" for port in self.etcd_ports)
        self.serve(
            "etcd",
            *(f"--data-dir={folder}/etcd", f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
            *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
            f"--initial-cluster=default={peers}",
        )
        self.serve(
            "kube-apiserver",
            *(f"--etcd-servers={clients}", "--bind-address=127.0.0.1", f"--secure-port={self.port}"),
            *("--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", "--allow-privileged"),
            *(f"--tls-cert-file={folder}/api.crt", f"--tls-private-key-file={folder}/api.key"),
            *(f"--token-auth-file={folder}/tokens.csv", "--authorization-mode=RBAC"),
            *(f"--service-account-key-file={folder}/api.crt", f"--service-account-signing-key-file={folder}/api.key"),
            *("--service-account-issuer=https://kubernetes", f"--service-cluster-ip-range={SERVICE_RANGE}"),
            *(f"--kubelet-client-certificate={folder}/api.crt", f"--kubelet-client-key={folder}/api.key"),
            "--kubelet-preferred-address-types=Hostname",
        )
        settles(lambda: self.check_processes() and self.attempt("kubectl", "get", "--raw=/readyz").returncode == 0)

    def kubeconfig_for(self, address, ca_file):
        server = {
            "server": f"https://{address}",
            "tls-server-name": "kubernetes",
            "certificate-authority": str(ca_file),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        return json.dumps(config)

    def serve(self, program, *arguments):
        with (self.folder / f"{program}.log").open("w") as log:
            command = [TOOLS / program, *arguments]
            self.processes.append(subprocess.Popen(command, stdout=log, stderr=log, env=self.environment))

    def check_processes(self):
        for process in self.processes:
            assert process.poll() is None, (self.folder / f"{process.args[0].name}.log").read_text()[-4000:]
        return True

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()

    def attempt(self, program, *arguments, **options):
        options = {"capture_output": True, "text": True, "timeout": 4 * PATIENCE_S * SLOWNESS, **options}
        return subprocess.run([TOOLS / program, *arguments], env=self.environment, check=False, **options)

    def kubectl(self, *arguments, **options):
        ran = self.attempt("kubectl", *arguments, **options)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def get(self, namespace, *what):
        return json.loads(self.kubectl("get", "-n", namespace, *what, "-o", "json"))

    def make_namespace(self, name, standard):
        """With the service account that a controller would make."""
        labels = {"pod-security.kubernetes.io/enforce": standard}
        self.apply(
            {"kind": "Namespace", "metadata": {"name": name, "labels": labels}},
            {"kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}},
        )

    def apply(self, *objects):
        text = "\n".join(json.dumps({"apiVersion": "v1", **each}) for each in objects)
        self.kubectl("apply", "--server-side", "-f", "-", input=text)

    def install(self, **values):
        """Installs or upgrades the release `sandboxd`, in the namespace of that name."""
        command = ["upgrade", "--install", "sandboxd", CHART, "-n", "sandboxd", "-f", "-"]
        ran = self.attempt("helm", *command, input=json.dumps({"image": {"repository": IMAGE}, **values}))
        assert ran.returncode == 0, ran.stderr
        # Such as one about a field that the server does not know.
        assert "warning" not in ran.stderr.lower(), ran.stderr
