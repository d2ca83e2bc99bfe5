"""Requirements and ranks: expressions over the attributes of a job and of a site.

A requirement says whether a job may run at a site, and a rank says how much the job wants the site.
A missing attribute, or a value of the wrong type, makes an expression undefined. An undefined
requirement does not match, and an undefined rank is 0.
"""

import ast
from collections.abc import Mapping
from functools import cache

from simpleeval import EvalWithCompoundTypes, InvalidExpression

from .job import PLAIN, Job
from .timebase import SECOND

Facts = Mapping[str, object]
MAX_CHARACTERS = 1000
JOB_FACTS = ("cpus", "estimate", "memory", "disk", "user", "queue", "priority", "gpus", "nodes")
_ALLOWED = (
    ast.Expression,
    ast.Constant,
    ast.List,
    ast.Tuple,
    ast.Load,
    ast.IfExp,
    ast.BoolOp,
    ast.And,
    ast.Or,
    ast.UnaryOp,
    ast.Not,
    ast.USub,
    ast.UAdd,
    ast.BinOp,
    ast.Add,
    ast.Sub,
    ast.Mult,
    ast.Div,
    ast.Compare,
    ast.Eq,
    ast.NotEq,
    ast.Lt,
    ast.LtE,
    ast.Gt,
    ast.GtE,
    ast.In,
    ast.NotIn,
)
_FLAGS = {"true": True, "false": False}
_UNDEFINED = (KeyError, TypeError, ArithmeticError, InvalidExpression)
_EXAMPLE = "write like site.os == 'linux' and job.cpus <= 8"


@cache
def parse(text: str) -> ast.expr:
    """Parse and check an expression. A bad expression raises ValueError with the cause."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"an expression has at most {MAX_CHARACTERS:,} characters")
    try:
        tree = ast.parse(" ".join(text.splitlines()).strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(f"{text!r} is not an expression: {_EXAMPLE}") from None
    _check(tree, text, depth=0)
    return tree.body


def _check(node: ast.AST, text: str, depth: int) -> None:
    match node:
        case ast.Attribute(ast.Name("job"), name) if name not in JOB_FACTS:
            raise ValueError(f"{text!r}: a job has no {name}, only {', '.join(JOB_FACTS)}")
        case ast.Attribute(ast.Name("job" | "site")) | ast.Name("true" | "false"):
            return
        case ast.Name(name):
            raise ValueError(f"{text!r}: write site.{name} or job.{name}, or put text in quotes")
        case ast.BinOp(left, ast.Mult(), right) if _may_be_a_list(left) or _may_be_a_list(right):
            raise ValueError(f"{text!r} multiplies a list, which could grow without bound")
    if not isinstance(node, _ALLOWED) or depth > 50:
        raise ValueError(f"{text!r} has more than comparisons and arithmetic: {_EXAMPLE}")
    for child in ast.iter_child_nodes(node):
        _check(child, text, depth + 1)


def _may_be_a_list(node: ast.AST) -> bool:
    match node:
        case ast.BinOp(left=one, right=other) | ast.IfExp(body=one, orelse=other):
            return _may_be_a_list(one) or _may_be_a_list(other)
    return isinstance(node, ast.List | ast.Tuple)


def matches(requirements: str, job: Job, site: Facts) -> bool:
    return not requirements or bool(_value(requirements, job, site))


def rank(expression: str, job: Job, site: Facts) -> float:
    value = _value(expression, job, site) if expression else 0
    return float(value) if isinstance(value, int | float) and abs(value) < 1e300 else 0.0


def typed(text: str) -> object:
    """Convert an attribute's text to a boolean or a number if possible, or else return the text."""
    try:
        return _FLAGS[text] if text in _FLAGS else float(text)
    except ValueError:
        return text


def _value(expression: str, job: Job, site: Facts) -> object:
    terms, request = job.terms or PLAIN, job.request
    sizes = (request.cpus, job.estimate / SECOND, request.memory, request.disk)
    values = (*sizes, terms.user, terms.queue, terms.priority, request.gpu_amount, request.nodes)
    facts = dict(zip(JOB_FACTS, values, strict=True))
    try:
        return _Evaluator({"job": facts, "site": site}).eval(expression, parse(expression))
    except _UNDEFINED:
        return None


class _Evaluator(EvalWithCompoundTypes):  # type: ignore[misc]
    """Extends simpleeval's evaluator to look up `job.x` and `site.x` in the facts.

    It also lets an operand of `and` or `or` be undefined, if another operand decides the result.
    """

    def __init__(self, facts: Mapping[str, Facts]) -> None:
        super().__init__(names=_FLAGS)
        self.nodes[ast.Attribute] = lambda node: facts[node.value.id][node.attr]
        self.nodes[ast.BoolOp] = self._either_way_round

    def _either_way_round(self, node: ast.BoolOp) -> bool:
        """Evaluate an `and` or an `or`, whose operands may be undefined.

        One true operand decides an `or`, and one false operand decides an `and`, in any position.
        """
        decisive, undefined = isinstance(node.op, ast.Or), None
        for side in node.values:
            try:
                if bool(self._eval(side)) == decisive:
                    return decisive
            except _UNDEFINED as error:
                undefined = error
        if undefined:
            raise undefined
        return not decisive
