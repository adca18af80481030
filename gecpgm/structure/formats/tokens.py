"""Split a text file into tokens and blocks that know their line, so that errors can name it."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_QUOTED = 40  # characters of a bad token that a message shows


class Malformed(ValueError):
    """An error in a structure file, with the line on which it was found."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class Token(NamedTuple):
    line: int
    word: str
    after_gap: bool = True  # whether a space or a comment comes before it


@dataclass
class Block:
    """A statement of a BIF or NET file, of the form ``keyword header { body }``."""

    line: int
    header: list[str]
    body: list[Token] = field(default_factory=list)

    def name(self, position: int) -> str:
        """Return the name that ends the header, at this position."""
        if len(self.header) != position + 1:
            raise Malformed(self.line, f"expected one name after {self.header[position - 1]!r}.")
        return self.header[position]

    def family(self) -> tuple[str, ...]:
        """Return the parents and then the child, from a header of ``( child | parents )``."""
        names = [word for word in self.header[2:-1] if word not in "|,"]
        if self.header[1:2] != ["("] or self.header[-1] != ")" or not names:
            raise Malformed(self.line, f"expected {self.header[0]} ( child | parents ).")
        return (*names[1:], names[0])

    def between(self, opening: list[str], closing: str) -> list[Token]:
        """Return the body's tokens between `opening` and `closing`, if it has them."""
        words = [token.word for token in self.body]
        for i in range(len(words)):
            if words[i : i + len(opening)] == opening:
                rest = self.body[i + len(opening) :]
                return list(itertools.takewhile(lambda token: token.word != closing, rest))
        return []


def tokens_of(text: str, comment: str, stops: str = "") -> Iterator[Token]:
    """Yield each token of a text, skipping comments.

    `comment` is a regular expression, and `stops` holds further characters that end a word.
    """
    line, after_gap = 1, True
    word = rf'(?:(?!{comment})[^\s{{}}()\[\]|,;"{stops}])+'
    pattern = rf'(?P<skip>{comment}|\s+)|"(?:[^"\\\n]|\\.)*"|{word}|\S'
    for match in re.finditer(pattern, text, re.DOTALL):
        if match.lastgroup == "skip":
            line += match[0].count("\n")
        else:
            yield Token(line, match[0], after_gap)
        after_gap = match.lastgroup == "skip"


def blocks_of(
    tokens: Iterable[Token], keywords: set[str], free_text: bool = False
) -> Iterator[Block]:
    """Yield the blocks. With `free_text`, other words may stand between them."""
    block, depth, stray = None, 0, None
    for token in tokens:
        line, word, _ = token
        if block is None:
            if word not in keywords:
                stray = stray or token
                if free_text and word not in ("{", "}"):
                    continue
                raise unexpected(stray, f"one of {', '.join(sorted(keywords))}")
            block, stray = Block(line, []), None
        depth += (word == "{") - (word == "}")
        if depth < 0:
            raise Malformed(line, "this '}' closes nothing.")
        if depth:
            block.body.append(token)
        elif word == "}":
            yield block
            block = None
        else:
            block.header.append(word.strip('"'))
    if block is not None:
        raise Malformed(block.line, f"this {block.header[0]} block is never closed.")


def unexpected(token: Token, what: str) -> Malformed:
    return Malformed(token.line, f"expected {what}; found {token.word[:_QUOTED]!r}.")


def number(token: Token, what: str) -> float:
    try:
        return float(token.word)
    except ValueError:
        raise unexpected(token, what) from None
