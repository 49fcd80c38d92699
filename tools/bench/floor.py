"""floor.py MODULE...: for each line of JSON [source, stdin], a bare fork runs the source. A NUL follows its output."""

import functools
import gc
import json
import os
import sys
from types import CodeType


@functools.cache
def compile_once(source: str) -> CodeType:
    return compile(source, "main", "exec")


for name in sys.argv[1:]:
    __import__(name)
compile("def f(x): return [x]", "", "exec")
gc.collect()
gc.freeze()

for line in os.fdopen(os.dup(0)):
    code, stdin = json.loads(line)
    if stdin:
        code = compile_once(code)  # the cases of a program can share that
    if os.fork() == 0:
        if stdin:
            os.dup2(os.memfd_create("stdin"), 0)
            os.pwrite(0, stdin.encode(), 0)
        exec(code, {"__name__": "__main__"})
        sys.stdout.flush()
        os._exit(0)
    os.wait()
    os.write(1, b"\0")
