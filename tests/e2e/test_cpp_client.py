"""The C++ client, as another project uses it."""

import re
import shutil
import subprocess

import pytest
from conftest import new_folder
from harness import BUILD, PATIENCE_S, REPOSITORY

PROJECT = """
cmake_minimum_required(VERSION 3.25)
project(consumer CXX)
set(CMAKE_CXX_STANDARD 14)  # the client asks for what it needs
{find}
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE sandboxd::client)
"""
MAIN = """
#include <iostream>
{includes}
int main() try {{
  {statements}
  std::cout << result["stdout"].get<std::string>();
}} catch (const sandboxd::ClientError& error) {{
  std::cout << error.reason() << ": " << error.what();
  std::cerr << error.cause();
}}
"""


def configure(folder, find, *options):
    (snippet,) = re.findall(r"```cpp\n(.*?)```", (REPOSITORY / "docs/reference/integrations.md").read_text(), re.DOTALL)
    includes, statements = snippet.split("\n\n", 1)
    (folder / "main.cpp").write_text(MAIN.format(includes=includes, statements=statements))
    (folder / "CMakeLists.txt").write_text(PROJECT.format(find=find))
    subprocess.run(["cmake", "-G", "Ninja", "-S", folder, "-B", folder / "build", *options], check=True)


@pytest.fixture(scope="module")
def consumer(host):
    """Built from the snippet in the docs, against a prefix that was moved after the install."""
    folder = new_folder()
    subprocess.run(["cmake", "--install", BUILD, "--component", "client", "--prefix", folder / "first"], check=True)
    prefix = (folder / "first").rename(folder / "the prefix")
    configure(folder, "find_package(sandboxd 0.1 REQUIRED)", f"-DCMAKE_PREFIX_PATH={prefix}")
    assert str(REPOSITORY) not in (folder / "build/build.ninja").read_text()
    subprocess.run(["cmake", "--build", folder / "build"], check=True)

    def run(socket, **options):
        environment = {"SANDBOXD_SOCKET": str(socket)}
        return subprocess.check_output(folder / "build/consumer", env=environment, timeout=PATIENCE_S, **options)

    yield run
    shutil.rmtree(folder)


def test_a_project_finds_the_installed_client_and_runs_a_job(consumer, daemon):
    assert consumer(daemon.socket) == b"42\n"


def test_a_missing_daemon_gets_the_cure(consumer, folder):
    assert re.fullmatch(rb"unavailable: .*/none: .*systemctl start sandboxd", consumer(folder / "none"))


def test_an_error_has_a_cause(consumer, folder, capfd):
    consumer(folder / "none")
    assert capfd.readouterr().err.endswith("daemon_unreachable")


def test_a_user_outside_the_group_gets_the_cure(consumer, daemon):
    assert b"join the group sandboxd" in consumer(daemon.socket, user=4001, group=4001, extra_groups=[])


def test_as_a_subdirectory_it_gives_the_same_target_and_adds_only_the_client_to_the_build(folder):
    configure(folder, f'add_subdirectory("{REPOSITORY}" sandboxd EXCLUDE_FROM_ALL)')
    commands = subprocess.check_output(["ninja", "-C", folder / "build", "-t", "commands"], text=True)
    assert "src/clients/cpp/client.cpp" in commands
    assert "src/supervisor" not in commands
