"""Inspect's own checks of a sandbox. Three of them sleep for 16 s in all, so they run side by side."""

import asyncio

import pytest
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox import self_check
from sandboxd.integrations.inspect_ai import SandboxdEnvironment
from support import write_files

SESSIONS = 3
AS_ANOTHER_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}
OF_A_FILES_MODE = {
    "test_read_file_not_allowed",
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}


async def errors_under(config):
    """Gives each check's exception, or None."""
    names, errors = iter(self_check.__all__), {}

    async def run_in_one_session():
        environments = await SandboxdEnvironment.sample_init("task", config, {})
        try:
            assert (await environments["default"].exec(["ps"])).success  # or two checks could not fail
            for name in names:
                check = getattr(self_check, name)(environments["default"])
                (errors[name],) = await asyncio.gather(check, return_exceptions=True)
        finally:
            await SandboxdEnvironment.sample_cleanup("task", config, environments, False)

    await asyncio.gather(*(run_in_one_session() for _ in range(SESSIONS)))
    assert errors.keys() == set(self_check.__all__)
    return errors


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    """For each kind of sandbox, the exceptions of the checks that failed."""
    dockerfile = "FROM debian\nRUN useradd -m ada\nWORKDIR /home/ada\n"
    compose = "services: {default: {build: ., user: ada}}"
    files = {"Dockerfile": dockerfile, "ada.Dockerfile": f"{dockerfile}USER ada\n", "compose.yaml": compose}
    folder = write_files(tmp_path_factory.mktemp("task"), files)
    configs = {"read-only": "agent"} | {name: str(folder / name) for name in files}

    async def main():
        return await asyncio.gather(*map(errors_under, configs.values()))

    results = zip(configs, asyncio.run(main()), strict=True)
    return {kind: {name: error for name, error in errors.items() if error} for kind, errors in results}


@pytest.mark.parametrize("file", ["ada.Dockerfile", "compose.yaml"])
def test_all_pass_for_a_user_of_the_image(failures, file):
    assert failures[file] == {}


def test_root_fails_only_those_that_expect_a_files_mode_to_stop_it(failures):
    assert failures["Dockerfile"].keys() == OF_A_FILES_MODE, failures["Dockerfile"]


def test_a_read_only_cell_passes_all_but_refuses_another_user_in_inspects_terms(failures):
    kinds = {name: type(error) for name, error in failures["read-only"].items()}
    assert kinds == dict.fromkeys(AS_ANOTHER_USER, SandboxUserUnsupportedError), failures["read-only"]
