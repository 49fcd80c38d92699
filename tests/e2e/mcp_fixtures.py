import pytest
from mcp_client import McpClient


@pytest.fixture
def start_mcp(daemon):
    started = []

    def start(*arguments, socket=daemon.socket, **options):
        started.append(McpClient("--socket", socket, *arguments, **options))
        return started[-1]

    yield start
    for client in started:
        client.close()
        client.lines.close()
        client.socket.close()


@pytest.fixture
def mcp(start_mcp):
    return start_mcp()
