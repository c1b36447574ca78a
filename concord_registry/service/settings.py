"""Where the service listens, and how much it takes."""

from dataclasses import dataclass
from pathlib import Path

MEGABYTE = 1_000_000


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    tls_cert: Path | None = None
    tls_key: Path | None = None
    behind_proxy: bool = False
    max_body: int = 256 * MEGABYTE
    max_samples: int = 2000
    max_queue: int = 256

    @property
    def secure(self) -> bool:
        """Whether browsers reach the service over TLS."""
        return self.behind_proxy or self.tls_cert is not None

    @property
    def max_json(self) -> int:
        """Parsed JSON takes several times its size in memory, where a file stays on disk."""
        return self.max_body // 8
