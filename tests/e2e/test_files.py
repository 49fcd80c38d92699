"""Files in, artifacts out, and datasets."""

import base64
import hashlib
import os
import socket

import pytest
from harness import eventually, hit_besides_cpus, refusal

MIB = 1 << 20
WRITE_LARGE = "open('a', 'w').write('small'); open('b', 'wb').write(bytes(range(256)) * 8192); open('c', 'w')"


def paths(result):
    return [artifact["path"] for artifact in result["artifacts"]]


def test_every_kind_of_file_arrives(client):
    files = {
        "./deep/er/a b.txt": "text",
        "bytes": {"base64": "AP8="},
        "run.sh": {"text": "#!/bin/sh\ncat link; od -An -tx1 bytes; find . -type d -empty", "executable": True},
        "link": {"symlink": "deep/er/a b.txt"},
        "empty": {"directory": True},
    }
    assert client.output_of(argv=["./run.sh"], files=files) == "text 00 ff\n./empty\n"


def test_a_folder_can_be_moved_between_writable_places(client):
    code = "import os; os.rename('a', '/tmp/a'); print(os.listdir('/tmp/a'))"
    assert client.output_of(code, files={"a/b": ""}) == "['b']\n"


@pytest.mark.parametrize(
    ("globs", "expected"),
    [
        (["*.csv"], [".hidden.csv", "a.csv"]),
        (["**/*.csv"], [".hidden.csv", "a.csv", "out/b.csv", "out/deep/c.csv"]),
        (["out/**"], ["out/b.csv", "out/deep/c.csv"]),
        (["/workspace/out/?.csv", "out/b.csv"], ["out/b.csv"]),
        (["absent"], []),
    ],
)
def test_globs(client, globs, expected):
    files = dict.fromkeys([".hidden.csv", "a.csv", "a.txt", "out/b.csv", "out/deep/c.csv"], "x")
    assert paths(client.run("", files=files, outputs=globs)) == expected


@pytest.mark.parametrize("ending", ["1 / 0", "os.abort()", "while True: pass", "b'x' * (99 << 20)"])
def test_artifacts_come_after_any_ending(client, ending):
    code = f"import os\nwith open('out', 'wb') as file: file.write(b'\\xff')\n{ending}"
    result = client.run(code, outputs=["out"], limits={"wall_s": 1, "memory_mib": 32})
    assert result["status"] != "ok"
    digest = hashlib.sha256(b"\xff").hexdigest()
    assert result["artifacts"] == [{"path": "out", "size": 1, "sha256": digest, "content": {"base64": "/w=="}}]


def test_what_is_not_a_plain_file_is_skipped_with_its_reason(client):
    code = """
import os
os.remove("main.py"); os.symlink("/etc/passwd", "link"); os.symlink("/etc", "folder"); os.mkfifo("pipe")
open(b"\\xff", "w"); open("a\\x1b[2J", "w"); open("sparse", "w").truncate(1 << 40); open("kept", "w")
os.close(os.open("locked", os.O_CREAT, 0))
"""
    result = client.run(code, outputs=["**"])
    assert paths(result) == ["kept"]
    assert {entry["path"]: entry["reason"] for entry in result["skipped"]} == {
        "link": "link",
        "folder": "link",
        "pipe": "not_a_regular_file",
        "\\xff": "odd_name",
        "a\\u001b[2J": "odd_name",
        "sparse": "over_limit",
        "locked": "unreadable",
    }
    assert hit_besides_cpus(result) == ["artifacts_mib"]


def test_large_artifacts_are_read_in_pieces(client):
    result = client.run(WRITE_LARGE, outputs=["?"])
    data = bytes(range(256)) * 8192
    assert [sorted(artifact) for artifact in result["artifacts"]] == [["path", "sha256", "size"]] * 3
    assert result["artifacts"][1]["sha256"] == hashlib.sha256(data).hexdigest()

    def read(path, **range_):
        return client.call("artifact.read", id=result["id"], path=path, **range_)

    assert read("a") == {"content": "small", "size": 5, "eof": True}
    assert read("c") == {"content": "", "size": 0, "eof": True}
    assert read("b", offset=65, length=3) == {"content": "ABC", "size": 2 * MIB, "eof": False}
    assert read("b", offset=3 * MIB) == {"content": "", "size": 2 * MIB, "eof": True}
    assert base64.b64decode(read("b")["content"]["base64"]) == data
    assert refusal(read, "../record.json").reason == "not_found"


def test_exactly_one_mib_comes_inline(client):
    result = client.run("open('a', 'w').write('x' * (1 << 20))", outputs=["a"])
    assert len(result["artifacts"][0]["content"]) == MIB


def test_stored_jobs_outlive_the_daemon_and_then_expire(start_daemon):
    own = start_daemon({"default": {"image": "python"}, "brief": {"image": "python", "retain_s": 0.5}})
    job = {"code": "open('a', 'w').write('kept')", "outputs": ["a"]}
    kept, brief = (own.client.call("job.submit", job={**job, "policy": name})["id"] for name in ("default", "brief"))
    result = own.client.call("job.wait", id=kept)
    eventually(lambda: any(event["type"] == "job.finished" for event in own.events(brief)))
    eventually(lambda: [entry["id"] for entry in own.client.call("job.list")["jobs"]] == [kept])
    own.stop()
    own.start()
    assert own.client.call("job.wait", id=kept) == result
    assert own.client.call("artifact.read", id=kept, path="a")["content"] == "kept"
    assert refusal(own.client.call, "job.wait", id=brief).reason == "not_found"
    assert os.listdir(own.state / "store") == [kept]


def test_a_full_store_is_named_and_can_be_emptied(start_daemon):
    own = start_daemon(config={"store_mib": 3})
    client = own.client
    first, second = (client.run(WRITE_LARGE, outputs=["b"]) for _ in range(2))
    assert (first["status"], second["status"]) == ("ok", "sandbox_error")
    assert "store_mib" in second["message"]
    assert own.connect(4001).run(WRITE_LARGE, outputs=["b"])["status"] == "ok"
    client.call("job.delete", id=first["id"])
    assert client.run(WRITE_LARGE, outputs=["b"])["status"] == "ok"


def test_sbx_frees_the_store_of_what_it_saved_and_keeps_the_rest(start_daemon, folder):
    own = start_daemon(config={"store_mib": 3})
    assert [own.sbx("run", "-o", folder, "-c", WRITE_LARGE).returncode for _ in range(2)] == [0, 0]
    assert own.client.call("job.list")["jobs"] == []

    (folder / "taken/b").mkdir(parents=True)
    assert own.sbx("run", "-o", folder / "taken", "-c", WRITE_LARGE).returncode == 125
    (kept,) = (job["id"] for job in own.client.call("job.list")["jobs"])
    deleted = own.sbx("delete", "job_absent", kept)
    assert (deleted.returncode, deleted.stdout) == (1, f"{kept} deleted\n")
    assert own.client.call("job.list")["jobs"] == []


def test_queued_jobs_do_not_run_into_a_full_store(start_daemon):
    own = start_daemon({"default": {"image": "python", "per_caller": {"running": 1}}}, {"store_mib": 2})
    _, blocker = own.client.start()
    jobs = [own.client.call("job.submit", job={"code": "print('x' * 1_000_000)"})["id"] for _ in range(20)]
    own.client.call("job.cancel", id=blocker)
    statuses = [own.client.call("job.wait", id=job)["status"] for job in jobs]
    assert (statuses[0], statuses[-1]) == ("ok", "sandbox_error")
    assert refusal(own.client.call, "job.submit", job={"code": ""}).reason == "unavailable"


@pytest.fixture
def with_datasets(start_daemon, folder):
    sales = folder / "sales"
    for year in ("2023", "2024"):
        (sales / year).mkdir(parents=True, mode=0o700)
        (sales / year / "rows").write_text(year)
        (sales / year / "rows").chmod(0o700)
    (sales / "private/inner").mkdir(parents=True)
    (sales / "private").chmod(0o700)
    os.chown(sales / "private", 4001, 4001)
    (sales / "outside").symlink_to(folder)
    (folder / "one.csv").write_text("single")
    datasets = {name: {"path": str(folder / name)} for name in ("sales", "one.csv", "gone")}
    return start_daemon({"default": {"image": "python", "datasets": datasets}}).client


def test_a_job_sees_only_the_datasets_that_it_names(with_datasets):
    listing = ["sh", "-c", "find /data -type f 2>&- | sort | xargs -r grep ."]
    assert with_datasets.output_of(argv=listing) == ""
    both = "/data/one.csv:single\n/data/sales/2024/rows:2024\n"
    assert with_datasets.output_of(argv=listing, datasets=["sales/2024", "one.csv"]) == both
    assert with_datasets.output_of(argv=listing, datasets=["sales"]).count("\n") == 2


def test_a_dataset_is_no_way_out(with_datasets, folder):
    code = """
import errno, os, socket
os.chdir("/data/sales")
for attempt in (lambda: open("2023/rows", "a"), lambda: os.execv("2023/rows", ["x"]), lambda: open("outside/one.csv"),
                lambda: socket.socket(socket.AF_UNIX).connect("api"), lambda: os.open("pipe", os.O_RDWR)):
    try: attempt()
    except OSError as error: print("refused")
"""
    with socket.socket(socket.AF_UNIX) as server, socket.socket(socket.AF_UNIX) as control:
        server.bind(str(folder / "sales/api"))
        server.listen()
        os.mkfifo(folder / "sales/pipe")
        for name in ("api", "pipe"):
            (folder / "sales" / name).chmod(0o777)
        control.connect(str(folder / "sales/api"))
        assert with_datasets.output_of(code, datasets=["sales"]) == "refused\n" * 5


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("other", "policy_denied"),
        ("sales/2025", "not_found"),
        ("sales/outside", "not_found"),
        ("sales/private/inner", "not_found"),
        ("sales/../one.csv", "invalid_request"),
    ],
)
def test_a_wrong_dataset_is_refused(with_datasets, name, reason):
    assert refusal(with_datasets.run, "", datasets=[name]).reason == reason


def test_a_dataset_that_the_host_lacks_is_the_sandboxs_fault(with_datasets):
    result = with_datasets.run("", datasets=["gone"])
    assert (result["status"], result["exit_code"]) == ("sandbox_error", None)
    assert 'dataset "gone"' in result["message"]
