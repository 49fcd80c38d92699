"""A sample of the other files' tests, through a gateway. SANDBOXD_TEST_REMOTE=1 runs all of them that way."""

import pytest
from test_causes import test_a_refusal_has_the_daemons_cause  # noqa: F401
from test_environments import test_a_snapshot_is_saved_started_from_named_and_deleted  # noqa: F401
from test_jobs import (  # noqa: F401
    test_a_submitted_job_can_be_awaited_cancelled_and_deleted,
    test_streamed_pieces_add_up_to_the_result_even_if_a_character_is_split,
    test_threads_and_processes_share_a_client,
)
from test_processes import (  # noqa: F401
    test_a_detached_process_runs_on,
    test_a_process_gives_every_byte_and_then_its_result,
    test_a_process_has_a_terminal_and_takes_signals,
    test_connect_gives_a_socket_with_all_that_the_server_sent,
    test_the_asyncio_client_gives_streams,
)
from test_sessions import (  # noqa: F401
    test_an_error_or_a_cancellation_closes_the_session,
    test_the_code_calls_tools_that_may_use_the_client,
)


@pytest.fixture(autouse=True)
def through_the_gateway(daemon, monkeypatch):
    monkeypatch.setenv("SANDBOXD_SOCKET", daemon.url)
