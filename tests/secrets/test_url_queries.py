"""A token in a git URL's query shows nowhere."""

import socket

import pytest

from tests.secrets.conftest import MARKER, assert_hidden


@pytest.mark.parametrize("query", [f"?private_token={MARKER}", f"?a=1&sig=x%2F{MARKER}", f"#{MARKER}"])
def test_a_query_is_in_no_error_and_no_manifest(offline, query):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unlistening.getsockname()[1]}/shop.git"
        fetched, mistyped, installed, not_installed = (
            offline.run(*command, scheme + place + query, code=1).text
            for command in (["render"], ["install", "--image", "x"])
            for scheme in ("http://", "")
        )
    assert "git fetch failed" in fetched and "use --git-secret" in installed
    assert all(place in each for each in (fetched, mistyped, not_installed))
    assert_hidden(fetched, mistyped, installed, not_installed)
