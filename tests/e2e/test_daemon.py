"""The daemon starts, stops and dies cleanly."""

import operator
import os
import signal
import subprocess

import pytest
from harness import BUILD, PATIENCE_S, SLEEP, SPARES, descendants_of, eventually, is_alive, refusal

pytestmark = pytest.mark.in_vm


def test_sigterm_lets_running_jobs_finish_and_leaves_nothing(start_daemon):
    own = start_daemon(config={"drain_s": 50, "budget": {"cpus": 1, "strict": True}})
    running, _ = own.client.start({"code": "import time; print('up'); time.sleep(1.5)"})
    queued = own.client.send("job.run", job=SLEEP)
    own.client.call("daemon.info")
    processes = descendants_of(own.process.pid)
    assert own.cgroups()
    own.process.terminate()

    assert own.client.answer(queued)["status"] == "cancelled"
    assert refusal(own.client.run, "").reason == "unavailable"
    assert own.client.answer(running)["status"] == "ok"
    assert own.process.wait(PATIENCE_S) == 0
    assert (own.cgroups(), own.socket.exists(), any(map(is_alive, processes))) == (set(), False, False)


@pytest.mark.parametrize("victim", ["launcher", "supervisor"])
def test_no_job_outlives_the_daemon(start_daemon, victim):
    own = start_daemon()
    _, job = own.client.start()
    processes, cgroups = descendants_of(own.process.pid), own.cgroups()
    if victim == "launcher":
        own.crash()
    else:
        os.kill(own.supervisor(), signal.SIGKILL)
    assert own.process.wait(PATIENCE_S) != 0
    eventually(lambda: not any(map(is_alive, processes)))

    own.start()
    assert [event["type"] for event in own.events(job)] == ["job.accepted", "job.started", "job.lost"]
    assert not any(path.exists() for path in cgroups)


@pytest.mark.parametrize("victim", ["cell maker", "template", "init"])
def test_the_loss_of_a_helper_is_the_sandboxs_fault_and_heals(start_daemon, victim):
    own = start_daemon()
    request, _ = own.client.start()
    for pid in own.helpers()[victim]:
        os.kill(pid, signal.SIGKILL)

    result = own.client.answer(request)
    assert (result["status"], result["stdout"]) == ("sandbox_error", "up\n")
    assert own.client.output_of("print(1)") == "1\n"


@pytest.mark.heavy
def test_jobs_leave_no_fd_process_or_cgroup_behind(start_daemon):
    own = start_daemon(config={"budget": {"cpus": 1}})

    def holdings():
        fds = [len(os.listdir(f"/proc/{pid}/fd")) for pid in (own.process.pid, own.supervisor())]
        return *fds, len(own.cells()), len(descendants_of(own.process.pid))

    eventually(lambda: own.client.call("daemon.stats")["pools"][0]["ready"] == SPARES)
    before = holdings()
    jobs = [
        {"code": "1/0", "outputs": ["*"]},
        {"argv": ["true"], "limits": {"disk_mib": 2}},
        {**SLEEP, "limits": {"wall_s": 0.01}},
    ]
    for request in [own.client.send("job.run", job=job) for job in jobs * 50]:
        assert own.client.answer(request)["status"] != "sandbox_error"
    eventually(lambda: all(map(operator.le, holdings(), before)))
    assert own.client.call("daemon.stats")["finished"] == {"error": 50, "ok": 50, "timeout": 50}


def test_a_second_daemon_leaves_the_first_alone(start_daemon, folder):
    own = start_daemon()
    same_socket = [folder if argument == own.state else argument for argument in own.command()]
    for command, words in ((own.command(), "another sandboxd is using"), (same_socket, "another daemon is serving")):
        second = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
        assert second.returncode == 1
        assert words in second.stderr
    assert own.connect().output_of("print(1)") == "1\n"


def test_a_daemon_that_cannot_keep_core_dumps_off_names_the_cure(folder):
    command = ["prlimit", "--core=0:0", "setpriv", "--bounding-set=-sys_resource", BUILD / "bin/sandboxd"]
    command += ["--socket", folder / "api.sock", "--state-dir", folder / "state", "--image-dir", folder / "images"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
    assert (done.returncode, "needs CAP_SYS_RESOURCE" in done.stderr) == (1, True)
