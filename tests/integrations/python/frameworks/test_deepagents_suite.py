"""Runs with the deepagents that this langchain-tests was written for. In 0.7, `write` and `glob` have changed."""

import pytest
import sandboxd
from langchain_tests.integration_tests import SandboxIntegrationTests
from sandboxd.integrations.deepagents import SandboxdBackend


class TestLangChainsSandboxSuite(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with sandboxd.Client().session() as session:
            yield SandboxdBackend(session)
