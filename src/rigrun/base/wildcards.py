"""Match a text against many patterns at once, where `*` is any run of characters."""

from collections.abc import Sequence
from typing import Generic, TypeVar

T = TypeVar("T")


class _Node(Generic[T]):
    """A point that some patterns reach with the same beginning."""

    __slots__ = ("after_star", "edges", "values")

    def __init__(self) -> None:
        self.edges: dict[str, tuple[str, _Node[T]]] = {}
        """The literal texts that can follow, by their first character, and where each leads."""
        self.after_star: _Node[T] | None = None
        self.values: list[T] = []
        """Of the patterns that end here."""

    def extend(self, literal: str) -> "_Node[T]":
        """The node that `literal` leads to from here, made if need be."""
        node = self
        while literal:
            label, child = node.edges.get(literal[0]) or (literal, _Node())
            if not literal.startswith(label):  # They part ways within the edge, so split it.
                same = next(n for n, char in enumerate(label) if char != literal[n : n + 1])
                fork: _Node[T] = _Node()
                fork.edges[label[same]] = label[same:], child
                label, child = label[:same], fork
            node.edges[literal[0]] = label, child
            node, literal = child, literal[len(label) :]
        return node


class Wildcards(Generic[T]):
    """Patterns in a radix tree, so that a text meets only those whose beginning it fits.

    Trying thousands of patterns in turn on each of thousands of tests takes minutes.
    """

    def __init__(self) -> None:
        self._root: _Node[T] = _Node()

    def add(self, literals: Sequence[str], value: T) -> None:
        """Add the pattern that has a star between each two `literals`, as from `split("*")`."""
        node = self._root.extend(literals[0])
        for literal in literals[1:]:
            node.after_star = node.after_star or _Node()
            node = node.after_star.extend(literal)
        node.values.append(value)

    def matching(self, text: str) -> list[T]:
        """The values of the patterns that match all of `text`, in no particular order."""
        found: list[T] = []
        reached: set[_Node[T]] = set()
        stars: list[tuple[_Node[T], int]] = []

        def follow(node: _Node[T], position: int) -> None:
            while True:
                # Only a star's first arrival counts: it is the leftmost, so it leaves most text.
                star = node.after_star
                if star and star not in reached:
                    reached.add(star)
                    stars.append((star, position))
                if position == len(text):
                    found.extend(node.values)
                    return
                edge = node.edges.get(text[position])
                if not edge or not text.startswith(edge[0], position):
                    return
                node, position = edge[1], position + len(edge[0])

        follow(self._root, 0)
        while stars:
            star, start = stars.pop()
            found.extend(star.values)
            if star.after_star:  # two stars in a row
                stars.append((star.after_star, start))
            for label, child in star.edges.values():
                position = text.find(label, start)
                while position >= 0:
                    follow(child, position + len(label))
                    position = text.find(label, position + 1)
        return found
