"""floor.py MODULE...: for each line of JSON source, a bare fork runs it. A NUL follows its output."""

import gc
import json
import os
import sys

for name in sys.argv[1:]:
    __import__(name)
compile("def f(x): return [x]", "", "exec")
gc.collect()
gc.freeze()

for line in sys.stdin:
    if os.fork() == 0:
        exec(json.loads(line), {"__name__": "__main__"})
        sys.stdout.flush()
        os._exit(0)
    os.wait()
    os.write(1, b"\0")
