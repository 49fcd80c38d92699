"""Runs cells in ipykernel, for compare_notebooks.py. That starts it on an image's root, with the image's Python.

The cells come on stdin as a JSON list. For each, a line of JSON goes to stdout, shaped like a session's result.
"""

import ast
import importlib
import json
import os
import queue
import re
import signal
import subprocess
import sys
from typing import Any

CONNECTION = "/tmp/connection.json"
NOBODY = 65534
REPR_OF_VALUE = "repr(get_ipython().last_execution_result.result)"


def run_cell(client: Any, kernel: subprocess.Popen[bytes], source: str, wall_s: float) -> dict[str, Any]:  # noqa: ANN401
    result: dict[str, Any] = {"stdout": "", "stderr": "", "exception": None, "value": None, "displays": []}
    request = client.execute(source, allow_stdin=False, stop_on_error=False, user_expressions={"repr": REPR_OF_VALUE})
    while True:
        try:
            message = client.get_iopub_msg(timeout=wall_s)
        except queue.Empty:
            if kernel.poll() is not None:
                raise SystemExit("the kernel has died") from None
            kernel.send_signal(signal.SIGINT)
            continue
        kind, content = message["msg_type"], message["content"]
        if message["parent_header"].get("msg_id") != request:
            continue
        if kind == "status" and content["execution_state"] == "idle":
            break
        if kind == "stream":
            result[content["name"]] += content["text"]
        elif kind == "error":  # the reply lacks one that a magic has caught
            result["exception"] = {"type": content["ename"]}
        elif kind == "execute_result":
            result["value"] = {"data": content["data"]}
        elif kind in ("display_data", "update_display_data") and content["data"]:
            result["displays"].append({"data": content["data"]})
    while (reply := client.get_shell_msg())["parent_header"].get("msg_id") != request:
        pass
    content = reply["content"]
    if content["status"] == "error":  # a UsageError is only here
        result["exception"] = {"type": content["ename"]}
    elif (evaluated := content["user_expressions"]["repr"])["status"] == "ok":
        result["repr"] = ast.literal_eval(evaluated["data"]["text/plain"])
    for payload in content.get("payload", []):
        if payload["source"] == "page":  # of `name?`
            result["stdout"] += payload["data"]["text/plain"] + "\n"
    result["stdout"] = re.sub(r"\x1b\[[\d;]*m", "", result["stdout"]).replace("\r\n", "\n")
    return result


def drive(wall_s: float) -> None:
    jupyter = importlib.import_module("jupyter_client")
    jupyter.write_connection_file(CONNECTION, transport="ipc", ip="/tmp/kernel-socket")
    kernel = subprocess.Popen([sys.executable, __file__, "kernel"], stdin=subprocess.DEVNULL, stdout=sys.stderr)
    try:
        client = jupyter.BlockingKernelClient(connection_file=CONNECTION)
        client.load_connection_file()
        client.start_channels(hb=False)
        client.wait_for_ready(wall_s)
        for source in json.load(sys.stdin):
            print(json.dumps(run_cell(client, kernel, source, wall_s)), flush=True)
    finally:
        kernel.kill()


def main() -> None:
    # Our folder comes last, so that each library that the image has is the one in use.
    sys.path.append(f"{sys.path.pop(0)}/ipykernel")
    if sys.argv[1] == "kernel":
        importlib.import_module("ipykernel.kernelapp").launch_new_instance(argv=["-f", CONNECTION])
        return
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    drive(float(sys.argv[1]))


if __name__ == "__main__":
    main()
