"""Reward functions for verl's `custom_reward_function`. Its `reward_kwargs` are the arguments of `Grader`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

# Not relative, since verl can also load this file by its path.
from sandboxd.rewards import Grader

# verl's reward loop adds these if a reward model is running too.
_FOR_REWARD_MODELS = ("reward_router_address", "reward_model_tokenizer")


def compute_score(
    data_source: object, solution_str: str, ground_truth: object, extra_info: object = None, **options: object
) -> float:
    return _grader(options).score(solution_str, ground_truth)


async def compute_score_async(
    data_source: object, solution_str: str, ground_truth: object, extra_info: object = None, **options: object
) -> float:
    """For the managers of the reward loop, which await it and so need no thread for each sample."""
    return await _grader(options).score_async(solution_str, ground_truth)


def compute_score_batch(
    data_sources: object,
    solution_strs: Iterable[str],
    ground_truths: Iterable[object],
    extra_infos: object = None,
    **options: object,
) -> list[float]:
    """For the manager `batch`."""
    return _grader(options).score_many(solution_strs, ground_truths)


def _grader(options: dict[str, Any]) -> Grader:
    return Grader(**{name: value for name, value in options.items() if name not in _FOR_REWARD_MODELS})
