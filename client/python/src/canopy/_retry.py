"""When to try a failed call again."""

import math
import random
import threading
import time
from dataclasses import dataclass

from grpc import StatusCode

# The server was away or full, or this caller had more than its share in flight.
TRANSIENT = (StatusCode.UNAVAILABLE, StatusCode.RESOURCE_EXHAUSTED)

_FIRST_BACKOFF = 0.01
_LONGEST_BACKOFF = 1.0


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


class Call:
    """What the requests of one call share. Times are time.monotonic()'s."""

    def __init__(self, deadline: float) -> None:
        self.deadline = deadline
        self.progress = time.monotonic()  # When the last result came.
        self.abandoned = threading.Event()  # Set when nobody wants more results.


@dataclass(frozen=True)
class RetryLimits:
    servers: int
    stall_timeout: float
    retry_for: float


class Retry:
    """The state of one thread's retries for a call."""

    def __init__(self, limits: RetryLimits, call: Call) -> None:
        self._limits = limits
        self._call = call
        self._failures = 0
        self._first_failure = -math.inf

    def time_left(self) -> float:
        """For the next attempt."""
        stalled = self._call.progress + self._limits.stall_timeout
        return min(self._call.deadline, stalled) - time.monotonic()

    def wait_after(self, code: StatusCode) -> bool:
        """Backs off, and says whether to try again."""
        # An attempt can run out of time while the call has some left, if results came meanwhile.
        if code not in TRANSIENT and code != StatusCode.DEADLINE_EXCEEDED:
            return False
        now = time.monotonic()
        if self._call.progress > self._first_failure:
            self._failures, self._first_failure = 0, now
        self._failures += 1
        rounds, untried = divmod(self._failures, self._limits.servers)
        wait = 0.0
        if not untried:
            left = self._first_failure + self._limits.retry_for - now
            if left <= 0:
                return False
            backoff = min(_FIRST_BACKOFF * 2 ** min(rounds - 1, 16), _LONGEST_BACKOFF)
            wait = min(backoff * random.uniform(0.5, 1), left)
        return wait < self.time_left() and not self._call.abandoned.wait(wait)
