"""sbx run, batch, check, ps, cancel, audit tail and doctor."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess

import pytest
from harness import IMAGES, PATIENCE_S, REPOSITORY, SBX, SLEEP, eventually, sbx

STANDALONE = ["--standalone", "--image-dir", IMAGES]


def start_sbx(*arguments, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen([SBX, *arguments], text=True, **options)


def on_a_terminal(daemon, *arguments):
    ours, theirs = pty.openpty()
    start_sbx(*arguments, "--socket", daemon.socket, stdout=theirs, stderr=theirs).wait(PATIENCE_S)
    shown = os.read(ours, 4000)
    os.close(ours)
    os.close(theirs)
    return shown


@pytest.mark.parametrize(
    ("code", "limits", "exit_code", "words"),
    [
        ("pass", "wall_s=9", 0, None),
        ("exit(3)", "wall_s=9", 3, None),
        ("import os; os.abort()", "wall_s=9", 134, "SIGABRT"),
        ("while True: pass", "wall_s=0.2", 124, "limits.wall_s"),
        ("while True: pass", "cpu_s=0.1", 124, "limits.cpu_s"),
        ("b'x' * (99 << 20)", "memory_mib=32", 137, "limits.memory_mib"),
        ("pass", "wall_s=9999", 125, "at most 3600"),
        ("pass", "wall_s", 125, "NAME=NUMBER"),
    ],
)
def test_run_exits_as_the_job_did(daemon, code, limits, exit_code, words):
    ran = daemon.sbx("run", "--limit", limits, "-c", code)
    assert ran.returncode == exit_code
    assert ran.stderr == "" if words is None else (words in ran.stderr and ran.stderr.count("\n") == 1)


def test_run_takes_a_script_with_arguments_and_stdin(daemon, folder):
    script = folder / "my script.py"
    script.write_text("import sys; print(sys.argv[1:], input())")
    ran = daemon.sbx("run", script, "a", "--", "--json", "[b,c]", "", input="line\n")
    assert ran.stdout == "['a', '--json', '[b,c]', ''] line\n"


def test_an_idle_pipe_on_stdin_does_not_hold_a_job_up(daemon):
    with start_sbx("run", "--socket", daemon.socket, "-c", "print(1)", stdin=subprocess.PIPE) as process:
        assert process.wait(PATIENCE_S) == 0


@pytest.mark.parametrize("text", ["print(1)", '\ufeff{"code": "print(1)"}\r\n'])
def test_run_reads_a_script_or_a_job_from_stdin(daemon, text):
    assert daemon.sbx("run", "-", input=text).stdout == "1\n"


def test_run_sends_what_a_job_file_points_to(daemon, folder):
    (folder / "project/empty").mkdir(parents=True)
    (folder / "project/.hidden").write_bytes(b"\xff")
    (folder / "project/run it").write_text("#!/bin/sh\ncat; find . -mindepth 1 -printf '%p %y %m %s\\n' | sort")
    (folder / "project/run it").chmod(0o755)
    (folder / "project/link").symlink_to("/etc/shadow")
    (folder / "in.txt").write_text("input\n")
    job = {"argv": ["./run it"], "stdin": {"path": "in.txt"}, "files": {".": {"path": "project"}}}
    (folder / "job.json").write_text(json.dumps(job))
    lines = daemon.sbx("run", folder / "job.json").stdout.splitlines()
    assert lines[:2] == ["input", "./.hidden f 644 1"]
    assert [line.rsplit(" ", 1)[0] for line in lines[2:]] == ["./empty d 755", "./link l 777", "./run it f 755"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('{"code": "print(1)",}', "line 1, column 21"),
        ('{"code": {"path": "absent.py"}}', "absent.py: No such file"),
        ('{"code": {"path": "/dev/zero"}}', "64 MiB"),
        ('{"code": "", "files": {"a": {"path": ".", "executable": true}}}', "only with a file"),
        ('{"cod": ""}', 'did you mean "code"'),
        ("", "not valid JSON"),
    ],
)
def test_a_wrong_job_file_does_not_run(daemon, folder, text, words):
    (folder / "job.json").write_text(text)
    for command, exit_code in (("run", 125), ("check", 1)):
        ran = daemon.sbx(command, folder / "job.json")
        assert ran.returncode == exit_code
        assert words in ran.stderr


def test_json_prints_only_the_result(daemon):
    ran = daemon.sbx("run", "--json", "-c", "print(1); 1/0")
    assert (ran.returncode, ran.stderr, json.loads(ran.stdout)["stdout"]) == (1, "", "1\n")


def test_check_shows_the_contract(daemon):
    assert json.loads(daemon.sbx("check", "--policy", "judge", "-c", "").stdout)["start"] == "fresh"


def test_artifacts_are_saved_but_not_through_a_link(daemon, folder):
    code = "import os; os.mkdir('a'); open('a/big', 'wb').write(b'\\xff' * (9 << 20))"
    assert daemon.sbx("run", "-o", folder / "out", "-c", code).returncode == 0
    assert [path.name for path in (folder / "out").rglob("*")] == ["a", "big"]
    assert (folder / "out/a/big").read_bytes() == b"\xff" * (9 << 20)

    (folder / "trap").mkdir()
    (folder / "trap/a").symlink_to(folder)
    assert daemon.sbx("run", "-o", folder / "trap", "-c", code).returncode == 125
    assert not (folder / "big").exists()


def test_output_is_exact_in_a_pipe_and_harmless_on_a_terminal(daemon):
    code = r"import os; os.write(1, b'a\x1b]0;title\x07\xff\n')"
    assert daemon.sbx("run", "-c", code, text=False).stdout == b"a\x1b]0;title\x07\xff\n"
    assert on_a_terminal(daemon, "run", "-c", code) == rb"a\u001b]0;title\u0007\xff" + b"\r\n"


@pytest.mark.parametrize("standalone", [False, True])
def test_ctrl_c_cancels_the_job(daemon, standalone):
    where = STANDALONE if standalone else ["--socket", daemon.socket]
    process = start_sbx("run", *where, "-c", SLEEP["code"], start_new_session=True)
    assert process.stdout.readline() == "up\n"
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=PATIENCE_S)[1] == "sbx: The job was cancelled by its caller.\n"
    assert process.returncode == 130


def test_standalone_needs_no_daemon_and_can_keep_its_audit_log(folder):
    ran = sbx("run", *STANDALONE, "--state-dir", folder, "-c", "print(1)")
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "1\n", "")
    assert '"job.finished"' in next(folder.glob("audit/*.jsonl")).read_text()


def test_a_missing_daemon_or_image_names_its_cure(folder):
    no_daemon = sbx("run", "--socket", folder / "none", "-c", "")
    no_image = sbx("run", "--standalone", "--image-dir", folder, "-c", "")
    assert (no_daemon.returncode, no_image.returncode) == (125, 125)
    assert "--standalone" in no_daemon.stderr
    assert "sudo sbx image build python" in no_image.stderr


def test_batch_keeps_order_and_gives_each_line_an_answer(daemon, folder):
    jobs = [{"code": "import time; time.sleep(0.3); print(0)"}, *({"code": f"print({n})"} for n in range(1, 50))]
    lines = [*map(json.dumps, jobs), "", "{oops", '{"cod": ""}', '{"code": "1/0"}']
    (folder / "jobs.jsonl").write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    ran = daemon.sbx("batch", folder / "jobs.jsonl", "-j", "4")
    *results, malformed, mistyped, failed = map(json.loads, ran.stdout.splitlines())
    assert [result["stdout"] for result in results] == [f"{n}\n" for n in range(50)]
    assert (malformed["line"], mistyped["error"]["data"]["field"], failed["status"]) == (52, "/cod", "error")
    assert (ran.returncode, ran.stderr) == (125, "sbx: 53 done, 1 error, 50 ok, 2 refused\n")


def test_batch_waits_out_a_short_queue(start_daemon):
    own = start_daemon({"default": {"image": "python", "per_caller": {"running": 1, "queued": 1}}})
    ran = own.sbx("batch", "-", input='{"code": ""}\n' * 20)
    assert (ran.returncode, ran.stdout.count('"status":"ok"')) == (0, 20)


def test_batch_answers_each_line_as_it_comes(daemon):
    with start_sbx("batch", "-", "--socket", daemon.socket, stdin=subprocess.PIPE) as process:
        for n in range(3):
            print(json.dumps({"code": f"print({n})"}), file=process.stdin, flush=True)
            assert json.loads(process.stdout.readline())["stdout"] == f"{n}\n"
    assert process.returncode == 0


def test_batch_shows_progress_on_a_terminal(daemon, folder):
    (folder / "jobs.jsonl").write_text('{"code": ""}\n')
    assert b"[" + b"#" * 24 + b"] 1 done, 1 ok" in on_a_terminal(daemon, "batch", folder / "jobs.jsonl")


def test_ps_cancel_and_audit_tail(start_daemon):
    own = start_daemon()
    with start_sbx("audit", "tail", "-f", "-n", "1", "--socket", own.socket) as follower:
        try:
            assert "daemon.started" in follower.stdout.readline()
            job = own.client.call("job.submit", job={**SLEEP, "labels": {"note": "a\x1b\nb"}})["id"]
            assert f"job.accepted {job}" in follower.stdout.readline()
        finally:
            follower.terminate()
    row = own.sbx("ps").stdout.splitlines()[1].split()
    assert (*row[:4], row[-1]) == (job, "running", "default", "root", r"note=a\u001b\nb")
    assert own.sbx("cancel", job).stdout == f"{job} cancelled\n"
    assert own.sbx("cancel", "job_absent").returncode == 1
    assert job not in own.sbx("ps").stdout
    assert json.loads(own.sbx("ps", "--all", "--json").stdout)["status"] == "cancelled"
    eventually(
        lambda: (
            own.sbx("audit", "tail", "-n", "2", "--json", text=False).stdout.split(b"\n")[:-1] == own.audit_lines()[-2:]
        )
    )


def test_doctor_tries_each_policy(start_daemon):
    own = start_daemon({"default": {"image": "python"}, "spare": {"image": "absent"}})
    healthy = own.sbx("doctor")
    assert healthy.returncode == 0
    assert "ran a job in a whole cell" in healthy.stdout
    sick = own.sbx("doctor", "--policy", "spare")
    assert sick.returncode == 1
    assert "sudo sbx image build absent" in sick.stdout


@pytest.mark.tiers
def test_doctor_names_a_tier_and_only_warns_of_a_runtime_that_nobody_needs(start_daemon):
    tiers = {"default": "namespaces", "guest": "gvisor", "vm": "microvm"}
    own = start_daemon(
        {name: {"image": "python", "isolation": tier} for name, tier in tiers.items()}, {"microvm": {"emulate": False}}
    )
    (vm,) = (each for each in own.client.call("daemon.info")["policies"] if each["name"] == "vm")
    healthy = own.sbx("doctor")
    assert healthy.returncode == 0, healthy.stdout
    assert re.search(r"^ok +policy guest .*, under gvisor$", healthy.stdout, re.MULTILINE)
    is_missing = vm.get("cause") == "runtime_missing"
    assert re.search(rf"^{'warn' if is_missing else 'ok'} +policy vm ", healthy.stdout, re.MULTILINE)
    assert own.sbx("doctor", "--policy", "vm").returncode == (1 if is_missing else 0)


@pytest.mark.tiers
def test_doctor_run_and_policy_list_say_that_a_microvm_is_emulated(start_daemon):
    own = start_daemon({"default": {"image": "python", "isolation": "microvm"}}, {"microvm": {"emulate": True}})
    ran = own.sbx("run", "-c", "print(1)")
    assert (ran.stdout, "no security boundary" in ran.stderr) == ("1\n", True), ran.stderr
    assert re.search(r"^warn +policy default .*no security boundary", own.sbx("doctor").stdout, re.MULTILINE)
    assert "microvm (emulated)" in own.sbx("policy", "list").stdout


@pytest.mark.parametrize("policy", ["default", "data", "judge"])
def test_doctor_verifies_each_promise(daemon, policy):
    verified = daemon.sbx("doctor", "--verify", "--policy", policy)
    assert verified.returncode == 0, verified.stdout
    assert "memory is limited           memory_limit" in verified.stdout


def test_doctor_finds_its_limit_among_those_that_were_hit(daemon, folder):
    job = {"code": ["print('x' * 9000)", "while True: pass"], "limits": {"cpus": 0.1, "wall_s": 1, "output_kib": 1}}
    probes = [{"promise": name, "job": job, "expect": {"/limits_hit": name}} for name in ("output_kib", "disk_mib")]
    (folder / "share/sandboxd").mkdir(parents=True)
    (folder / "share/sandboxd/probes.json").write_text(json.dumps(probes))
    (folder / "bin").mkdir()
    command = [shutil.copy(SBX, folder / "bin"), "doctor", "--verify", "--socket", daemon.socket]
    hit, not_hit = subprocess.run(command, capture_output=True, text=True, check=False).stdout.splitlines()[-2:]
    assert hit.startswith("ok    output_kib") and "reported cpus" in hit
    assert not_hit.startswith("FAIL  disk_mib")


def test_doctor_fails_a_promise_that_it_does_not_see_kept(start_daemon):
    own = start_daemon({"default": {"image": "python", "limits": {"wall_s": 0.05}}})
    verified = own.sbx("doctor", "--verify")
    assert verified.returncode == 1
    assert "FAIL  CPU time is limited" in verified.stdout


@pytest.mark.parametrize(
    "command",
    [
        "",
        "run",
        "exec",
        "batch",
        "check",
        "ps",
        "top",
        "wait",
        "logs",
        "reload",
        "cancel",
        "delete",
        "session open",
        "session run",
        "session exec",
        "session cp",
        "session close",
        "session shell",
        "session forward",
        "snapshot list",
        "snapshot rm",
        "shell",
        *(f"audit {name}" for name in ("tail", "query", "show", "verify", "checkpoint")),
        *(f"policy {name}" for name in ("list", "show", "lint")),
        *(f"incident {name}" for name in ("pause", "resume", "kill", "block", "unblock", "status", "export")),
        "keygen",
        "sign",
        "approve",
        "stats",
        "doctor",
        "image build",
        "image verify",
        "image rm",
        "image import",
        "image pull",
        "image prune",
        "image export",
        "image lock",
        "image sbom",
        "image scan",
        "build",
    ],
)
def test_help_has_examples(command):
    shown = sbx(*command.split(), "--help")
    assert shown.returncode == 0
    assert f"sbx {command}" in shown.stdout.split("Examples:")[1]


def test_every_option_that_the_docs_give_to_a_command_exists():
    pages = [REPOSITORY / "README.md", *REPOSITORY.glob("docs/**/*.md")]
    text = "\n".join(page.read_text().replace("\\\n", " ") for page in pages)
    used = {}
    for command, rest in re.findall(r"\bsbx ([a-z]+(?: [a-z]+)?)((?:(?! -- |\bsbx )[^`|#\n])*)", text):
        words = ("batch", "--nats", "URL") if "--nats" in rest and "batch" in command else tuple(command.split())
        used.setdefault(words, set()).update(re.findall(r"(?<= )--[a-z-]+", rest))
    assert "--save-as" in used["exec",]
    for words, options in used.items():
        assert options <= set(re.findall(r"--[a-z-]+", sbx(*words, "--help").stdout)), words


def test_batch_gives_the_cause_of_its_own_refusals_and_of_the_daemons(daemon):
    lines = ["{oops", '{"code": {"path": "/missing"}}', '{"code": "", "policy": "missing"}']
    answers = map(json.loads, daemon.sbx("batch", "-", input="\n".join(lines)).stdout.splitlines())
    assert [each["error"]["data"]["cause"] for each in answers] == ["invalid_json", "invalid_field", "no_such_policy"]


def test_image_commands_use_the_daemons_folder(start_daemon):
    own = start_daemon()
    listed = sbx("image", "list", "--image-dir", own.images).stdout
    assert "python" in listed
    assert own.sbx("image", "list").stdout == sbx("image", "list", "--socket", own.socket).stdout == listed
    # Whoever can write beside the socket must not lead root elsewhere.
    os.lchown(f"{own.socket}.images", 4001, 4001)
    assert "give --image-dir" in sbx("image", "list", "--socket", own.socket).stderr
    own.stop()
    assert not os.path.lexists(f"{own.socket}.images")


def test_a_mistyped_command_is_named():
    for words, meant in ((["sesion"], '"session"'), (["session", "opne"], '"open"')):
        done = sbx(*words)
        assert (done.returncode, f'no command "{words[-1]}"' in done.stderr, meant in done.stderr) == (2, True, True)


def test_a_plain_failure_gets_a_line_only_if_there_is_a_hint(daemon):
    assert "sbx:" not in daemon.sbx("run", "-c", "raise OSError").stderr
    done = daemon.sbx("run", "-c", "import socket; socket.getaddrinfo('nowhere.invalid', 80)")
    assert "it seems to need the network" in done.stderr.splitlines()[-1]
