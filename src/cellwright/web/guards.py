"""What a request has to pass apart from sign-in: its Host, its Origin and its sender's rate."""

import time
from collections import Counter
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from cellwright.web.options import Options, host_of, is_loopback


class Addresses:
    """Checks Host and Origin, against DNS rebinding and other sites' pages."""

    def __init__(self, options: Options, base_url: str) -> None:
        self._hosts = {host_of(base_url), options.host, *options.hosts}
        self._origins = {base_url, *options.origins}

    def is_our_host(self, request: HTTPConnection) -> bool:
        """Whether Host names this server. Any port passes, as a container's may be mapped."""
        named = request.headers.get("host", "")
        try:
            is_bare = urlsplit(f"//{named}").netloc == named and "@" not in named
            host = host_of(f"//{named}")
        except ValueError:
            return False
        reached_at = (request.scope.get("server") or [None])[0]
        return is_bare and (host in self._hosts or host == reached_at or is_loopback(host))

    def is_our_origin(self, request: HTTPConnection) -> bool:
        """Whether Origin is allowed. A request with none passes, as only browsers send it."""
        origin, host = request.headers.get("origin"), request.headers.get("host")
        return origin is None or origin in {*self._origins, f"http://{host}", f"https://{host}"}


class RateLimit:
    """Limits each sender's requests a minute. It holds no more than one minute's senders."""

    def __init__(self, per_minute: int) -> None:
        self.per_minute = per_minute
        self._counts: Counter[str] = Counter()
        self._ends = 0.0

    def seconds_to_wait(self, sender: str) -> int:
        """Counts this request; 0 if it may go ahead."""
        now = time.monotonic()
        if now >= self._ends:
            self._counts, self._ends = Counter(), now + 60
        self._counts[sender] += 1
        return int(self._ends - now) + 1 if self._counts[sender] > self.per_minute else 0
