"""sbx build, through a real daemon. tests/unit/dockerfile_test.cpp has the syntax."""

import io
import json
import os
import shutil
import signal
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import new_daemon
from harness import BUILD, IMAGES, PATIENCE_S, SBX, SHIPPED, sbx

BUILDING = {**SHIPPED["environment"], "image": "python", "callers": {"users": [0, 4321]}}


@pytest.fixture(scope="module")
def builder(host):
    yield from new_daemon({"default": SHIPPED["default"], "environment": BUILDING})


class Project:
    """A context, and the snapshot of its name."""

    def __init__(self, daemon, folder):
        self.daemon = daemon
        self.folder = folder
        self.name = folder.name

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def attempt(self, dockerfile, *options):
        self.write({"Dockerfile": dockerfile})
        return self.daemon.sbx("build", self.folder, "--name", self.name, "--json", *options)

    def build(self, dockerfile, *options):
        done = self.attempt(dockerfile, *options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def failure(self, dockerfile, *options):
        done = self.attempt(dockerfile, *options)
        assert (done.returncode, done.stdout) == (1, ""), done.stderr
        return done.stderr

    def output(self, script):
        return self.daemon.client.output_of(argv=["sh", "-ec", script], policy="environment", **{"from": self.name})

    def listing(self, folder, form="%P"):
        return sorted(self.output(f"find {folder} -mindepth 1 -printf '{form}\\n'").splitlines())


@pytest.fixture
def project(builder, folder):
    return Project(builder, folder)


def snapshots(daemon):
    return {each["id"]: sorted(each["names"]) for each in daemon.client.call("snapshot.list")["snapshots"]}


def accepted_jobs(daemon):
    return sum(event["type"].endswith(".accepted") for event in daemon.events())


def test_a_job_gets_the_files_and_settings_of_the_build(project):
    project.write({"my notes.txt": "noted\n"})
    dockerfile = """\ufeffARG TAG=3.13
FROM python:$TAG-slim
ARG WHO=nobody
ENV GREETING="hello there" \\
    PATH=/opt/bin:$PATH
RUN echo app:x:1234:99::/home/app:/bin/sh >>/etc/passwd && pwd >/started && printf progress
USER app
WORKDIR /srv/app
COPY ["my notes.txt", "."]
COPY --chmod=755 <<EOF /opt/bin/greet
#!/bin/sh
echo "\\$GREETING, $WHO"
EOF
SHELL ["/bin/bash", "-c"]
RUN <<EOF
echo "${WHO^^} $(id -u)" >who
EOF
RUN <<EOF
#!/usr/bin/env python3
open("script", "w").write(open(__file__).readline())
EOF
ENTRYPOINT ["greet"]
CMD now
"""
    done = project.attempt(dockerfile.replace("\n", "\r\n"), "--base=python:3.13-slim=python", "--build-arg=WHO=you")
    assert done.returncode == 0, done.stderr
    assert "progress\n[2/7] WORKDIR /srv/app\n" in done.stderr
    settings = json.loads(done.stdout)["settings"]
    assert (settings["entrypoint"], settings["cmd"]) == (["greet"], ["/bin/bash", "-c", "now"])
    shown = project.output("greet; cat /started my* who script; id -un; stat -c '%n %u:%g' $PWD my*; echo ${WHO-unset}")
    assert shown.splitlines() == [
        *("hello there, you", "/", "noted", "YOU 1234", "#!/usr/bin/env python3"),
        *("app", "/srv/app 1234:99", "my notes.txt 0:0", "unset"),
    ]


def test_only_the_steps_after_a_change_run_again(project):
    dockerfile = "FROM python\nRUN echo 1 >/first\nCOPY data /data\nARG A\nRUN cat /data/a >/last\n"

    def ran(*options):
        return project.build(dockerfile, *options)["ran"]

    project.write({"data/a": "1", ".dockerignore": "**/*.log"})
    first = project.build(dockerfile)
    before = accepted_jobs(project.daemon)
    os.utime(project.folder / "data/a", (1, 1))
    project.write({"data/new.log": "", "elsewhere": ""})
    assert project.build(dockerfile) == {**first, "ran": 0, "cached": 3}
    assert accepted_jobs(project.daemon) == before > 0

    project.write({"data/a": "2"})
    assert (ran(), project.output("cat /last")) == (2, "2")
    (project.folder / "data/a").chmod(0o600)
    assert [ran(), ran("--build-arg", "A=1"), ran("--no-cache"), ran()] == [2, 1, 3, 0]


def test_builds_of_one_name_at_once_each_give_a_snapshot_that_exists(project):
    project.write({"Dockerfile": "FROM python\nRUN sleep 0.1"})
    with ThreadPoolExecutor() as pool:
        runs = pool.map(lambda _: project.daemon.sbx("build", project.folder, "--name", project.name), range(4))
    assert {run.stdout.strip() for run in runs} <= set(snapshots(project.daemon))


def test_a_failure_names_its_line_and_keeps_nothing_of_that_step(project):
    good = "FROM python\nRUN echo kept >/a\n"
    project.build(good)
    before = snapshots(project.daemon)
    for step, options, message in [
        ("RUN echo lost >/a; exit 7", [], "code 7"),
        ("RUN sleep 20", ["--limit", "wall_s=0.2"], "0.2"),
        ("COPY --chown=nemo Dockerfile /", [], 'no user "nemo"'),
        ("COPY --from=python /missing /", [], "/missing: No such file"),
    ]:
        errors = project.failure(f"{good}\n{step}", *options)
        assert "Dockerfile: line 4: " in errors.splitlines()[-1] and message in errors, errors
        assert snapshots(project.daemon) == before
    assert project.daemon.client.call("session.list")["sessions"] == []


def test_ctrl_c_ends_the_step_and_keeps_nothing_of_it(project):
    project.write({"Dockerfile": "FROM python\nRUN echo up; sleep 25"})
    before = snapshots(project.daemon)
    command = [SBX, "build", project.folder, "--name", project.name, "--socket", project.daemon.socket]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "up\n" in iter(process.stderr.readline, "")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE_S) == 130
    assert snapshots(project.daemon) == before


def test_what_cannot_be_built_is_refused_before_any_step(project):
    before = accepted_jobs(project.daemon)
    for line, options, message in [
        ("EXPOSE 80", [], "line 3: EXPOSE only describes an image"),
        ("ADD https://example.com/a /", [], "line 3: only local files"),
        ("COPY missing /", [], "line 3: missing: No such file"),
        ("COPY --from=ubuntu:24.04 a /", [], "line 3: there is no image or snapshot"),
        ("\x1b[2J", [], r'line 3: "\u001b[2J" is not an instruction'),
        ("", ["--policy", "default"], "cannot build"),
        ("", ["--policy", "missing"], "no policy"),
        ("", ["--target", "missing"], "no stage"),
        ("", ["--network", "http://a"], "--network takes"),
        ("", ["--base", "a"], "--base takes"),
    ]:
        assert message in project.failure(f"FROM python\nRUN date\n{line}", *options)
    assert accepted_jobs(project.daemon) == before
    done = project.attempt("FROM python\nEXPOSE 80", "--skip-metadata")
    assert done.returncode == 0 and 'line 2: skipped "EXPOSE 80"' in done.stderr


def test_copy_and_add_follow_dockers_rules(project):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:xz") as archive:
        entry = tarfile.TarInfo("caf\u00e9")
        entry.uid = 5
        archive.addfile(entry)
    project.write(
        {"a.txt": "a", "b.txt": "b", "tree/sub/c": "c", "tree/skip": "", "tree/old/keep": "", "tree/old/x": ""}
    )
    project.write({"pack": packed.getvalue(), "empty.tar.gz": "", "root/bin/tool": "tool"})
    project.write({".dockerignore": "*", "Dockerfile.dockerignore": "tree/skip\ntree/old\n!**/keep"})
    (project.folder / "tree/empty").mkdir(0o700)
    (project.folder / "tree/link").symlink_to("/etc/hostname")
    (project.folder / "alias").symlink_to("/tree/sub/c")
    os.chown(project.folder / "a.txt", 77, 77)
    os.utime(project.folder / "a.txt", (1000, 1000))
    project.build("""FROM python
        COPY tree /t/tree
        COPY --chown=3:4 --chmod=640 *.txt none* alias /t/new/
        COPY a.txt /t/renamed
        COPY ../b.txt /t/tree
        ADD pack /t/unpacked
        ADD empty.tar.gz /t/
        COPY pack /t/
        COPY root /""")
    assert project.listing("/t", "%P %M %U:%G") == [
        "empty.tar.gz -rw-r--r-- 0:0",
        "new drwxr-xr-x 3:4",
        *(f"new/{name} -rw-r----- 3:4" for name in ("a.txt", "alias", "b.txt")),
        "pack -rw-r--r-- 0:0",
        "renamed -rw-r--r-- 0:0",
        "tree drwxr-xr-x 0:0",
        "tree/b.txt -rw-r--r-- 0:0",
        "tree/empty drwx------ 0:0",
        "tree/link lrwxrwxrwx 0:0",
        "tree/old drwxr-xr-x 0:0",
        "tree/old/keep -rw-r--r-- 0:0",
        "tree/sub drwxr-xr-x 0:0",
        "tree/sub/c -rw-r--r-- 0:0",
        "unpacked drwxr-xr-x 0:0",
        "unpacked/caf\u00e9 -rw-r--r-- 5:0",
    ]
    assert project.output("cat /t/new/alias /usr/bin/tool; stat -c %Y /t/renamed") == "ctool1000\n"


def test_no_link_leads_out_of_the_context_or_to_an_ignored_file(builder, folder, secret):
    project = Project(builder, folder / "context")
    project.write({"hidden": "hush", ".dockerignore": "hidden"})
    for name, target in {"absolute": secret, "relative": "../secret", "up": "..", "ignored": "hidden"}.items():
        (project.folder / name).symlink_to(target)
    for source in ("absolute", "relative", "up/secret", "../secret", "rel*", "ignored", "hidden"):
        assert "No such file" in project.failure(f"FROM python\nCOPY {source} /")
    project.build("FROM python\nCOPY . /all")
    assert project.output("grep -r hush /all || readlink /all/relative") == "../secret\n"


def test_stages_and_images_without_a_shell(project):
    project.write({"large": os.urandom(3 << 20)})
    dockerfile = """FROM python AS unused
        RUN false
        FROM python:latest AS maker
        RUN mkdir /out && echo made >/out/a.bin && chown 7:8 /out/a.bin && chmod 4755 /out/a.bin
        FROM scratch AS bare
        WORKDIR /w
        COPY --from=maker /out/*.bin .
        COPY large .
        FROM python
        COPY --from=bare / /got"""
    assert project.build(dockerfile)["ran"] == 5
    assert project.listing("/got/w", "%P %m %U:%G %s") == ["a.bin 4755 7:8 5", f"large 644 0:0 {3 << 20}"]
    assert project.build(dockerfile, "--target", "bare")["ran"] == 0

    on_top = Project(project.daemon, project.folder / "on-top")
    assert on_top.build(f"FROM {project.name}\nENV A=b")["settings"] == {"env": {"A": "b"}, "cwd": "/w"}


def test_an_archive_of_a_whole_system_can_be_added_to_scratch(project):
    with tarfile.open(project.folder / "system.tar", "w") as archive:
        for path in ("/proc", "/sys", "/dev", "/dev/null", "/etc", "/etc/passwd", "/etc/hosts", "/tmp"):
            archive.add(path, recursive=False)
    done = project.attempt("FROM scratch\nADD system.tar /\nFROM python\nCOPY --from=0 /etc/passwd /copied")
    assert done.returncode == 0 and "left out /dev/null" in done.stderr, done.stderr
    assert project.output("cat /copied") == Path("/etc/passwd").read_text()


def test_a_caller_needs_no_privilege(project):
    project.write({"Dockerfile": "FROM debian\nRUN useradd -m dev\nCOPY --chown=dev Dockerfile /a\nRUN stat -c %U /a"})
    program = shutil.copy(BUILD / "libexec/sandboxd/builder", project.folder)
    socket = project.daemon.socket
    command = [program, "build", project.folder, "--name", "mine", "--socket", socket]
    caller = {"user": 4321, "group": socket.stat().st_gid, "extra_groups": []}
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=PATIENCE_S, **caller)
    assert (done.returncode, done.stderr.splitlines()[-1]) == (0, "dev"), done.stderr
    assert done.stdout.startswith("snapshot_")


def test_a_step_reaches_only_the_hosts_that_are_named(start_online, world, folder):
    (world.site / "built.txt").write_text("fetched")
    project = Project(start_online({"environment": BUILDING}), folder)
    fetch = "import urllib.request as r; r.urlretrieve('http://api.example.com/built.txt', '/a')"
    dockerfile = f'FROM python\nRUN python3 -c "{fetch}"'
    assert "403" in project.failure(dockerfile, "--network", "api.example.com:443")
    project.build(dockerfile, "--network", "api.example.com")
    assert project.output("cat /a") == "fetched"


def test_a_private_daemon_keeps_the_cache_in_its_state_folder(folder):
    command = ["build", folder, "-f", "-", "--name", "a", "--standalone", "--image-dir", IMAGES, "--json"]
    assert "needs --state-dir" in sbx(*command).stderr
    runs = [sbx(*command, "--state-dir", folder / "state", input="FROM python\nRUN true") for _ in range(2)]
    assert [json.loads(run.stdout or "{}").get("ran") for run in runs] == [1, 0], runs
