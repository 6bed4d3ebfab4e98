"""What one worker has exchanged with one server."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass(slots=True)
class Traffic:
    """Bytes and messages count only what goes through MPI; ``raw`` is before filters."""

    keys_pulled: int = 0
    keys_pushed: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    raw_bytes_sent: int = 0
    raw_bytes_received: int = 0
    messages: int = 0
    staleness: Counter[int] = field(default_factory=Counter)

    def add_message(self, sent: int, received: int = 0) -> None:
        self.messages += 1
        self.bytes_sent += sent
        self.raw_bytes_sent += sent
        self.add_received(received)

    def add_received(self, size: int) -> None:
        self.bytes_received += size
        self.raw_bytes_received += size
