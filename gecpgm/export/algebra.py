"""The few operations from which an exported model is built. SQL and ONNX each implement them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gecpgm.common.types import Floats, Ints

Vector = TypeVar("Vector")  # some numbers for each row
Operation = Literal["add", "subtract", "multiply", "divide", "least", "greatest"]
# From the named vectors of a loop's state, to new values for some of them.
Step = Callable[[Mapping[str, Any]], dict[str, Any]]


class Algebra(ABC, Generic[Vector]):
    """Operations on vectors. One of length 1 is repeated to match another."""

    @abstractmethod
    def number(self, name: str, is_date: bool) -> tuple[Vector, Vector]:
        """Return a column of numbers or dates with 0 for missing, and a 0/1 flag of missing."""

    @abstractmethod
    def code(self, name: str, codes: Mapping[Any, int], otherwise: int) -> Vector:
        """Return the code of each row's category. The keys are all text, or all numbers."""

    @abstractmethod
    def constant(self, values: ArrayLike) -> Vector:
        """Return the same numbers for every row."""

    @abstractmethod
    def combine(self, operation: Operation, left: Vector, right: Vector) -> Vector:
        """Apply an operation to each pair of entries."""

    @abstractmethod
    def exp(self, vector: Vector) -> Vector: ...

    @abstractmethod
    def floor(self, vector: Vector) -> Vector: ...

    @abstractmethod
    def linear(self, vector: Vector, matrix: Floats) -> Vector:
        """Return ``matrix @ vector``."""

    @abstractmethod
    def take(self, vector: Vector, positions: Ints) -> Vector: ...

    @abstractmethod
    def join(self, vectors: Sequence[Vector]) -> Vector: ...

    @abstractmethod
    def cell(self, number: Vector, edges: Floats) -> Vector:
        """Return how many of the rising `edges` are below a number."""

    @abstractmethod
    def row(self, position: Vector, table: Floats) -> Vector:
        """Return the row of a table at a position."""

    @abstractmethod
    def repeat(
        self, state: dict[str, Vector], steps: Sequence[Step], until: str, tol: float, most: int
    ) -> dict[str, Vector]:
        """Run the steps in turn, at most so many times, until the entry `until` is within `tol`."""

    def kept(self, vector: Vector) -> Vector:
        """Return a vector that will be used several times, so that it is computed only once."""
        return vector

    def add(self, left: Vector, right: Vector) -> Vector:
        return self.combine("add", left, right)

    def minus(self, left: Vector, right: Vector) -> Vector:
        return self.combine("subtract", left, right)

    def times(self, left: Vector, right: Vector) -> Vector:
        return self.combine("multiply", left, right)

    def over(self, left: Vector, right: Vector) -> Vector:
        return self.combine("divide", left, right)

    def affine(self, vector: Vector, slope: ArrayLike, intercept: ArrayLike) -> Vector:
        return self.add(self.times(vector, self.constant(slope)), self.constant(intercept))

    def clip(self, vector: Vector, low: float, high: float = np.inf) -> Vector:
        raised = self.combine("greatest", vector, self.constant(low))
        return raised if high == np.inf else self.combine("least", raised, self.constant(high))
