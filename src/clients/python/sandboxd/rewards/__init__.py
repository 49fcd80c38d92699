"""Rewards for code that a model wrote, from tests in the shape of APPS and LiveCodeBench."""

from ._grader import Grader, Options

__all__ = ["Grader", "Options"]
