"""Every limit holds, and is named when it is reached."""

import base64

import pytest
from harness import SLOWNESS, TIER, hit_besides_cpus, message_besides_cpus, refusal

pytestmark = pytest.mark.in_vm

SPIN = "while True: pass"
MIB = 1 << 20


def test_the_wall_clock_stops_a_sleeping_job(client):
    result = client.run("import time; time.sleep(20)", limits={"wall_s": 0.3})
    assert (result["status"], result["exit_code"], hit_besides_cpus(result)) == ("timeout", None, ["wall_s"])
    assert result["usage"]["wall_ms"] >= 300 > result["usage"]["cpu_ms"]
    assert message_besides_cpus(result) == "The job was stopped after 0.3 s (raise limits.wall_s, up to 3600)."


def test_cpu_time_counts_every_process(client):
    code = f"import os, time\nif os.fork() == 0:\n    {SPIN}\ntime.sleep(20)"
    result = client.run(code, limits={"cpu_s": 0.3})
    assert (result["status"], hit_besides_cpus(result)) == ("cpu_limit", ["cpu_s"])
    assert result["usage"]["cpu_ms"] >= 300


def test_waiting_uses_no_cpu_time(client):
    assert client.run("import time; time.sleep(0.6)", limits={"cpu_s": 0.3})["status"] == "ok"


def test_cpus_slows_a_job_down(client):
    result = client.run(SPIN, limits={"cpus": 0.1, "wall_s": 1})
    assert result["usage"]["cpu_ms"] < 0.3 * result["usage"]["wall_ms"]
    assert "cpus" in result["limits_hit"]


def test_usage_matches_what_the_job_did(client):
    code = "import time\nheld = b'x' * (50 << 20)\nwhile time.process_time() < 0.3: pass\nprint(time.process_time())"
    result = client.run(code)
    assert 50 * MIB < result["usage"]["peak_memory_bytes"] < 60 * MIB
    assert result["usage"]["cpu_ms"] == pytest.approx(1000 * float(result["stdout"]), abs=60 * SLOWNESS)


@pytest.mark.parametrize(
    "code",
    [
        "held = b'x' * (100 << 20)",
        "import os\nif os.fork() == 0: held = b'x' * (100 << 20)\nelse: os.wait()",
        "import os\nfd = os.open('big', os.O_CREAT | os.O_WRONLY)\nfor _ in range(100): os.write(fd, bytes(1 << 20))",
    ],
    ids=["heap", "child", "files"],
)
def test_memory_counts_the_whole_cell(client, code):
    assert client.run(code, limits={"memory_mib": 200})["status"] == "ok"
    result = client.run(code, limits={"memory_mib": 48})
    assert (result["status"], hit_besides_cpus(result)) == ("memory_limit", ["memory_mib"])


def test_input_files_count_as_memory(client):
    assert client.run("", files={"big": "x" * (24 * MIB)}, limits={"memory_mib": 16})["status"] == "memory_limit"


@pytest.mark.heavy
def test_a_job_can_have_more_memory_than_usual(client):
    assert client.output_of("print(len(b'x' * (600 << 20)) >> 20)", limits={"memory_mib": 700}) == "600\n"


def test_a_kill_by_the_job_itself_is_not_a_limit(client):
    result = client.run("import os; os.kill(os.getpid(), 9)")
    assert (result["status"], result["signal"], hit_besides_cpus(result)) == ("signaled", "SIGKILL", [])


@pytest.mark.parametrize("start", ["os.fork() or time.sleep(20)", "_thread.start_new_thread(time.sleep, (20,))"])
def test_processes_and_threads_are_counted(client, start):
    code = f"""
import _thread, os, time
try:
    for count in range(1, 20): {start}
except (BlockingIOError, RuntimeError): print(count)
"""
    result = client.run(code, limits={"processes": 5})
    assert (result["status"], result["stdout"]) == ("ok", "5\n")
    # gVisor counts no refusals, and threads may be gone before anyone looks.
    assert hit_besides_cpus(result) == ["processes"] or (TIER == "gvisor" and "thread" in start)


def test_all_writable_folders_share_the_disk(client):
    code = """
for folder in "/workspace", "/tmp", "/var/tmp", "/dev/shm", "/home/sandbox":
    with open(folder + "/part", "wb") as file: file.write(bytes(900_000))
    print(folder)
"""
    result = client.run(code, limits={"disk_mib": 4})
    assert result["stdout"].split()[-1] == "/dev/shm"
    assert "No space left" in result["exception"]["message"]
    assert hit_besides_cpus(result) == ["disk_mib"]
    assert "limits.disk_mib" in result["message"]


def test_empty_files_fill_the_disk_too(client):
    result = client.run("for n in range(2000): open(str(n), 'w').close()", limits={"disk_mib": 1})
    assert (result["status"], hit_besides_cpus(result)) == ("error", ["disk_mib"])


def test_files_that_cannot_fit_are_refused(client):
    refused = refusal(client.run, "", files={"big": "x" * (2 * MIB)}, limits={"disk_mib": 1})
    assert (refused.reason, refused.field) == ("too_large", "/files")


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_output_of_exactly_the_limit_stays_whole(client, stream):
    def run(size):
        return client.run(f"import sys; sys.{stream}.write('a' * 512 + 'b' * {size - 512})", limits={"output_kib": 1})

    whole, cut = run(1024), run(1025)
    assert (len(whole[stream]), whole[f"{stream}_truncated"], hit_besides_cpus(whole)) == (1024, False, [])
    assert cut[stream] == "a" * 512 + "\n[... 1 bytes left out ...]\n" + "b" * 512
    assert (cut[f"{stream}_truncated"], cut[f"{stream}_bytes"], cut["status"]) == (True, 1025, "ok")


def test_cutting_splits_no_character(client):
    result = client.run("print('न' * 1000, end='')", limits={"output_kib": 1})
    assert "stdout_base64" not in result
    assert result["stdout"] == "न" * 170 + "\n[... 1980 bytes left out ...]\n" + "न" * 170


@pytest.mark.heavy
def test_a_result_fits_in_a_message_however_it_is_escaped(client):
    code = "import os\nfor fd in 1, 2: os.write(fd, b'\\1' * (16 << 20))"
    request = client.send("job.run", job={"code": code, "limits": {"output_kib": 16384}})
    line = client.lines.readline()
    assert len(line) <= 64 * MIB
    assert b'"id":%d' % request in line[:40]
    assert b'"stdout_truncated":true' in line


def test_an_exceptions_texts_are_cut(client):
    exception = client.run("raise ValueError('x' * 5000)", limits={"output_kib": 1})["exception"]
    assert (exception["type"], exception["message"]) == ("ValueError", "x" * 1024)


def test_large_input_arrives_whole(client):
    data = bytes(range(256)) * 20_000
    content = {"base64": base64.b64encode(data).decode()}
    code = "import sys; print(sys.stdin.buffer.read() == open('f', 'rb').read() == bytes(range(256)) * 20_000)"
    assert client.output_of(code, stdin=content, files={"f": content}) == "True\n"


def test_input_that_is_never_read_holds_nothing_up(client):
    assert client.output_of("print(1)", stdin="x" * (5 * MIB)) == "1\n"


def test_asking_above_the_ceiling_is_refused(client):
    refused = refusal(client.run, "", limits={"wall_s": 3601})
    assert (refused.reason, refused.field) == ("policy_denied", "/limits/wall_s")
    assert "at most 3600" in refused.message
