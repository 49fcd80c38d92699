"""Stands ahead of pip in a session with `installs`: it has the wheels fetched, and then becomes pip.

pip itself does the installing, so its options, messages and records are the usual ones.
"""

import os
import runpy
import sys

# As pip does, so that no file of the user's stands in for a module.
if __name__ == "__main__" and sys.path[0] in ("", os.getcwd()):
    del sys.path[0]
sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
sys.modules.pop("pip", None)
__import__("pip")  # which whoever has imported this file gets in its place
if "install" in sys.argv and os.path.basename(sys.argv[0]).startswith("pip"):
    place = sys.argv.index("install") + 1
    sys.argv[place:place] = runpy.run_path("/.sandboxd/fetch_wheels.py")["OPTIONS"]
if __name__ == "__main__":
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
