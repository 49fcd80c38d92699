"""The Helm chart, applied to a real kube-apiserver. No pod runs here: tests/kubernetes has the tests with a node."""

import copy
import json
import shutil

import pytest
from cluster import AGENT, CHART, Cluster
from conftest import new_folder
from harness import SHIPPED, sbx

pytestmark = pytest.mark.conda
EVERYTHING = {
    "daemon": {"keysSecret": "keys", "hostPaths": ["/srv/data"]},
    "worker": {"enabled": True, "natsUrl": "tls://queue:4222", "natsSecret": "nats", "args": ["--attempts", 3]},
    "gpus": {"enabled": True, "driverPaths": ["/opt/driver"]},
    "networkPolicy": {"egress": [{"ports": [{"port": 4222}]}]},
}


@pytest.fixture(scope="module")
def cluster():
    made = Cluster(new_folder())
    try:
        made.start()
        made.make_namespace("sandboxd", "privileged")
        made.make_namespace("agents", "restricted")
        yield made
    finally:
        made.stop()
        shutil.rmtree(made.folder)


def template_of(cluster):
    return cluster.get("sandboxd", "daemonset/sandboxd")["spec"]["template"]


def admit(cluster, namespace, spec):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
    options = ("-n", namespace, "--dry-run=server", "-o", "json", "-f", "-")
    return cluster.attempt("kubectl", "create", *options, input=json.dumps(pod))


def test_the_example_agent_passes_the_restricted_standard(cluster):
    cluster.kubectl("create", "-n", "agents", "-f", AGENT)
    spec = cluster.get("agents", "pod/agent")["spec"]
    del spec["containers"][0]["securityContext"]["capabilities"]
    assert 'violates PodSecurity "restricted:latest"' in admit(cluster, "agents", spec).stderr


@pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])
def test_only_the_daemon_is_privileged_and_the_pod_gets_no_token(cluster, values):
    cluster.install(**values)
    kinds = "daemonsets,deployments,statefulsets,jobs,pods,roles,rolebindings"
    (only,) = cluster.get("sandboxd", kinds)["items"]
    spec = only["spec"]["template"]["spec"]
    assert len(spec["containers"]) == (2 if values else 1)
    assert 'privileged (container "daemon" must' in admit(cluster, "agents", spec).stderr

    rest = copy.deepcopy(spec)
    del rest["initContainers"]
    rest["volumes"] = [volume for volume in rest["volumes"] if "hostPath" not in volume]
    admitted = admit(cluster, "agents", rest)
    assert admitted.returncode == 0, admitted.stderr

    assert "serviceAccountToken" not in json.dumps(json.loads(admit(cluster, "sandboxd", spec).stdout))
    del spec["automountServiceAccountToken"]
    assert "serviceAccountToken" in admit(cluster, "sandboxd", spec).stdout


def test_new_policies_and_configuration_restart_no_pod_and_suit_the_daemon(cluster, folder, start_daemon):
    cluster.install(gpus={"enabled": True})
    before = template_of(cluster)
    policies = {"judge": json.dumps(SHIPPED["judge"]), "big": {"image": "python", "retain_s": 2_592_000}}
    cluster.install(gpus={"enabled": True}, policies=policies, config={"store_mib": 1_000_000, "gateways": [7]})
    assert template_of(cluster) == before

    files = cluster.get("sandboxd", "configmap/sandboxd-policies")["data"]
    assert json.loads(files["default.json"]) == SHIPPED["default"]
    config = json.loads(cluster.get("sandboxd", "configmap/sandboxd-config")["data"]["sandboxd.json"])
    assert config["gateways"] == [7, 901]
    daemon = start_daemon({name.removesuffix(".json"): text.encode() for name, text in files.items()}, config)
    for name in ("default", *policies):
        assert daemon.client.output_of("print(1)", policy=name) == "1\n"


def test_the_services_and_the_network_policy_select_the_pod(cluster):
    cluster.install()
    labels = template_of(cluster)["metadata"]["labels"].items()
    services = {each["metadata"]["name"]: each["spec"] for each in cluster.get("sandboxd", "services")["items"]}
    assert all(spec["selector"].items() <= labels for spec in services.values())
    assert {name: (spec["sessionAffinity"], spec["clusterIP"] == "None") for name, spec in services.items()} == {
        "sandboxd": ("None", False),
        "sandboxd-sessions": ("ClientIP", False),
        "sandboxd-nodes": ("None", True),
    }
    policy = cluster.get("sandboxd", "networkpolicy/sandboxd")["spec"]
    assert policy["podSelector"]["matchLabels"].items() <= labels
    assert (policy["policyTypes"], "egress" in policy) == (["Ingress", "Egress"], False)
    agent = json.loads(cluster.kubectl("create", "--dry-run=client", "-o", "json", "-f", AGENT))
    assert policy["ingress"][0]["from"][0]["podSelector"]["matchLabels"] == agent["metadata"]["labels"]

    cluster.install(networkPolicy={"from": []})
    assert "ingress" not in cluster.get("sandboxd", "networkpolicy/sandboxd")["spec"]


def test_the_chart_has_the_daemons_version_and_names_what_is_missing(cluster):
    options = ("--set", "image.repository=here,podMonitor.enabled=true")
    rendered = cluster.attempt("helm", "template", CHART, *options).stdout
    assert f'"here:{sbx("--version").stdout.split()[-1]}"' in rendered
    assert "kind: PodMonitor" in rendered
    assert "set image.repository" in cluster.attempt("helm", "template", CHART).stderr
