import base64
import json
from datetime import datetime, timedelta

import pytest
import sandboxd
from harness import SHIPPED, sbx
from sandboxd.signing import Signer
from support import snippets


@pytest.fixture
def trusting(start_daemon, folder, monkeypatch):
    """A daemon that trusts ci.key in the working folder, and whose policy `signed` takes nothing else."""
    monkeypatch.chdir(folder)
    for name in ("ci", "other"):
        assert sbx("keygen", name).returncode == 0
    policies = {**SHIPPED, "signed": {**SHIPPED["default"], "require_signature": True}}
    return start_daemon(policies, {"trusted_keys": {"ci": {"file": f"{folder}/ci.pub", "policies": list(policies)}}})


def test_a_signer_signs_every_kind_of_job_with_its_large_input(trusting):
    client = sandboxd.Client(trusting.address, signer=Signer("ci.key"))
    large = b"x" * (3 << 20)
    result = client.exec(["wc", "-c", "-", "é"], stdin=large, files={"é": large}, policy="signed")
    assert result.stdout.split()[:4] == [str(len(large)), "-", str(len(large)), "é"]
    assert [each.stdout for each in client.run_many(["print(1)"] * 2, policy="signed")] == ["1\n"] * 2
    assert client.wait(client.submit("print(2)", policy="signed")).stdout == "2\n"


def test_a_job_that_is_unsigned_untrusted_altered_replayed_or_late_is_refused(trusting):
    plain, signer = sandboxd.Client(trusting.address), Signer("ci.key")
    for client in (plain, sandboxd.Client(trusting.address, signer=Signer("other.key"))):
        with pytest.raises(sandboxd.Unauthorized):
            client.run("pass", policy="signed")

    envelope = signer.sign({"code": "pass", "policy": "signed"})
    altered = json.dumps(json.loads(base64.b64decode(envelope["payload"])) | {"code": "print(1)"})
    with pytest.raises(sandboxd.Unauthorized):
        plain.call("job.run", envelope=envelope | {"payload": base64.b64encode(altered.encode()).decode()})
    first = plain.call("job.run", envelope=envelope)["id"]
    with pytest.raises(sandboxd.Unauthorized) as replay:
        plain.call("job.run", envelope=envelope)
    assert (replay.value.field, replay.value.data["job"]) == ("/nonce", first)

    with pytest.raises(sandboxd.Expired):
        sandboxd.Client(trusting.address, signer=signer).run("pass", deadline=datetime.now() - timedelta(minutes=1))


def test_a_key_loads_as_windows_saves_it_and_a_wrong_one_is_named(folder):
    assert sbx("keygen", folder / "ci").returncode == 0
    (folder / "saved.key").write_text((folder / "ci.key").read_text() + "\n", encoding="utf-8-sig", newline="\r\n")
    assert Signer(folder / "saved.key").key_id == Signer(folder / "ci.key").key_id
    with pytest.raises(ValueError, match=r"ci\.pub.*sbx keygen"):
        Signer(folder / "ci.pub")


def test_the_examples_of_the_reference_run_one_after_another(trusting, monkeypatch):
    monkeypatch.setenv("SANDBOXD_SOCKET", trusting.address)
    names = {}
    for code in snippets("python.md"):
        exec(code, names)
    assert "signing_client" in names
