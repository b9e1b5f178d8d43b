"""Parsing a user's SQL expression, which may only compute on the columns of one row.

Polars opens the files that a subquery names while it parses, before the result can be inspected.
It therefore receives only tokens from an allowlist.
"""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lgdata.errors import LgdataError

if TYPE_CHECKING:
    import polars as pl

MAX_EXPRESSION_CHARACTERS = 2000
# The planning time of Polars grows with the cube of a chain's length, and a list may become one.
MAX_OPERATOR_COUNT = 100
# Polars repeats the arguments of these functions, so nested calls grow exponentially.
_EXPANDING_FUNCTIONS = ("split_part", "substr")
_MAX_EXPANDING_CALLS = 3

_FUNCTIONS = (
    *("abs", "acos", "asin", "atan", "atan2", "ceil", "coalesce", "cos", "degrees", "ends_with"),
    *("floor", "greatest", "least", "length", "lower", "pi", "pow", "radians", "round", "sign"),
    *("sin", "split_part", "sqrt", "starts_with", "substr", "tan", "upper"),
)
_COMPARISONS = {"=", "==", "!=", "<>", "<", "<=", ">", ">=", "between", "in", "is", "like", "ilike"}
_OPERATORS = _COMPARISONS | {"and", "or", "not", "+", "-", "*", "/", "%"}
_KEYWORDS = _OPERATORS | {"null", "true", "false"}
_UNIT_CONVERSIONS = {"degrees", "radians", "*", "/"}
_MAX_ANGLE_RAD = math.pi + 0.01  # With a margin for a rounded pi.
_TOKEN_PATTERN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<string>'(?:[^']|'')*')
    | (?P<quoted>"(?:[^"]|"")*")
    | (?P<word>[^\W\d]\w*)
    | (?P<symbol><=|>=|<>|!=|==|[-+*/%<>=(),] | \[[ ]*[1-9][0-9]*[ ]*\])
    | (?P<invalid>\S)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class SqlExpression:
    """A parsed expression. In `polars_expression`, a column's name is its index in the list."""

    polars_expression: pl.Expr
    column_names: list[str]


@dataclass(frozen=True)
class _Token:
    category: str  # "column", "number", "string" or "syntax".
    text: str


def parse_expression(
    text: str, column_names: Collection[str], radian_columns: Collection[str]
) -> SqlExpression:
    """Parse the SQL expression `text`, or raise `LgdataError` with the cause.

    Args:
        text: The user's expression.
        column_names: The columns that it may name.
        radian_columns: Those in radians. Each has a counterpart with the suffix `_deg`.
    """
    import polars as pl

    tokens = list(_tokenize(text, column_names))
    if sum(map(_get_syntax(tokens).count, {*_OPERATORS, ","})) > MAX_OPERATOR_COUNT:
        raise LgdataError(f"It has more than {MAX_OPERATOR_COUNT} operators and commas.")
    if sum(map(_get_syntax(tokens).count, _EXPANDING_FUNCTIONS)) > _MAX_EXPANDING_CALLS:
        names = " and ".join(_EXPANDING_FUNCTIONS)
        raise LgdataError(f"It has more than {_MAX_EXPANDING_CALLS} calls of {names}.")
    for predicate in _split_predicates(tokens):
        _check_angle_unit(predicate, radian_columns)
    used_names = list(dict.fromkeys(token.text for token in tokens if token.category == "column"))
    if not used_names:
        raise LgdataError("It names no column.")
    # Polars takes some column names for patterns, so no name of the user's reaches it.
    sql = " ".join(
        f'"{used_names.index(token.text)}"' if token.category == "column" else token.text
        for token in tokens
    )
    try:
        # Outside parentheses, a trailing column would be accepted as an alias.
        return SqlExpression(pl.sql_expr(f"({sql})"), used_names)
    except pl.exceptions.PolarsError as error:
        raise LgdataError("It is not a valid SQL expression.") from error


def _tokenize(text: str, column_names: Collection[str]) -> Iterator[_Token]:
    for match in _TOKEN_PATTERN.finditer(text):
        value = match[0]
        is_call = text[match.end() :].lstrip().startswith("(")
        if match.lastgroup in ("number", "string"):
            yield _Token(match.lastgroup, value)
        elif match.lastgroup == "invalid":
            raise LgdataError(_describe_invalid_character(value))
        elif match.lastgroup == "symbol" or value.lower() in _KEYWORDS:
            yield _Token("syntax", value.lower())
        elif value.lower() == "select" and value not in column_names:
            raise LgdataError("Subqueries are not allowed.")
        elif is_call:
            if value.lower() not in _FUNCTIONS:
                raise LgdataError(f"{value} is not one of the functions: {', '.join(_FUNCTIONS)}.")
            yield _Token("syntax", value.lower())
        else:
            name = value[1:-1].replace('""', '"') if match.lastgroup == "quoted" else value
            if name not in column_names:
                raise LgdataError(
                    f"There is no column {name!r}. A text value needs single quotes, and a column "
                    "name with spaces needs double quotes."
                )
            yield _Token("column", name)


def _describe_invalid_character(character: str) -> str:
    if character in "'\"":
        return f"A quote ({character}) is not closed."
    if character in "[]":
        return "A list index must be a number, and counts from 1, as in openness[1]."
    hint = " Combine conditions with AND, OR and NOT." if character in "&|~!" else ""
    return f"The character {character!r} is not allowed.{hint}"


def _get_syntax(tokens: list[_Token]) -> list[str]:
    return [token.text for token in tokens if token.category == "syntax"]


def _split_predicates(tokens: list[_Token]) -> list[list[_Token]]:
    """Split `tokens` at each logical AND and OR, and raise if a comparison's result is compared.

    Polars would evaluate `0 < x < 2` as `(0 < x) < 2`, which is always true.
    """
    predicates: list[list[_Token]] = [[]]
    comparison = None
    depth = 0
    start_depth = 0
    for token in tokens:
        syntax = token.text if token.category == "syntax" else ""
        depth += (syntax == "(") - (syntax == ")")
        if depth < 0:
            break
        if syntax == "and" and comparison == "between":
            comparison = "between and"
        elif syntax in ("and", "or"):
            predicates.append([])
            comparison = None
            start_depth = depth
        elif syntax in _COMPARISONS:
            if comparison or depth < start_depth:
                raise LgdataError(
                    "Comparisons cannot be chained. Join them with AND or OR, or use BETWEEN."
                )
            comparison = syntax
        predicates[-1].append(token)
    if depth:
        raise LgdataError("Its parentheses are not balanced.")
    return predicates


def _check_angle_unit(predicate: list[_Token], radian_columns: Collection[str]) -> None:
    """Raise if `predicate` compares one of `radian_columns` with a number that must be degrees."""
    syntax = set(_get_syntax(predicate))
    if syntax & _UNIT_CONVERSIONS or not syntax & _COMPARISONS:
        return
    numbers = [token.text for token in predicate if token.category == "number"]
    largest_number = max(numbers, key=float, default="0")
    for token in predicate:
        is_radians = token.category == "column" and token.text in radian_columns
        if is_radians and float(largest_number) > _MAX_ANGLE_RAD:
            raise LgdataError(
                f"{token.text} is in radians, and cannot reach {largest_number}. "
                f"For degrees, use {token.text}_deg."
            )
