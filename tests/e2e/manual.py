"""Runs the code blocks of a page of the manual as they are printed, in order, against a real daemon.

Each page gets what looks like a fresh installation, in mount and network namespaces of its own:

- A daemon runs with no options, so it has the shipped policies, /etc/sandboxd, /var/lib/sandboxd and the usual socket.
  The page may write to /etc and /var/lib, and listen on any port. The host sees none of that.
- `sbx` is on the PATH, and `sudo` runs its command as it is. `python3` can import the client, `sandboxd`.
- The working folder stands for a clone: it has build/, src/, policies/, and a copy of docs/examples/.
- Only the image `python` is there. `sudo sbx image build NAME...` gives the page other shipped images at once, from
  the tests' own. So a page fails if it does not tell its reader to build an image that it needs.
- An image of the page's own is really built, in memory, where only an image without layers is sure to work.

What a block means depends on its language:

    console   `$ command`, and then all that the command prints, stdout and stderr together. A command goes on for as
              many lines as bash needs, as after a backslash or in a here-document, with no prompt on those lines. It
              must exit with 0, or have the comment `# exits with N`.
    sh        Commands that must all succeed. They share one shell with the console blocks.
    python    Code that must not raise. The blocks of a page share one interpreter, which starts with the working
              folder and the exported variables that the shell has at the first of them.
    text      After a sh or python block, with no heading between them: all that this block prints.
    json, ... Not run. A block with no language, or with another name for a shell or for Python, is an error.

In expected output, `...` stands for any text within a line, and a line of only `...` for any number of lines. Blank
lines, and the number of spaces between words, do not count.

An HTML comment on the line before a block changes how it is treated:

    <!-- not run: REASON -->   The block cannot run in CI. Keep these few.
    <!-- file: PATH -->        The block is saved there and not run, as the page tells its reader to do.
    <!-- figures vary -->      In the block's output, a word with a digit stands for any word with a digit.

And these count anywhere in a page:

    <!-- needs gVisor -->           The page's test has the mark `tiers`.
    <!-- needs package mirrors -->  The page has the host's network, so it must not listen on a fixed port.
"""

import contextlib
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import textwrap
from dataclasses import dataclass

from harness import BUILD, IMAGES, PATIENCE_S, REPOSITORY, eventually

SHIPPED_IMAGES = sorted(path.stem for path in (REPOSITORY / "policies/images").glob("*.json"))
FENCE = re.compile(
    r"^(?: *<!-- (?P<note>[^\n]*) -->\n+)?(?P<indent> *)```(?P<language>\w*)\n(?P<body>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
AMBIGUOUS_LANGUAGES = {"", "bash", "shell", "py", "python3", "pycon"}
STEP_PATIENCE_S = 3 * PATIENCE_S  # a step may build an image

# Its argument is the page's folder.
SET_UP = r"""
folder=$1
# Every daemon on the host takes its uids through this one file.
mkdir -p /run/sandboxd
(umask 077; touch /run/sandboxd/uids.lock "$folder/run/uids.lock")
mount --bind /run/sandboxd/uids.lock "$folder/run/uids.lock"
mount --rbind "$folder/run" /run/sandboxd

mount -t tmpfs none "$folder/scratch"
cd "$folder/scratch"
cp -a /etc etc
rm -rf etc/sandboxd
mount --bind etc /etc
mkdir upper work
mount -t overlay -o lowerdir=/var/lib,upperdir=upper,workdir=work none /var/lib
mkdir -p /var/lib/sandboxd
mount --bind "$folder/state" /var/lib/sandboxd

# To remove a built image from a disk can take longer than to build it.
mount --mkdir -t tmpfs -o mode=755 none /var/lib/sandboxd/images
mkdir -m 700 /var/lib/sandboxd/images/.layers
"$folder/bin/sudo" sbx image build python
echo ready
exec cat
"""

SUDO = r"""#!/bin/bash
if [[ ${{1##*/}} == sbx && "${{*:2}}" =~ ^image\ build(\ ({names}))+$ ]]; then
  set -e
  shopt -s nullglob
  cd {images}
  own=/var/lib/sandboxd/images
  for name in "${{@:4}}"; do
    for part in $(realpath --relative-to=. "$name" "$name"/layers/* "$name"/read_only/*); do
      [[ -e $own/$part ]] || mount --mkdir --bind --read-only "$part" "$own/$part"
    done
    # The daemon watches for the rename with which a build ends.
    cp -P "$name" "$own/.name"
    mv -T "$own/.name" "$own/$name"
  done
  # A reader is slower than the daemon's own reload, but the page's next command is not.
  [[ ! -S /run/sandboxd/api.sock ]] || "$1" reload &>/dev/null || true
  exit
fi
exec env "$@"
"""

# Each of these reads a line with the path of a step's code, runs that, and answers with a line that has its status.
BASH_LOOP = r"""
exec {steps}<&0 {statuses}>&1 </dev/null
while read -r -u "$steps" step_file; do
  source "$step_file" >"$step_file.out" 2>&1
  echo $? >&"$statuses"
  set +e
done
"""
PYTHON_LOOP = r"""
import os, sys, traceback, types
statuses = os.dup(1)
sys.modules["loop"], sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
for line in sys.stdin:
    path, status = line.strip(), 0
    with open(path + ".out", "w") as out, open(path) as code:
        os.dup2(out.fileno(), 1), os.dup2(out.fileno(), 2)
        try:
            exec(compile(code.read(), path, "exec"), vars(sys.modules["__main__"]))
        except Exception:
            traceback.print_exc()
            status = 1
    os.write(statuses, b"%d\n" % status)
"""


class PageIsWrong(AssertionError):
    pass


@dataclass
class Step:
    line: int
    language: str  # "sh" or "python"
    code: str
    status: int = 0
    output: str | None = None  # any will do
    figures_vary: bool = False


def is_whole_command(text):
    checked = subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True, check=False)
    return not text.endswith("\\\n") and not checked.stderr


def console_steps(body, first_line, figures_vary):
    lines = body.splitlines(keepends=True)
    steps, index = [], 0
    while index < len(lines):
        start = index
        if not lines[index].startswith("$ "):
            raise PageIsWrong(f"line {first_line + index}: a console block starts with `$ `")
        code, output = lines[index][2:], ""
        index += 1
        while index < len(lines) and not is_whole_command(code):
            code += lines[index]
            index += 1
        while index < len(lines) and not lines[index].startswith("$ "):
            output += lines[index]
            index += 1
        status = re.search(r"# exits with (\d+)", code)
        steps.append(Step(first_line + start, "sh", code, int(status[1]) if status else 0, output, figures_vary))
    return steps


def steps_of(page):
    steps, printer, previous_end = [], None, 0
    for block in FENCE.finditer(page):
        note, language, body = block["note"] or "", block["language"], textwrap.dedent(block["body"])
        line = page.count("\n", 0, block.start("body")) + 1
        if re.search(r"^#+ ", page[previous_end : block.start()], re.MULTILINE):
            printer = None
        previous, printer, previous_end = printer, None, block.end()
        if note.startswith("not run: "):
            continue
        if note.startswith("file: "):
            path = shlex.quote(note.removeprefix("file: "))
            steps.append(Step(line, "sh", f'mkdir -p "$(dirname {path})" && printf %s {shlex.quote(body)} >{path}\n'))
        elif language == "console":
            steps += console_steps(body, line, note == "figures vary")
        elif language in ("sh", "python"):
            printer = Step(line, language, f"set -e\n{body}" if language == "sh" else body)
            steps.append(printer)
        elif language == "text" and previous:
            previous.output, previous.figures_vary = body, note == "figures vary"
        elif language in AMBIGUOUS_LANGUAGES:
            raise PageIsWrong(f"line {line}: call the block console, sh, python or text, not '{language}'")
    return steps


def matches(expected, printed, figures_vary=False):
    def lines_of(text):
        return [line.split() for line in text.splitlines() if line.strip()]

    def pattern_of_word(word):
        if figures_vary and "..." not in word and re.search(r"\d", word):
            return r"(?:(?=\S*\d)\S+|[a-f]{8})"  # a short id may happen to have no digit
        return ".*".join(map(re.escape, word.split("...")))

    def pattern_of_line(words):
        return r"(?:.*\n)*" if words == ["..."] else " ".join(map(pattern_of_word, words)) + "\n"

    printed = re.sub(r"; it was slowed to [^)]*\)", "", printed)  # as any busy job can be, if its host stalls
    pattern = "".join(map(pattern_of_line, lines_of(expected)))
    return bool(re.fullmatch(pattern, "".join(" ".join(words) + "\n" for words in lines_of(printed))))


class Installation:
    """The namespaces, the daemon, the shell and the interpreter of one page."""

    def __init__(self, folder, cleanup, has_network):
        self.folder = folder
        self.cleanup = cleanup
        self.interpreters = {}
        self.lay_out()
        self.enter = self.make_namespaces(has_network)
        unwanted = re.compile("SANDBOXD_.*" if has_network else "SANDBOXD_.*|.*_proxy", re.IGNORECASE)
        variables = {
            **{name: value for name, value in os.environ.items() if not unwanted.fullmatch(name)},
            "PATH": f"{folder}/bin:{BUILD}/bin:{os.environ['PATH']}",
            "PYTHONPATH": str(REPOSITORY / "src/clients/python"),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PWD": str(folder / "clone"),
        }
        self.start_daemon(variables)
        self.interpreters["sh"] = self.start(["bash", "-c", BASH_LOOP], variables)

    def lay_out(self):
        for name in ("bin", "clone", "run", "scratch", "state", "steps"):
            (self.folder / name).mkdir()
        sudo = self.folder / "bin/sudo"
        sudo.write_text(SUDO.format(names="|".join(SHIPPED_IMAGES), images=shlex.quote(str(IMAGES))))
        sudo.chmod(0o755)
        (self.folder / "bin/python3").symlink_to("/usr/bin/python3")
        clone = self.folder / "clone"
        shutil.copytree(REPOSITORY / "docs/examples", clone / "docs/examples")
        (clone / "build").symlink_to(BUILD)
        for name in ("src", "policies"):
            (clone / name).symlink_to(REPOSITORY / name)

    def make_namespaces(self, has_network):
        """Gives the words that run a command in them."""
        kinds, script = (["--mount"], SET_UP) if has_network else (["--mount", "--net"], "ip link set lo up" + SET_UP)
        command = ["unshare", *kinds, "bash", "-ec", script, "-", self.folder]
        holder = self.cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline() == b"ready\n"
        return ["nsenter", f"--target={holder.pid}", *kinds]

    def start_daemon(self, variables):
        log = self.folder / "log"
        with log.open("w") as stream:
            daemon = subprocess.Popen([*self.enter, BUILD / "bin/sandboxd"], stderr=stream, env=variables)

        def has_stopped():
            daemon.terminate()  # a second signal cancels what still runs
            return daemon.poll() is not None

        self.cleanup.callback(eventually, has_stopped)
        eventually(lambda: "serving on" in log.read_text() or daemon.poll() is not None)
        assert daemon.poll() is None, log.read_text()

    def start(self, command, variables):
        process = subprocess.Popen(
            [*self.enter, "env", f"--chdir={variables['PWD']}", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=variables,
            start_new_session=True,
        )
        self.cleanup.enter_context(process)
        self.cleanup.callback(os.killpg, process.pid, signal.SIGKILL)  # with what the page left in the background
        return process

    def run(self, language, code):
        """Gives the exit status, or None if there is none in time, and what the code printed."""
        if language not in self.interpreters:
            exported = dict(entry.split("=", 1) for entry in self.run("sh", "env -0")[1].split("\0")[:-1])
            self.interpreters[language] = self.start(["python3", "-uc", PYTHON_LOOP], exported)
        interpreter = self.interpreters[language]
        path = self.folder / "steps" / str(len(list((self.folder / "steps").iterdir())))
        path.write_text(code)
        interpreter.stdin.write(f"{path}\n".encode())
        # Under `set -e` a failure ends the shell, and a process in the background may keep its pipe open.
        ended = os.pidfd_open(interpreter.pid)
        ready = select.select([interpreter.stdout, ended], [], [], STEP_PATIENCE_S)[0]
        os.close(ended)
        answer = interpreter.stdout.readline() if interpreter.stdout in ready else b""
        status = int(answer) if answer else None
        if ready and not answer:
            status = os.waitid(os.P_PID, interpreter.pid, os.WEXITED | os.WNOWAIT).si_status
        return status, path.with_suffix(".out").read_text(errors="replace")


def run_page(page, folder):
    """Raises PageIsWrong at the first step that does not do what the page says."""
    steps = steps_of(page)
    if not steps:
        raise PageIsWrong("the page has nothing to run")
    with contextlib.ExitStack() as cleanup:
        installation = Installation(folder, cleanup, has_network="<!-- needs package mirrors -->" in page)
        for step in steps:
            status, printed = installation.run(step.language, step.code)
            if status != step.status:
                problem = "it did not end" if status is None else f"it exited with {status}, not {step.status}"
            elif step.output is not None and not matches(step.output, printed, step.figures_vary):
                problem = f"the page expects:\n{step.output}"
            else:
                continue
            raise PageIsWrong(f"line {step.line}:\n{step.code}\n{problem}\nIt printed:\n{printed}")
