"""Remember the latest results, within a budget of memory."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Result = TypeVar("Result")
MOST_NUMBERS = 8_000_000
OVERHEAD = 1000


class Memo:
    """Forgets the least recently used results once they hold too many numbers, but never the latest."""

    def __init__(self, numbers: Callable[[Any], int]) -> None:
        self._numbers, self._total = numbers, 0
        self._results: OrderedDict[Hashable, Any] = OrderedDict()

    def get(self, key: Hashable, work: Callable[[], Result]) -> Result:
        if key not in self._results:
            self._results[key] = work()
            self._total += self._numbers(self._results[key]) + OVERHEAD
            while self._total > MOST_NUMBERS and len(self._results) > 1:
                self._total -= self._numbers(self._results.popitem(last=False)[1]) + OVERHEAD
        self._results.move_to_end(key)
        result: Result = self._results[key]
        return result
