"""Whether verdicts are right: HumanEval+'s references must pass, and broken ones must fail as they do in EvalPlus."""

import ast
import json
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from random import Random

from .contestants import Arena
from .humaneval_plus import AMPLE_S, EvalPlus, Task, Verdict, grade, is_miscounted
from .report import print_table

BOUNDS: dict[type[ast.AST], type[ast.AST]] = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
OPERATORS: dict[type[ast.AST], type[ast.AST]] = {
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.Div: ast.FloorDiv,
    ast.FloorDiv: ast.Div,
    ast.Mod: ast.FloorDiv,
    ast.And: ast.Or,
    ast.Or: ast.And,
}
FUNCTIONS = {"min": "max", "max": "min", "all": "any", "any": "all", "sorted": "list", "sum": "len"}
METHODS = {"lower": "upper", "upper": "lower", "swapcase": "upper", "startswith": "endswith"}


Change = Callable[[ast.AST], ast.AST | None]  # gives a node's replacement, if it has one


def off_by_one(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Constant(int(value) | float(value)) if not isinstance(value, bool):
            return ast.Constant(value + 1)
        case ast.Call(ast.Name("len")):
            return ast.BinOp(node, ast.Sub(), ast.Constant(1))
    return BOUNDS[type(node)]() if type(node) in BOUNDS else None


def wrong_operation(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Call(ast.Name(name), arguments, keywords) if name in FUNCTIONS:
            return ast.Call(ast.Name(FUNCTIONS[name]), arguments, keywords)
        case ast.Attribute(value, name) if name in METHODS:
            return ast.Attribute(value, METHODS[name])
    return OPERATORS[type(node)]() if type(node) in OPERATORS else None


def last_item_lost(node: ast.AST) -> ast.AST | None:
    if isinstance(node, ast.Return) and node.value:
        return ast.Return(ast.Subscript(node.value, ast.Slice(upper=ast.Constant(-1))))
    return None


class Mutation(ast.NodeTransformer):
    """Changes one node, by its number among those that can be changed."""

    def __init__(self, change: Change, chosen: int) -> None:
        self.change = change
        self.before = chosen

    def visit(self, node: ast.AST) -> ast.AST:
        if changed := self.change(node):
            self.before -= 1
            if self.before == -1:
                return changed
        return self.generic_visit(node)


def mutate(task: Task) -> str:
    """Makes the subtlest kind of change that the function allows, the same in each run. It may be harmless."""
    tree = ast.parse(task.reference)
    function = [each for each in tree.body if isinstance(each, ast.FunctionDef) and each.name == task.function][-1]
    for change in (off_by_one, wrong_operation, last_item_lost):
        if count := sum(change(node) is not None for node in ast.walk(function)):
            Mutation(change, Random(task.name).randrange(count)).visit(function)
            return ast.unparse(tree)
    raise SystemExit(f"{task.name} has nothing to change")


def kind_of_difference(task: Task, ours: Verdict, theirs: Verdict) -> str:
    """Of the earlier of the two failures, which the other side let pass."""
    if is_miscounted(task, theirs):
        return "EvalPlus fails every find_zero"
    if ours.input is None or (theirs.input is not None and theirs.input < ours.input):
        return "time limit" if theirs.kind == "timeout" else "EvalPlus's time limit, types or tolerance"
    if ours.kind != "wrong":
        return "time limit" if ours.kind in ("timeout", "cpu_limit") else ours.kind
    with suppress(KeyError, ValueError):
        if ours.case and json.loads(ours.case["output"]) == json.loads(task.cases[ours.input]["expect"]):
            return "equal only in Python, as True and 1 are"
    return "tolerance" if task.has_floats else "unexplained"


def describe(verdict: Verdict) -> str:
    return verdict.kind if verdict.input is None else f"{verdict.kind} at input {verdict.input}"


def check(arena: Arena, evalplus: EvalPlus, tasks: list[Task], least_s: float) -> None:
    verdicts = grade(arena, [(task, task.reference) for task in tasks], AMPLE_S, is_exact=True)
    failures = [f"{task.name}: {each}" for task, each in zip(tasks, verdicts, strict=True) if each.kind != "passed"]
    if failures:
        raise SystemExit("references did not pass:\n" + "\n".join(failures))
    inputs = sum(len(task.cases) for task in tasks)
    print(f"All {len(tasks)} references pass all {inputs:,} inputs, with no tolerance.", end="\n\n", flush=True)

    mutants = [(task, mutate(task)) for task in tasks]
    pairs = list(zip(grade(arena, mutants, least_s), evalplus.grade(mutants, least_s), strict=True))
    outcomes = Counter((ours.kind, theirs.kind, ours.input == theirs.input) for ours, theirs in pairs)
    rows = [
        [str(count), ours, theirs, "yes" if same else "no"] for (ours, theirs, same), count in outcomes.most_common()
    ]
    print_table(["Mutants", "sandboxd", "EvalPlus", "The same first failure, or none"], rows)
    differences = [
        [task.name, describe(ours), describe(theirs), kind_of_difference(task, ours, theirs)]
        for task, (ours, theirs) in zip(tasks, pairs, strict=True)
        if ours.input != theirs.input
    ]
    print_table(["Difference", "sandboxd", "EvalPlus", "Kind"], differences)
