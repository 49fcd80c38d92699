"""The kinds of work in a soak. Each checks how it ends, removes what it stored, and gives a count of what it did."""

import base64
import json
import random
import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from bench.service import Json
from own_daemon import run_batch

from .daemon import KEEPING, RETAIN_S, VOLUME, WRITABLE, Client, Refused

Tally = Counter[str]
Work = Callable[[Client], Tally]

# A job with cases counts only as its cases.
JOBS, CASES = "Jobs without cases", "Cases"
GRADED, SUBMITTED, CANCELLED = "Jobs with cases", "Submitted jobs", "Cancelled jobs"
SESSIONS, ENVIRONMENTS, VOLUME_USES = "Sessions", "Jobs and sessions in environments", "Jobs with a volume"
SNAPSHOTS, SAVED = "Snapshots of a running session", "Snapshots by `save_as`"
FORKS, RESTORES, KEPT = "Forks", "Restores", "Results kept by `keep_results`, read and left to expire"

CLIENTS = 16
AMPLE = {"wall_s": 120}  # for work that is to end by itself, however busy the host is
SLEEPER = {"argv": ["sleep", "600"], "limits": {"wall_s": 900}}
# How many of each in a hundred, and how they must end.
PLAIN_MIX: list[tuple[int, str, Json]] = [
    (66, "ok", {"code": "print(1)"}),
    (4, "ok", {"code": "import time; time.sleep(0.3)", "limits": {"wall_s": 1}}),
    (10, "error", {"code": "1 / 0", "outputs": ["*"], "files": {"a": "b"}}),
    (5, "ok", {"argv": ["sh", "-c", "sleep 9 & cat"], "stdin": "x" * 100_000}),
    (4, "timeout", {"code": "while True: pass", "limits": {"wall_s": 0.002}}),
    (4, "signaled", {"code": "import os; os.abort()"}),
    (3, "error", {"code": "import os; os.chroot('/')"}),
    (2, "ok", {"code": "", "limits": {"disk_mib": 2}}),
    (1, "memory_limit", {"code": "b'x' * (32 << 20)", "limits": {"memory_mib": 16}}),
    (1, "ok", {"code": "print(1)", "policy": "judge"}),
]
# The program of the cases. The first word of its input says how it behaves.
DOUBLER = """
import os
def double(how, number):
    if how == "error": raise ValueError(number)
    if how == "signaled": os.abort()
    while how == "timeout": pass
    return 2 * number + (how == "wrong")
if __name__ == "__main__":
    how, number = input().split()
    print(double(how, int(number)))
"""
SHELL_DOUBLER = "read how number; case $how in error) exit 1;; wrong) echo none;; *) echo $((2 * number));; esac"


def require(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise SystemExit(f"{what}: expected {expected!r}, found {found!r}")


def require_ending(result: Json, **expected: object) -> None:
    if any(result.get(field) != value for field, value in expected.items()):
        raise SystemExit(f"expected {expected}: {json.dumps(result)}")


def in_environment(script: str, **fields: object) -> Json:
    return {"policy": WRITABLE, "argv": ["sh", "-ec", script], **fields}


def shell(client: Client, session: str, script: str, stdout: str = "") -> None:
    result = client.call("session.exec", id=session, argv=["sh", "-ec", script])
    require_ending(result, status="ok", stdout=stdout)


def close(client: Client, session: str) -> None:
    require_ending(client.call("session.close", id=session), status="ok")


def unique_name() -> str:
    return f"soak-{uuid.uuid4().hex}"


def plain_jobs(client: Client) -> Tally:
    hundred = [(status, job) for count, status, job in PLAIN_MIX for _ in range(count)]
    random.shuffle(hundred)
    for (status, _), result in zip(hundred, run_batch(client.path, [job for _, job in hundred]), strict=True):
        require_ending(result, status=status)
    return Counter({JOBS: len(hundred)})


def draw_verdicts(count: int, *failures: str) -> list[str]:
    """Half of the jobs pass every case. In the others, a case gets each of the failures one time in 20."""
    if random.random() < 0.5:
        return ["passed"] * count
    return random.choices([*failures, *["passed"] * (20 - len(failures))], k=count)


def stdin_cases_for(verdicts: list[str]) -> list[Json]:
    return [{"stdin": f"{how} {number}\n", "expect": f"{2 * number}\n"} for number, how in enumerate(verdicts)]


def grade(client: Client, job: Json, verdicts: list[str]) -> Tally:
    result = client.call("job.run", job={"limits": AMPLE, **job})
    if [case["verdict"] for case in result.get("cases") or []] != verdicts:
        raise SystemExit(f"expected the verdicts {verdicts}: {json.dumps(result)}")
    first_failure = next((verdict for verdict in verdicts if verdict != "passed"), "ok")
    require_ending(result, status=first_failure.replace("wrong", "error"), passed=verdicts.count("passed"))
    return Counter({GRADED: 1, CASES: len(verdicts)})


def stdin_cases(client: Client) -> Tally:
    verdicts = draw_verdicts(50, "wrong", "error", "signaled")
    return grade(client, {"code": DOUBLER, "cases": stdin_cases_for(verdicts)}, verdicts)


def call_cases(client: Client) -> Tally:
    verdicts = draw_verdicts(70, "wrong", "error", "signaled")
    cases = [{"call": f"double({how!r}, {number})", "expect": str(2 * number)} for number, how in enumerate(verdicts)]
    return grade(client, {"code": DOUBLER, "cases": cases}, verdicts)


def checked_cases(client: Client) -> Tally:
    """The checker has a second cell."""
    verdicts = draw_verdicts(10, "wrong", "error")
    checker = "def check(input, expected, output): return int(output) == int(expected)"
    job = {"code": DOUBLER, "cases": stdin_cases_for(verdicts), "grading": {"checker": checker}}
    return grade(client, job, verdicts)


def endless_cases(client: Client) -> Tally:
    """With no other case among them, since a busy host could make one of those late too."""
    verdicts = ["timeout"] * 2
    return grade(client, {"code": DOUBLER, "cases": stdin_cases_for(verdicts), "limits": {"wall_s": 0.005}}, verdicts)


def environment_cases(client: Client) -> Tally:
    verdicts = draw_verdicts(20, "wrong", "error")
    job = in_environment(SHELL_DOUBLER, cases=stdin_cases_for(verdicts))
    return grade(client, job, verdicts) + Counter({ENVIRONMENTS: 1})


def submitted_job(client: Client) -> Tally:
    content = unique_name()
    job = {"code": f"open('out', 'w').write({content!r})", "outputs": ["out"], "limits": AMPLE}
    submitted = client.call("job.submit", job=job)["id"]
    require_ending(client.call("job.wait", id=submitted), status="ok")
    artifact = client.call("artifact.read", id=submitted, path="out")["content"]
    found = artifact if isinstance(artifact, str) else base64.b64decode(artifact["base64"]).decode()
    require("a stored artifact", found, content)
    client.call("job.delete", id=submitted)
    return Counter({JOBS: 1, SUBMITTED: 1})


def stored_result(client: Client, job: str) -> Json | None:
    try:
        return client.call("job.wait", id=job)
    except Refused as refusal:
        if refusal.cause != "no_such_job":
            raise
        return None


def kept_result(client: Client) -> Tally:
    """Only the failed job's result is stored. Nothing deletes it, so it must expire."""
    job = {"policy": KEEPING, "limits": AMPLE}
    passed = client.call("job.run", job={**job, "code": ""})
    require_ending(passed, status="ok")
    require("the stored result of a job that ended well", stored_result(client, passed["id"]), None)

    start = time.monotonic()
    failed = client.call("job.run", job={**job, "code": "print('before'); 1 / 0"})
    require_ending(failed, status="error")
    if stored := stored_result(client, failed["id"]):
        require_ending(stored, status="error", stdout="before\n")
    elif time.monotonic() - start < RETAIN_S - 1:  # on a busy host it may have expired, at a whole second
        raise SystemExit(f"a failed job's result was not kept: {json.dumps(failed)}")
    return Counter({JOBS: 2, KEPT: int(stored is not None)})


def cancelled_job(client: Client) -> Tally:
    """It may be queued, starting or running by then."""
    policy = random.choice(["default", "default", WRITABLE])
    submitted = client.call("job.submit", job={**SLEEPER, "policy": policy})["id"]
    if random.random() < 0.5:  # a job that is sent later gives it time to start
        require_ending(client.call("job.run", job={"code": "", "limits": AMPLE}), status="ok")
    require_ending(client.call("job.cancel", id=submitted), status="cancelled", cause="cancelled_by_caller")
    client.call("job.delete", id=submitted)
    return Counter({JOBS: 1, SUBMITTED: 1, CANCELLED: 1})


def plain_session(client: Client) -> Tally:
    session = client.call("session.open", job={"limits": {"memory_mib": 4096}})["id"]
    client.call("session.write", id=session, path="f", content="1")
    for script in ("sleep 600 &", "timeout 0.03 sh -c 'while :; do :; done' &", "sleep 1"):
        require_ending(client.call("session.exec", id=session, argv=["sh", "-c", script], wall_s=2), status="ok")
    require_ending(client.call("session.run", id=session, code="print(open('f').read())"), status="ok", stdout="1\n")
    close(client, session)
    return Counter({SESSIONS: 1})


def environment_job(client: Client) -> Tally:
    """It must not see what an earlier one changed."""
    script = "test ! -e /mark; head -c 256K /dev/urandom >/mark; rm /etc/debian_version; sleep 600 & id -u"
    require_ending(client.call("job.run", job=in_environment(script)), status="ok", stdout="0\n")
    return Counter({JOBS: 1, ENVIRONMENTS: 1})


def branching_session(client: Client) -> Tally:
    """A fork and a restore each have the files of their snapshot. One snapshot is deleted while a cell stands on it."""
    session = client.call("session.open", job={"policy": WRITABLE})["id"]
    shell(client, session, "echo first >/state; sleep 600 &")
    first = client.call("session.snapshot", id=session)["snapshot"]
    shell(client, session, "echo lost >>/state")
    fork = client.call("session.fork", id=session, snapshot=first)["id"]
    shell(client, fork, "cat /state; echo second >>/state", "first\n")
    second = client.call("session.snapshot", id=fork, name=unique_name())["snapshot"]
    client.call("snapshot.delete", snapshot=first)
    close(client, fork)
    client.call("session.restore", id=session, snapshot=second)
    client.call("snapshot.delete", snapshot=second)
    shell(client, session, "cat /state", "first\nsecond\n")
    close(client, session)
    return Counter({SESSIONS: 2, ENVIRONMENTS: 2, SNAPSHOTS: 2, FORKS: 1, RESTORES: 1})


def saved_job(client: Client) -> Tally:
    name = unique_name()
    require_ending(client.call("job.run", job=in_environment(f"echo {name} >/state", save_as=name)), status="ok")
    reader = {**in_environment("cat /state"), "from": name}
    require_ending(client.call("job.run", job=reader), status="ok", stdout=f"{name}\n")
    require_ending(client.call("snapshot.delete", snapshot=name), deleted=True)
    return Counter({JOBS: 2, ENVIRONMENTS: 2, SAVED: 1})


def volume_jobs(client: Client) -> Tally:
    """One job leaves a file, and the next finds and removes it. Those of other clients wait for the volume."""
    policy, name = random.choice(["default", WRITABLE]), unique_name()
    path = f"/volumes/{VOLUME}/{name}"
    for script, stdout in ((f"echo {name} >{path}", ""), (f"cat {path}; rm {path}", f"{name}\n")):
        job = {"policy": policy, "argv": ["sh", "-ec", script], "volumes": [VOLUME], "limits": AMPLE}
        require_ending(client.call("job.run", job=job), status="ok", stdout=stdout)
    return Counter({JOBS: 2, VOLUME_USES: 2, ENVIRONMENTS: 2 * (policy == WRITABLE)})


# How often each kind comes in one deck, which has about 1,000 jobs and cases.
DECK: dict[Work, int] = {
    plain_jobs: 1,
    stdin_cases: 10,
    call_cases: 5,
    checked_cases: 1,
    endless_cases: 1,
    environment_cases: 1,
    submitted_job: 4,
    kept_result: 3,
    cancelled_job: 3,
    plain_session: 2,
    environment_job: 2,
    branching_session: 1,
    saved_job: 1,
    volume_jobs: 1,
}


def total(tally: Tally) -> int:
    return tally[JOBS] + tally[CASES]


def work_until(path: str, tally: Tally, goal: int) -> None:
    """Has the clients work through shuffled decks, at least one, until the tally has `goal` jobs and cases."""
    lock, failed = threading.Lock(), threading.Event()

    def shuffled_deck() -> list[Work]:
        return random.sample(list(DECK), counts=list(DECK.values()), k=sum(DECK.values()))

    deck = shuffled_deck()

    def draw(done: Tally) -> Work | None:
        with lock:
            tally.update(done)
            if not deck and total(tally) < goal:
                deck.extend(shuffled_deck())
            return deck.pop() if deck and not failed.is_set() else None

    def serve() -> None:
        done: Tally = Counter()
        try:
            with closing(Client(path)) as client:
                while work := draw(done):
                    done = work(client)
        except BaseException:
            failed.set()
            raise

    with ThreadPoolExecutor(CLIENTS) as threads:
        try:
            for each in [threads.submit(serve) for _ in range(CLIENTS)]:
                each.result()
        finally:
            failed.set()  # or Ctrl-C would wait for the whole round
