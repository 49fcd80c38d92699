"""A cluster whose control plane is on the host's loopback, and whose one node is a guest."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import nats
import pytest
from cluster import TOOLS, Cluster, free_ports, settles
from harness import BUILD, IMAGES, REPOSITORY
from test_image_pull import Registry

PACKAGES = "containerd,containernetworking-plugins,iptables,iproute2,procps,dbus,mount"
# Where the guest finds the servers that are forwarded to it. It can reach nothing else.
HOST = "10.0.2.100"


def push_image(folder, registry):
    """With a second tag for the container that holds a pod's namespaces."""
    (deb,) = BUILD.glob("sandboxd_*.deb")
    version, archive, layout = deb.name.split("_")[1], folder / "oci.tar", folder / "layout"
    options = ["--deb", deb, "--image-dir", IMAGES, "--output", archive, "--runsc"]
    subprocess.run([REPOSITORY / "tools/build-oci-image", *options], check=True)
    shutil.unpack_archive(archive, layout)
    pause = ["--tag=pause", "--config.cmd=sleep", "--config.cmd=infinity"]
    subprocess.run(["umoci", "config", "--image", f"{layout}:{version}", *pause], check=True)
    for source, tag in ((f"oci-archive:{archive}", version), (f"oci:{layout}:pause", "pause")):
        target = f"docker://{registry.address}/sandboxd:{tag}"
        subprocess.run(["skopeo", "copy", "--quiet", "--dest-tls-verify=false", source, target], check=True)


def start_node(cluster, ports):
    """`ports` maps one of HOST in the guest to one on our loopback."""
    (payload := cluster.folder / "payload").mkdir()
    for file in (TOOLS / "kubelet", TOOLS / "kube-proxy", cluster.folder / "api.crt"):
        shutil.copy(file, payload)
    shutil.copy(Path(__file__).with_name("node"), payload / "run")
    (payload / "kubeconfig").write_text(cluster.kubeconfig_for(f"{HOST}:6443", "/mnt/api.crt"))
    (port,) = free_ports(1)
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "port": port,
        "authentication": {"x509": {"clientCAFile": "/mnt/api.crt"}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "systemd",
        "resolvConf": "",
        "syncFrequency": "10s",
        "imageGCHighThresholdPercent": 100,
        "registerWithTaints": [{"key": "sandboxd/node", "effect": "NoSchedule"}],
    }
    (payload / "kubelet.json").write_text(json.dumps(kubelet))
    network = f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:{port}"
    for inside, outside in ports.items():
        network += f",guestfwd=tcp:{HOST}:{inside}-cmd:socat - TCP:127.0.0.1:{outside}"
    options = ["-netdev", network, "-device", "virtio-net-pci,netdev=net,addr=3"]
    with (cluster.folder / "boot.log").open("w") as log:
        return subprocess.Popen([REPOSITORY / "tests/vm/boot", payload, PACKAGES, *options], stdout=log, stderr=log)


@pytest.fixture(scope="session")
def folder(request):
    path = Path(tempfile.mkdtemp(prefix="sandboxd-kubernetes.", dir="/var/tmp"))
    yield path
    if request.session.testsfailed:
        for log in path.glob("*.log"):
            shutil.copy(log, REPOSITORY / f"build/kubernetes-{log.name}")
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def queue(folder):
    server = nats.Server(folder)
    server.url_in_guest = f"nats://{HOST}:4222"
    yield server
    server.stop()


@pytest.fixture(scope="session")
def registry(folder):
    (folder / "registry").mkdir()
    with Registry(folder / "registry") as server:
        server.address_in_guest = f"{HOST}:5000"
        yield server


@pytest.fixture(scope="session")
def cluster(folder, queue, registry):
    push_image(folder, registry)
    made, guest = Cluster(folder), None
    try:
        made.start()
        for program in ("kube-controller-manager", "kube-scheduler"):
            made.serve(program, f"--kubeconfig={made.kubeconfig}", "--secure-port=0", "--leader-elect=false")
        guest = start_node(made, {6443: made.port, 4222: queue.port, 5000: registry.address.split(":")[1]})
        settles(lambda: guest.poll() is not None or " Ready " in made.kubectl("get", "nodes"))
        assert guest.poll() is None, (folder / "boot.log").read_text()
        yield made
        (folder / "pods.log").write_text(made.kubectl("describe", "pods", "--all-namespaces"))
    finally:
        if guest:
            guest.terminate()
            guest.wait()
        made.stop()
