"""The published schemas hold against the daemon."""

import json

import jsonschema
import pytest
from harness import REPOSITORY, SHIPPED, refusal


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
    for method in sorted(document["methods"], key=lambda method: method["name"] == "job.delete"):
        values = {
            "job": job,
            "path": "main.py",
            "offset": 0,
            **({"id": reading} if method["name"] == "job.write" else stored),
        }
        params = {each["name"]: values[each["name"]] for each in method["params"] if each.get("required")}
        validate(document, method["result"]["schema"], client.call(method["name"], **params))
    for event in daemon.events(stored["id"]):
        validate(document, "audit-event", event)
    result = client.run(**job)
    assert set(result) <= set(document["components"]["schemas"]["result"]["properties"])
    with pytest.raises(jsonschema.ValidationError):
        validate(document, "result", {**result, "usage": {}})


@pytest.mark.parametrize("name", SHIPPED)
def test_shipped_policies(document, name):
    validate(document, "policy", SHIPPED[name])
