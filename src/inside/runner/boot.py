"""What a template or a fresh interpreter runs: boot.py MODE [ARGUMENT...]. See sandboxd_runner.start."""

import gc
import sys

# A writable cell runs whatever Python it has. So every version must be able to compile this file.
if sys.version_info < (3, 10):  # noqa: UP036
    import os
    import struct

    version = sys.version.split()[0].encode()
    os.write(255, struct.pack("II", 86, len(version)) + version)  # lacks_python, in src/wire/frames.h
    sys.exit(127)

# All that the imports make stays, so a collection would find nothing.
was_collecting = gc.isenabled()
gc.disable()
path = sys.path[:]
sys.path.insert(0, "/.sandboxd")
from sandboxd_runner import native, start  # noqa: E402

sys.path[:] = path
gc.freeze()
if was_collecting:
    gc.enable()

# The hook runs once every Python frame is gone, so the job's frames are the only ones on its stack.
sys.excepthook = native.hand_over
raise start.Stages(sys.argv[1], sys.argv[2:])
