"""The shipped policy and image `grading`."""

from harness import SHIPPED, hit_besides_cpus

SOLVER = """
import numpy, pytest, scipy.sparse.csgraph, sortedcontainers, sympy
print(scipy.sparse.csgraph.shortest_path(numpy.array([[0, 2], [0, 0]]))[0, 1], sympy.isprime(97))
"""


def test_the_image_has_what_solutions_import_and_the_policy_starts_warm(client):
    result = client.run(SOLVER, policy="grading")
    assert (result["stdout"], result["contract"]["start"]) == ("2.0 True\n", "warm"), result
    assert client.run("import sys; print('numpy' in sys.modules)", policy="grading")["stdout"] == "False\n"


def test_the_image_compiles_cpp(client):
    source = '#include <cstdio>\nint main() { std::puts("built"); }'
    job = {"argv": ["sh", "-c", "g++ a.cpp && ./a.out"], "files": {"a.cpp": source}, "policy": "grading"}
    assert client.call("job.run", job=job)["stdout"] == "built\n"


def test_a_large_list_and_a_long_answer_need_no_limits_of_their_own(client):
    code = "held = [0] * (600 << 17)\nprint('\\n'.join(str(10**9 + i) for i in range(200_000)))"
    result = client.run(code, policy="grading")
    assert (result["status"], len(result["stdout"]), hit_besides_cpus(result)) == ("ok", 2_200_000, [])


def test_a_host_that_has_not_built_the_image_is_healthy(start_daemon):
    own = start_daemon({"default": SHIPPED["default"], "grading": {**SHIPPED["grading"], "image": "unbuilt"}})
    doctor = own.sbx("doctor")
    assert (doctor.returncode, "sbx image build unbuilt" in doctor.stdout) == (0, True), doctor.stdout
    assert own.client.run("")["status"] == "ok"
