"""The outcomes of searches: all that a call to a known agent touches."""

from collections.abc import Hashable
from dataclasses import dataclass

from cardgate.discovery import limits
from cardgate.discovery.bounded import Bounded
from cardgate.discovery.query import Found, Query


@dataclass(slots=True)
class Result:
    found: Found
    expires: float
    renew_at: float
    """No later than `expires`."""
    bases: tuple[Hashable, ...]
    """What it rests on, such as a card. It goes when any of them does."""


class Results:
    def __init__(self) -> None:
        self._results = Bounded[Query, Result](
            limits.MAX_RESULTS, limits.MAX_RESULT_MEMORY, self._unlink
        )
        self._resting_on: dict[Hashable, set[Query]] = {}
        self.get = self._results.get

    def put(self, query: Query, result: Result) -> None:
        size = len(query.target.endpoint.path) + len(query.tenant or "")
        size += sum(len(value) for _, value in query.credentials)
        if result.found.report is None:  # Otherwise the findings are the card's, and shared.
            size += sum(len(f.message) + len(f.path or "") for f in result.found.findings)
        self._results.drop(query)
        for basis in result.bases:
            self._resting_on.setdefault(basis, set()).add(query)
        self._results.put(query, result, size)

    def drop(self, query: Query) -> None:
        self._results.drop(query)

    def forget(self, basis: Hashable) -> None:
        for query in list(self._resting_on.get(basis, ())):
            self._results.drop(query)

    def _unlink(self, query: Query, result: Result) -> None:
        for basis in result.bases:
            queries = self._resting_on[basis]
            queries.discard(query)
            if not queries:
                del self._resting_on[basis]
