"""Gathers overlapping sign or verify calls into batches."""

import asyncio
import collections
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple

from canopy._batch import REQUEST_ITEMS, Options, Result
from canopy._replicas import Item
from canopy._retry import Call
from canopy._types import CanopyError

_REQUESTS_IN_FLIGHT = 4

Reply = concurrent.futures.Future[Any] | asyncio.Future[Any]
Deliver = Callable[[list[tuple[int, Result | CanopyError]]], None]


class _Waiter(NamedTuple):
    item: Item
    deadline: float
    reply: Reply


@dataclass
class _Group:
    in_flight: int = 0
    waiting: collections.deque[_Waiter] = field(default_factory=collections.deque)


def _settle(outcomes: Iterable[tuple[Reply, object]]) -> None:
    for reply, outcome in outcomes:
        # Its caller may have cancelled it.
        with contextlib.suppress(concurrent.futures.InvalidStateError, asyncio.InvalidStateError):
            if isinstance(outcome, Exception):
                reply.set_exception(outcome)
            else:
                reply.set_result(outcome)


def _answer(outcomes: Iterable[tuple[Reply, object]]) -> None:
    """Wakes each event loop once, however many of its calls are answered."""
    by_loop = collections.defaultdict(list)
    for reply, outcome in outcomes:
        loop = reply.get_loop() if isinstance(reply, asyncio.Future) else None
        by_loop[loop].append((reply, outcome))
    for loop, own in by_loop.items():
        if loop is None:
            _settle(own)
        else:
            with contextlib.suppress(RuntimeError):  # The loop has been closed.
                loop.call_soon_threadsafe(_settle, own)


class Coalescer(Generic[Options, Result]):
    """Thread-safe, with no timer.

    A call goes at once unless several requests with its options are in flight; then it waits, with
    all the others that come meanwhile, for the next of those to end.
    """

    def __init__(
        self, run: Callable[[Call, Sequence[Item], Options, Deliver[Result]], None]
    ) -> None:
        self.run = run  # Sends a batch, and delivers each result.
        self._threads = concurrent.futures.ThreadPoolExecutor(64, "canopy-coalescer")
        self._lock = threading.Lock()
        self._groups: dict[Options, _Group] = collections.defaultdict(_Group)

    def close(self) -> None:
        self._threads.shutdown()

    @contextlib.contextmanager
    def alone(self, options: Options) -> Iterator[bool]:
        """True if no other call has these options: then send it within the block, and submit none.

        Handing a lone call to another thread would add a third to its time.
        """
        with self._lock:
            group = None if options in self._groups else self._groups[options]
            if group:
                group.in_flight += 1
        try:
            yield group is not None
        finally:
            if group:
                with self._lock:
                    self._end_request(options, group)

    def _end_request(self, options: Options, group: _Group) -> None:
        group.in_flight -= 1
        if not group.in_flight:
            del self._groups[options]

    def submit(self, item: Item, options: Options, deadline: float, reply: Reply) -> None:
        """Never blocks. The caller must stop waiting at its own deadline, and cancel `reply`."""
        with self._lock:
            group = self._groups[options]
            if group.in_flight < _REQUESTS_IN_FLIGHT and not group.waiting:
                self._threads.submit(self._drain, options, group)
                group.in_flight += 1
            group.waiting.append(_Waiter(item, deadline, reply))

    def _drain(self, options: Options, group: _Group) -> None:
        while waiters := self._take(options, group):
            self._send(options, waiters)

    def _take(self, options: Options, group: _Group) -> list[_Waiter]:
        """Returning none gives up the request's place."""
        waiters: list[_Waiter] = []
        with self._lock:
            while group.waiting and len(waiters) < REQUEST_ITEMS:
                if not (waiter := group.waiting.popleft()).reply.done():
                    waiters.append(waiter)
            if not waiters:
                self._end_request(options, group)
            elif group.waiting and group.in_flight < _REQUESTS_IN_FLIGHT:
                with contextlib.suppress(RuntimeError):  # Closing: this thread does the rest.
                    self._threads.submit(self._drain, options, group)
                    group.in_flight += 1
        return waiters

    def _send(self, options: Options, waiters: list[_Waiter]) -> None:
        def deliver(results: list[tuple[int, Result | CanopyError]]) -> None:
            _answer((waiters[index].reply, result) for index, result in results)

        call = Call(max(waiter.deadline for waiter in waiters))
        try:
            self.run(call, [waiter.item for waiter in waiters], options, deliver)
        except Exception as error:  # Such as protobuf's, for a negative version.
            _answer((waiter.reply, error) for waiter in waiters)
