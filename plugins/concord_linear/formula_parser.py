"""Parses a formula to plain data, and computes it. No part of its text is ever run as code.

    formula := sum | term+
    term    := NAME "=" sum
    sum     := product (("+" | "-") product)*
    product := factor (("*" | "/") factor)*
    factor  := ("+" | "-") factor | NUMBER | NAME | `ID` | NAME "(" sum ("," sum)* ")" | "(" sum ")"

Line breaks are like spaces, and `#` starts a comment. The last term is the score.

A parsed term is a list of steps in postfix order. A step is `["number", VALUE]`, `["feature",
POSITION]`, `["term", POSITION]` or `[OPERATION, NUMBER OF ARGUMENTS]`. Signatures store the steps,
so what each computes must never change.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NoReturn, TypeAlias

import numpy as np

from concord_contracts.cohort import Floats
from concord_contracts.errors import InputError, listed, suggest

MAX_CHARACTERS = 100_000
MAX_FEATURES = 1000
MAX_DEPTH = 50

Steps: TypeAlias = list[list[Any]]

OPERATIONS: dict[str, Callable[..., Floats]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "negate": np.negative,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
    "mean": lambda *values: reduce(np.add, values) / len(values),
    "clip": lambda value, low, high: np.where(low <= high, np.clip(value, low, high), np.nan),
    "log2": np.log2,
    "exp": np.exp,
}
# How many arguments each function takes. None is two or more.
FUNCTIONS = {"min": None, "max": None, "mean": None, "clip": 3, "log2": 1, "exp": 1}

_TOKEN = re.compile(
    r"""(?P<space>\s+|\#[^\n]*)
    |(?P<number>(?>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)(?![\w.]))
    |(?P<name>[^\W\d][\w.]*)
    |(?P<id>`[^`\n]+`)
    |(?P<symbol>[-+*/(),=])
    |(?P<unknown>[\w.]+|.)""",
    re.VERBOSE,
)
# Papers set a true minus, an en dash or a multiplication sign.
_TYPESET = str.maketrans("\u2212\u2013\u00d7", "--*")
_TOO_LONG = "Import a long weighted sum with `imported-linear`."
_QUOTE = "Put an id that starts with a digit or has punctuation in backticks, as in `HLA-A`."


@dataclass(frozen=True)
class Formula:
    """The ids that a formula reads, in order of first use, and its terms' names and steps."""

    features: list[str]
    names: list[str]
    terms: list[Steps]


def parse_formula(text: str) -> Formula:
    """Parse a formula.

    Raises:
        InputError: It is malformed, too long or too deeply nested. The message gives the place.
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(
            f"The formula has {len(text):,} characters, and may have {MAX_CHARACTERS:,}.",
            _TOO_LONG,
        )
    return _Parser(text.translate(_TYPESET)).formula()


@np.errstate(all="ignore")
def compute_terms(terms: Sequence[Steps], columns: Floats) -> list[Floats]:
    """Compute each term for each sample. `columns` has a row for each feature.

    Any step that is not finite makes the term NaN, so that `clip` cannot hide a division by zero.
    """
    # NumPy may use another routine for strided arrays, with other last bits.
    columns = np.ascontiguousarray(columns)
    computed: list[Floats] = []
    for steps in terms:
        stack: list[Floats] = []
        for kind, argument in steps:
            if kind == "number":
                stack.append(np.full(columns.shape[1], argument, dtype=np.float64))
            elif kind == "feature":
                stack.append(columns[argument])
            elif kind == "term":
                stack.append(computed[argument])
            else:
                result = OPERATIONS[kind](*stack[-argument:])
                result[np.isinf(result)] = np.nan
                stack[-argument:] = [result]
        computed.append(stack.pop())
    return computed


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    start: int

    def __str__(self) -> str:
        return "the end" if self.kind == "end" else f"'{listed([self.text])}'"


class _Parser:
    """Parses by recursive descent, with a method for each rule of the grammar."""

    def __init__(self, text: str) -> None:
        self._text = text
        found = (_Token(str(m.lastgroup), m[0], m.start()) for m in _TOKEN.finditer(text))
        end = _Token("end", "", len(text.rstrip()))
        self._tokens = [*(token for token in found if token.kind != "space"), end, end]
        self._at = 0
        self._features: dict[str, int] = {}
        self._names: dict[str, int] = {}
        self._unused: dict[str, _Token] = {}
        self._steps: Steps = []
        self._defined = {
            token.text for at, token in enumerate(self._tokens[:-1]) if self._starts_term(at)
        }

    def formula(self) -> Formula:
        terms = [self._term() if self._starts_term(0) else self._expression()]
        while self._names and self._starts_term(self._at):
            terms.append(self._term())
        if self._next.kind != "end":
            self._unexpected("an operator", "Write * to multiply, and start each term with NAME =.")
        for name, token in list(self._unused.items())[:-1]:
            self._fail(token, f"the term '{name}' is never used", "The last term is the score.")
        if not self._features:
            self._fail(self._tokens[0], "no feature is named", "Use the ids of the reference.")
        return Formula(list(self._features), list(self._names) or ["score"], terms)

    @property
    def _next(self) -> _Token:
        return self._tokens[self._at]

    def _take(self) -> _Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _starts_term(self, at: int) -> bool:
        return self._tokens[at].kind == "name" and self._tokens[at + 1].text == "="

    def _term(self) -> Steps:
        name = self._take()
        if name.text in self._names:
            self._fail(name, f"the term {name} is defined twice", "Give each its own name.")
        self._take()
        steps = self._expression()
        self._names[name.text] = len(self._names)
        self._unused[name.text] = name
        return steps

    def _expression(self) -> Steps:
        self._steps = []
        self._sum(0)
        return self._steps

    def _sum(self, depth: int) -> None:
        self._product(depth)
        while self._next.text in ("+", "-"):
            operator = self._take()
            self._product(depth)
            self._steps.append([operator.text, 2])

    def _product(self, depth: int) -> None:
        self._factor(depth)
        while self._next.text in ("*", "/"):
            operator = self._take()
            self._factor(depth)
            self._steps.append([operator.text, 2])

    def _factor(self, depth: int) -> None:
        token = self._next
        if depth > MAX_DEPTH:
            self._fail(token, f"it is nested more than {MAX_DEPTH} deep", "Name the inner terms.")
        starts_value = token.kind in ("number", "name", "id") or token.text in ("+", "-", "(")
        if not starts_value or self._starts_term(self._at):
            self._unexpected("a number, a name or '('", "Complete the expression.")
        self._take()
        if token.text in ("+", "-"):
            self._factor(depth + 1)
            if token.text == "-":
                self._steps.append(["negate", 1])
        elif token.text == "(":
            self._sum(depth + 1)
            self._close()
        elif token.kind == "number":
            if not math.isfinite(float(token.text)):
                self._fail(token, f"{token} is too large", "Correct it.")
            self._steps.append(["number", float(token.text)])
        elif token.kind == "id":
            self._feature(token)
        elif self._next.text == "(":
            self._function(token, depth)
        else:
            self._name(token)

    def _close(self) -> None:
        if self._next.text != ")":
            self._unexpected("an operator or ')'", "Check the brackets, and write * to multiply.")
        self._take()

    def _function(self, name: _Token, depth: int) -> None:
        if name.text not in FUNCTIONS:
            self._fail(name, f"there is no function {name}", suggest(name.text, FUNCTIONS))
        count = 0
        while count == 0 or self._next.text == ",":
            separator = self._take()
            if FUNCTIONS[name.text] is None:
                self._check_comma(separator)
            self._sum(depth + 1)
            count += 1
        self._close()
        needed = FUNCTIONS[name.text]
        if count != needed if needed else count < 2:
            self._fail(
                name,
                f"{name} takes {needed or 'two or more'} argument(s), not {count}",
                "Separate arguments with commas, and write decimals with a point.",
            )
        self._steps.append([name.text, count])

    def _check_comma(self, token: _Token) -> None:
        """Refuse `max(A, 6,5)`, where a decimal comma would pass for another argument."""
        before, after = self._tokens[self._at - 2], self._next
        joined = before.start + len(before.text) + 1 == after.start
        if joined and before.text.isdecimal() and after.text.isdecimal():
            self._fail(
                token,
                f"'{listed([f'{before.text},{after.text}'])}' could be one number or two",
                "Write decimals with a point, or put a space after the comma.",
            )

    def _name(self, name: _Token) -> None:
        if name.text in self._names:
            self._unused.pop(name.text, None)
            self._steps.append(["term", self._names[name.text]])
            return
        if name.text in self._defined:
            self._fail(
                name,
                f"the term {name} is used before it is defined",
                f"Define it first. For a feature of that name, write `{name.text}`.",
            )
        # NME1-NME2 is a gene, and so are both of its halves.
        hyphenated = re.compile(r"[\w.]+-\w[\w.-]*").match(self._text, name.start)
        if hyphenated:
            self._fail(
                name,
                f"'{listed([hyphenated[0]])}' could be one id or a subtraction",
                "Put an id in backticks, or spaces around a minus.",
            )
        self._feature(name)

    def _feature(self, token: _Token) -> None:
        position = self._features.setdefault(token.text.strip("`"), len(self._features))
        if position >= MAX_FEATURES:
            self._fail(token, f"it has more than {MAX_FEATURES:,} features", _TOO_LONG)
        self._steps.append(["feature", position])

    def _unexpected(self, wanted: str, remedy: str) -> NoReturn:
        token = self._next
        if token.kind == "unknown":
            self._fail(token, f"{token} is not a number, a name or one of + - * / ( ) , =", _QUOTE)
        self._fail(token, f"{wanted} should come before {token}", remedy)

    def _fail(self, token: _Token, cause: str, remedy: str) -> NoReturn:
        line = self._text.count("\n", 0, token.start) + 1
        column = token.start - self._text.rfind("\n", 0, token.start)
        raise InputError(f"In the formula, at line {line}, column {column}, {cause}.", remedy)
