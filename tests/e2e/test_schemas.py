"""The published schemas hold against the daemon."""

import json

import jsonschema
import pytest
from harness import REPOSITORY, SHIPPED, WRITABLE, eventually, refusal

OF_SESSIONS = ("session.", "process.")
OF_OPERATORS = ("approval.", "admin.")
OF_ENVIRONMENTS = (
    "image.",
    "snapshot.",
    "volume.",
    "session.connect",
    "session.snapshot",
    "session.restore",
    "session.fork",
)


@pytest.fixture(scope="module")
def document(daemon):
    return daemon.client.call("rpc.discover")


def validate(document, schema, value):
    if isinstance(schema, str):
        schema = {"$ref": f"#/components/schemas/{schema}"}
    jsonschema.Draft202012Validator({**schema, "components": document["components"]}).validate(value)


def choices(refused):
    return set(refused.message.split("the choices are ")[1].split(";")[0].split(", "))


def test_the_published_files_are_schemas():
    for name in ("job", "result", "policy", "audit-event"):
        schema = json.loads((REPOSITORY / f"docs/schemas/{name}.json").read_text())
        jsonschema.Draft202012Validator.check_schema(schema)


def test_the_daemon_takes_exactly_the_published_names(document, start_daemon):
    own = start_daemon({"default": {"image": "python"}, "odd": {"zzzzzzzz": 1}})
    client, schemas = own.client, document["components"]["schemas"]
    assert choices(refusal(client.call, "zzzzzzzz")) == {method["name"] for method in document["methods"]}
    assert choices(refusal(client.run, zzzzzzzz=1)) == set(schemas["job"]["properties"])
    limits = schemas["job"]["$defs"]["limits"]["properties"]
    assert choices(refusal(client.run, "", limits={"zzzzzzzz": 1})) == set(limits)
    assert choices(refusal(client.run, "", policy="odd")) == set(schemas["policy"]["properties"])
    for method in filter(lambda method: method["params"], document["methods"]):
        assert choices(refusal(client.call, method["name"], zzzzzzzz=1)) == {each["name"] for each in method["params"]}


def test_every_method_answers_as_published(document, daemon, client):
    job = {"code": "import os; os.write(1, b'\\xff'); os.mkfifo('p'); os.chroot('/')", "outputs": ["*"]}
    validate(document, "job", job)
    stored = {"id": client.call("job.submit", job=job)["id"]}
    client.call("job.wait", **stored)
    reader = {"argv": ["cat"], "stdin": {"upload": True}}
    validate(document, "job", reader)
    client.send("job.run", job=reader)
    reading = client.receive()["params"]["id"]
    apart = OF_SESSIONS + OF_OPERATORS + OF_ENVIRONMENTS + ("connection.",)
    methods = [method for method in document["methods"] if not method["name"].startswith(apart)]
    for method in sorted(methods, key=lambda method: method["name"] == "job.delete"):
        values = {
            "job": job,
            "path": "main.py",
            "offset": 0,
            **({"id": reading} if method["name"] == "job.write" else stored),
        }
        needed = [each["name"] for each in method["params"] if each.get("required") or each["name"] == "job"]
        params = {name: values[name] for name in needed}
        validate(document, method["result"]["schema"], client.call(method["name"], **params))
    for event in daemon.events(stored["id"]):
        validate(document, "audit-event", event)
    result = client.run(**job)
    assert set(result) <= set(document["components"]["schemas"]["result"]["properties"])
    with pytest.raises(jsonschema.ValidationError):
        validate(document, "result", {**result, "usage": {}})


def test_a_gateways_method_answers_as_published(document, start_daemon):
    own = start_daemon(config={"gateways": [0]})
    (method,) = (each for each in document["methods"] if each["name"].startswith("connection."))
    validate(document, method["result"]["schema"], own.client.call(method["name"], name="alice", policies=["default"]))
    for event in own.events(own.client.run("")["id"]):
        validate(document, "audit-event", event)


def published_calls(document, client, prefixes):
    """Gives the methods that are still untried, and a function that tries one."""
    untried = {method["name"]: method for method in document["methods"] if method["name"].startswith(prefixes)}

    def call(name, /, **params):
        method = untried.pop(name)
        for each in method["params"]:
            if each.get("required") or each["name"] in params:
                validate(document, each["schema"], params[each["name"]])
        answer = client.call(name, **params)
        validate(document, method["result"]["schema"], answer)
        return answer

    return untried, call


def test_every_method_of_operators_takes_and_answers_as_published(document, start_daemon):
    own = start_daemon({"default": {"image": "python", "approve": ["run"]}})
    untried, call = published_calls(document, own.client, OF_OPERATORS)
    job = own.connect(4001).call("job.submit", job={"code": ""})["id"]
    eventually(lambda: own.client.call("approval.list")["approvals"])
    call("approval.list")
    call("approval.decide", id=job, allow=True, sha256=call("approval.show", id=job)["sha256"])
    call("admin.pause", reason="a drill")
    call("admin.kill", all=True)
    call("admin.block", image="python")
    call("admin.unblock", image="python")
    call("admin.resume")
    call("admin.reload")
    assert untried == {}
    for event in own.events():
        validate(document, "audit-event", event)


def test_every_method_of_sessions_takes_and_answers_as_published(document, daemon, client):
    untried, call = published_calls(document, client, OF_SESSIONS)
    own = {"id": call("session.open", job={"files": {"link": {"symlink": "f"}}, "outputs": ["*"]})["id"]}
    result = call("session.run", **own, code="display(1); 2", wall_s=5)
    assert set(result) <= set(document["components"]["schemas"]["result"]["properties"])
    client.send("session.run", **own, code="tool()", tools=["tool"])
    call("session.reply", **own, call=client.await_notification("session.call")["call"], value=1)
    call("session.exec", **own, argv=["mkdir", "folder"], stdin="", env={"A": "b"})
    call("session.write", **own, path="f", content="x")
    call("session.read", **own, path="f")
    call("session.files", **own)
    process = call("process.start", **own, argv=["cat"], pty={"rows": 1, "cols": 1})
    call("session.list")
    call("process.write", **process, content="x")
    call("process.resize", **process, rows=2, cols=2)
    call("process.signal", **process, signal="SIGKILL")
    call("process.wait", **process)
    call("session.interrupt", **own)
    call("session.close", **own)
    assert set(untried) == {name for name in OF_ENVIRONMENTS if name.startswith("session.")}
    for event in daemon.events(own["id"]):
        validate(document, "audit-event", event)


def test_every_method_of_environments_takes_and_answers_as_published(document, start_daemon):
    policy = {**WRITABLE, "volumes": {"notes": {"size_mib": 8, "scope": "shared"}}}
    validate(document, "policy", policy)
    own = start_daemon({"default": policy})
    client = own.connect()
    untried, call = published_calls(document, client, OF_ENVIRONMENTS)
    job = {"argv": ["true"], "image": "python", "user": 0, "cwd": "/", "save_as": "a", "save_settings": {"cmd": ["x"]}}
    job["volumes"] = ["notes"]
    validate(document, "job", job)
    result = client.run(**job)
    validate(document, "result", result)
    published = document["components"]["schemas"]["result"]
    assert set(result) <= set(published["properties"])
    assert set(result["contract"]) <= set(published["$defs"]["contract"]["properties"])
    call("image.list", policy="default")
    call("snapshot.name", snapshot="a", name="b")
    call("snapshot.list")
    call("snapshot.delete", snapshot=result["snapshot"])
    call("volume.list")
    call("volume.delete", policy="default", volume="notes")
    (opening,) = next(each["params"] for each in document["methods"] if each["name"] == "session.open")
    validate(document, opening["schema"], {name: value for name, value in job.items() if name != "argv"})
    session = own.client.open()
    saved = call("session.snapshot", id=session.id, name="c")
    call("session.restore", id=session.id, **saved)
    call("session.fork", id=session.id, **saved)
    session.value_of("import socket; server = socket.create_server(('', 80))")
    call("session.connect", id=session.id, port=80)
    session.close()
    assert untried == {}
    for event in own.events():
        validate(document, "audit-event", event)


@pytest.mark.tiers
def test_memory_and_isolation_are_as_published(document, start_daemon):
    client = start_daemon({"default": {**WRITABLE, "isolation": "gvisor"}}).client
    _, call = published_calls(document, client, ("session.", "snapshot.", "daemon."))
    saved = call("session.snapshot", id=client.open().id, memory=True)
    opened = call("session.open", job={"from": saved["snapshot"], "from_memory": True})
    published = document["components"]["schemas"]["result"]["$defs"]["contract"]["properties"]
    assert {"isolation", "from_memory"} <= set(opened["contract"]) <= set(published)
    call("session.restore", id=opened["id"], **saved, memory=False)
    call("snapshot.list")
    call("daemon.info")


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_policies(document, name):
    validate(document, "policy", SHIPPED[name])
