"""Jobs back to back through `sbx serve`, beside the local socket."""

import http.client
import json
import re
import statistics
import subprocess
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

from own_daemon import BIN

from .contestants import WARM, Arena, Run, warm
from .report import Targets, figure, percentile, print_table, times
from .service import Json, stdout_of
from .sustained import CORES, one_round, print_one


def start_gateway(stack: ExitStack, *options: str) -> int:
    """Gives its port."""
    command = [str(BIN / "sbx"), "serve", "--listen", "0", *options]
    process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={}))
    stack.callback(process.terminate)
    said = ""
    for line in process.stderr or ():
        if url := re.search(r"https?://\S+:(\d+)$", line):
            return int(url[1])
        said += line
    raise SystemExit(f"sbx serve did not start: {said}")


def post(connection: http.client.HTTPConnection, path: str, body: Json) -> Json:
    connection.request("POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"})
    response = connection.getresponse()
    answer = json.load(response)
    if response.status != 200:
        raise SystemExit(f"the gateway refused a request: {answer['error']['message']}")
    return dict(answer)


def jobs_route(port: int, _: Arena, stack: ExitStack) -> Run:
    connection = stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", port)))
    return lambda code: stdout_of(post(connection, "/v1/jobs", {"code": code}))


def run_code_route(port: int, _: Arena, __: ExitStack) -> Run:
    """With a new connection for each job, as verl has."""

    def run(code: str) -> str:
        with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            return str(post(connection, "/run_code", {"code": code, "language": "python"})["run_result"]["stdout"])

    return run


def measure(arena: Arena, targets: Targets, turns: int) -> None:
    routes = {"`POST /v1/jobs`": jobs_route, "`POST /run_code`": run_code_route}
    rounds = defaultdict(list)
    with ExitStack() as stack:
        port = start_gateway(stack, "--socket", arena.service.path, "--policy", arena.policy)
        ways: dict[str, Callable[[Arena, ExitStack], Run]] = {WARM: warm}
        ways |= {name: partial(route, port) for name, route in routes.items()}
        for name in list(ways) * turns:
            rounds[name].append(one_round(arena.service, partial(print_one, ways[name], arena)))
    rates = {name: statistics.median(rate for rate, _, _ in each) for name, each in rounds.items()}
    rows = []
    for name, each in rounds.items():
        cpu_ms = statistics.median(ms for _, ms, _ in each)
        p50 = percentile([ms for _, _, some in each for ms in some], 0.5)
        label = "The local socket" if name == WARM else name
        rows.append([label, *map(figure, (rates[name], cpu_ms, p50)), times(rates[name] / rates[WARM])])
    header = ["Jobs a second", "CPU for each, ms", "p50, ms", "Against the socket"]
    print_table([f"`print(1)`, sustained by {2 * CORES} clients", *header], rows)
    for name in routes:
        targets.at_least(f"{name}, sustained, against the socket", rates[name] / rates[WARM], 0.8)
