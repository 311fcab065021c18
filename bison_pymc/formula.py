"""Regression formulas, parsed into plain data and never evaluated as code."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NoReturn

from bison_pymc.common.errors import ModelError

type Literal = str | float | bool
type Term = tuple[Factor, ...]
"""The factors whose product is one term; the empty term is the intercept."""

MAX_TERMS = 2000
MAX_DEPTH = 20

_TOKEN = re.compile(
    r"""(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.]))
      | (?P<name>\w[\w.]*)
      | (?P<quoted>`[^`]+`|"[^"]+"|'[^']+')
      | (?P<symbol>\*\*|\|\||\S)""",
    re.VERBOSE,
)
_BOOLEANS = {"True": True, "TRUE": True, "False": False, "FALSE": False}


@dataclass(frozen=True)
class Factor:
    """A variable, or a function of other factors.

    Attributes
    ----------
    name
        The variable's name, or the function's. A power ``x^2`` is the function ``"^"``.
    arguments
        The function's positional arguments.
    options
        The function's keyword arguments, as (name, value) pairs.
    """

    name: str
    arguments: tuple[Factor, ...] = ()
    options: tuple[tuple[str, Literal], ...] = ()

    @property
    def is_variable(self) -> bool:
        """Whether this is a plain name and not a call."""
        return not self.arguments and not self.options

    def walk(self) -> Iterator[Factor]:
        """Yield this factor and every factor inside it."""
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    def __str__(self) -> str:
        if self.is_variable:
            return self.name
        if self.name == "^":
            return f"{self.arguments[0]}^{self.options[0][1]:g}"
        options = (f"{key}={v:g}" if isinstance(v, float) else f"{key}={v}" for key, v in self.options)
        return f"{self.name}({', '.join([*map(str, self.arguments), *options])})"


@dataclass(frozen=True)
class RandomTerm:
    """One random intercept (an empty ``slope``) or random slope, over the levels of ``group``."""

    slope: Term
    group: Term


@dataclass(frozen=True)
class Formula:
    """A parsed formula.

    Attributes
    ----------
    text
        The formula as it was written.
    left
        The left side, if there is one.
    intercept
        False after ``0 +`` or ``- 1``.
    fixed
        The fixed terms without the intercept, main effects first.
    random
        One entry for each random intercept and each random slope.
    """

    text: str
    left: Factor | None
    intercept: bool
    fixed: tuple[Term, ...]
    random: tuple[RandomTerm, ...]

    @property
    def response(self) -> str | None:
        """The name on the left side."""
        return None if self.left is None else str(self.left)

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The distinct factors of the right side."""
        terms = [*self.fixed, *(term.slope + term.group for term in self.random)]
        return tuple(dict.fromkeys(factor for term in terms for factor in term))

    @property
    def variables(self) -> tuple[str, ...]:
        """The names that the right side reads."""
        parts = (part for factor in self.factors for part in factor.walk())
        return tuple(dict.fromkeys(part.name for part in parts if part.is_variable))


def parse_formula(text: str, *, response: bool) -> Formula:
    """Parse a formula such as ``"y ~ sex * log(age) + (1 | site)"``.

    Parameters
    ----------
    text
        Terms joined by ``+``, ``-``, ``:`` and ``*``. Names that hold spaces or symbols go in backticks
        or quotes. ``(1 + x | g)`` gives independent random intercepts and slopes.
    response
        Whether the formula names a response. If so, the response may stand alone, as in ``"contacts"``.

    Raises
    ------
    ModelError
        If the text is not such a formula.
    """
    if not isinstance(text, str):
        raise ModelError(f"A formula is text, such as 'y ~ x'; got a {type(text).__name__}.")
    return _Parser(text).formula(response)


def _distinct(terms: Iterable[Term]) -> list[Term]:
    seen: dict[frozenset[Factor], Term] = {}
    for term in terms:
        seen.setdefault(frozenset(term), tuple(dict.fromkeys(term)))
    return list(seen.values())


class _Parser:
    """Recursive descent, from the loosest operator to the tightest."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [(match.lastgroup, match.group()) for match in _TOKEN.finditer(text)] + [("end", "")]
        self.position = 0
        self.depth = 0
        self.random: list[RandomTerm] = []

    def fail(self, problem: str) -> NoReturn:
        raise ModelError(f"Cannot read the formula {self.text[:200]!r}: {problem}.")

    def unexpected(self, wanted: str) -> NoReturn:
        kind, token = self.tokens[self.position]
        if kind == "end":
            self.fail(f"it ends where {wanted} should follow")
        self.fail(
            f"found {token!r} where {wanted} should be. "
            "Put a name that holds spaces or symbols in backticks, as in `body mass`"
        )

    def accept(self, *symbols: str) -> bool:
        kind, token = self.tokens[self.position]
        if kind != "symbol" or token not in symbols:
            return False
        self.position += 1
        self.depth += (token == "(") - (token == ")")
        if self.depth > MAX_DEPTH:
            self.fail(f"its brackets are nested more than {MAX_DEPTH} deep")
        return True

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.unexpected(repr(symbol))

    def take(self, *kinds: str) -> str | None:
        kind, token = self.tokens[self.position]
        if kind not in kinds:
            return None
        self.position += 1
        return token[1:-1] if kind == "quoted" else token

    def formula(self, response: bool) -> Formula:
        has_tilde = ("symbol", "~") in self.tokens
        if response and self.tokens[0] == ("symbol", "~"):
            self.fail("name the response before the ~")
        left = self.factor() if response else None
        if has_tilde and not self.accept("~"):
            if response:
                self.unexpected("'~'")
            self.fail("this formula takes no response, so give its right side alone")
        terms = self.sum([()]) if has_tilde or not response else [()]
        if self.take("end") is None:
            self.unexpected("'+' or the end" if has_tilde or not response else "'~'")
        fixed = tuple(sorted(filter(None, terms), key=len))
        return Formula(self.text, left, () in terms, fixed, tuple(dict.fromkeys(self.random)))

    def sum(self, terms: list[Term]) -> list[Term]:
        subtract = self.accept("-")
        while True:
            if self.tokens[self.position] == ("number", "0"):
                self.position += 1
                subtract, operand = not subtract, [tuple[Factor, ...]()]
            else:
                operand = self.product(alone=not subtract)
            if subtract:
                removed = set(map(frozenset, operand))
                if not removed <= {*map(frozenset, terms), frozenset()}:
                    self.fail("'-' removes a term, and this one is not in the model")
                terms = [term for term in terms if frozenset(term) not in removed]
            else:
                terms = self.bounded(terms + operand)
            subtract = self.accept("-")
            if not subtract and not self.accept("+"):
                return terms

    def bounded(self, terms: list[Term]) -> list[Term]:
        if len(terms) > MAX_TERMS:
            self.fail(f"it expands to more than {MAX_TERMS} terms")
        return _distinct(terms)

    def cross(self, left: list[Term], right: list[Term]) -> list[Term]:
        if not left or not right:
            self.fail("a random term such as (1 | g) cannot be part of an interaction")
        return self.bounded([a + b for a in left for b in right])

    def product(self, alone: bool) -> list[Term]:
        before = len(self.random)
        terms = self.interaction()
        while self.accept("*"):
            right = self.interaction()
            terms = self.bounded(terms + right + self.cross(terms, right))
            alone = False
        if len(self.random) > before and not alone:
            self.fail("a random term such as (1 | g) can only be added")
        return terms

    def interaction(self) -> list[Term]:
        terms = self.atom()
        while self.accept(":"):
            terms = self.cross(terms, self.atom())
        return terms

    def atom(self) -> list[Term]:
        if self.tokens[self.position] == ("number", "1"):
            self.position += 1
            return [()]
        if not self.accept("("):
            return [(self.factor(),)]
        is_random = self.bar_ahead()
        terms = self.sum([()] if is_random else [])
        if is_random and self.accept("|", "||"):
            if not terms:
                self.fail("a random term needs an intercept or a slope before its bar")
            self.random += [RandomTerm(slope, group) for group in self.groups() for slope in terms]
            terms = []
        self.expect(")")
        return terms

    def bar_ahead(self) -> bool:
        """Tell a random term from plain brackets, as only the first implies an intercept."""
        depth = 0
        for _, token in self.tokens[self.position :]:
            depth += (token == "(") - (token == ")")
            if depth < 0 or (depth == 0 and token in ("|", "||")):
                return depth == 0
        return False

    def groups(self) -> list[Term]:
        """Read ``a``, the combination ``a:b``, or the nesting ``a/b``, which is both ``a`` and ``a:b``."""
        groups: list[Term] = [(self.factor(),)]
        while True:
            if self.accept(":"):
                groups[-1] += (self.factor(),)
            elif self.accept("/"):
                groups.append((*groups[-1], self.factor()))
            else:
                return groups

    def factor(self) -> Factor:
        name = self.take("name", "quoted")
        if name is None:
            self.unexpected("a name")
        factor = self.call(name) if self.accept("(") else Factor(name)
        if self.accept("^", "**"):
            return Factor("^", (factor,), (("exponent", self.number()),))
        return factor

    def call(self, name: str) -> Factor:
        arguments: list[Factor] = []
        options: dict[str, Literal] = {}
        while not self.accept(")"):
            if (arguments or options) and not self.accept(","):
                self.unexpected("',' or ')' (compute sums and ratios as columns of the table)")
            if self.tokens[self.position + 1 : self.position + 2] == [("symbol", "=")]:
                key = self.take("name") or self.unexpected("an option's name")
                self.expect("=")
                if key in options:
                    self.fail(f"{name}() is given {key} twice")
                options[key] = self.literal()
            elif self.tokens[self.position][0] == "number":
                self.fail(f"give the numbers in {name}() by name, as in degree(threshold=0.1)")
            else:
                arguments.append(self.factor())
        # R shields powers with I(); here they need no shield.
        if name == "I" and len(arguments) == 1 and not options:
            return arguments[0]
        return Factor(name, tuple(arguments), tuple(options.items()))

    def literal(self) -> Literal:
        if (word := self.take("name")) is not None:
            return _BOOLEANS.get(word, word)
        return self.take("quoted") or self.number()

    def number(self) -> float:
        sign = -1.0 if self.accept("-") else 1.0
        return sign * float(self.take("number") or self.unexpected("a number"))
