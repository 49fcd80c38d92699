"""Ordinary programs work, and are reported truly, on warm and fresh starts."""

import tomllib
from pathlib import Path

import pytest

CASES = tomllib.loads((Path(__file__).parent / "programs.toml").read_text())


def narrowed(actual, expected):
    """`actual` with only the keys that `expected` has."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {key: narrowed(actual.get(key), value) for key, value in expected.items()}
    if isinstance(expected, list) and len(actual) == len(expected):
        return list(map(narrowed, actual, expected))
    return actual


@pytest.mark.parametrize("start", ["warm", "fresh"])
@pytest.mark.parametrize("name", CASES)
def test_program(client, name, start):
    job = CASES[name]["job"]
    policy = job.get("policy", "default") + ("-fresh" if start == "fresh" else "")
    result = client.run(**{**job, "policy": policy})

    assert result["contract"]["start"] == start
    for key, expected in CASES[name]["expect"].items():
        if key.endswith("_has"):
            assert expected in result[key.removesuffix("_has")], result
        else:
            assert narrowed(result[key], expected) == expected, result
