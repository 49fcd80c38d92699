"""A tree of files as a dict, with random edits that are also given as lines for a shell."""

import hashlib
from typing import NamedTuple

from harness import TIER

# A part of the image with several levels, so that edits also hide, change and rename what the image has.
TOP = "/usr/lib/python3.11/xml"
LOOK = f"""cd {TOP}; find . -printf '%p|%y|%m|%U:%G|%Ts|%l\\n'; echo; find . -type f -exec md5sum {{}} +"""


class Entry(NamedTuple):
    kind: str
    mode: str
    owner: str
    time: int
    content: str  # a file's hash, or a link's target


def parse(printed):
    listing, _, sums = printed.partition("\n\n")
    hashes = {path: digest for digest, path in map(str.split, sums.splitlines())}
    rows = (line.split("|") for line in listing.splitlines())
    return {
        path: Entry(kind, mode, owner, int(time), hashes.get(path, to)) for path, kind, mode, owner, time, to in rows
    }


def within(tree, top):
    return [path for path in tree if path == top or path.startswith(top + "/")]


def edit(tree, chance):
    """Changes `tree`, and gives the commands that do the same."""
    number = chance.randrange(10**9)
    digest = hashlib.md5(f"{number}\n".encode()).hexdigest()
    old = chance.choice(sorted(tree))
    folder = chance.choice(sorted(path for path, entry in tree.items() if entry.kind == "d"))
    new = f"{folder}/{chance.choice('abcd')}"
    action = chance.choice(["write", "file", "folder", "link", "fifo", "mode", "owner", "remove", "move", "move"])
    if action == "fifo" and TIER == "gvisor":  # which keeps a FIFO in its memory, not on the disk
        action = "file"
    touched = {old}
    if action == "write" and tree[old].kind == "f":
        command, tree[old] = f"echo {number} >{old}", tree[old]._replace(content=digest)
    elif action == "mode" and tree[old].kind != "l":
        mode = chance.choice(["700", "755", "1777"])
        command, tree[old] = f"chmod {mode} {old}", tree[old]._replace(mode=mode)
    elif action == "owner":
        owner = f"{number % 60000}:{number % 7}"
        command, tree[old] = f"chown -h {owner} {old}", tree[old]._replace(owner=owner)
    elif action == "remove" and old != ".":
        command, touched = f"rm -r {old}", {old.rpartition("/")[0]}
        for path in within(tree, old):
            del tree[path]
    else:
        moves = action == "move" and new not in within({new: None}, old) and old not in within(tree, new)
        command, touched = f"rm -rf {new}; ", {new, folder}
        for path in within(tree, new):
            del tree[path]
        if moves:
            command += f"mv {old} {new}"
            touched.add(old.rpartition("/")[0])
            tree.update({new + path.removeprefix(old): tree.pop(path) for path in within(tree, old)})
        else:
            made, tree[new] = {
                "folder": (f"mkdir {new}", Entry("d", "755", "0:0", 0, "")),
                "link": (f"ln -s to{number} {new}", Entry("l", "777", "0:0", 0, f"to{number}")),
                "fifo": (f"mkfifo {new}", Entry("p", "644", "0:0", 0, "")),
            }.get(action, (f"echo {number} >{new}", Entry("f", "644", "0:0", 0, digest)))
            command += made
    for path in touched:
        tree[path] = tree[path]._replace(time=number)
    return f"{command}; touch -h -d @{number} {' '.join(sorted(touched))}"


def edits(tree, chance, count):
    return f"cd {TOP}; " + "; ".join(edit(tree, chance) for _ in range(count))
