"""Who computes which tile. Alone in this module, so that its actor imports nothing heavy."""

from collections.abc import Hashable


class Claims:
    """A worker on its own computes every tile."""

    def take(self, key: Hashable) -> bool:
        return True

    def release(self, key: Hashable) -> None:
        pass


class Registry:
    def __init__(self) -> None:
        self.owners: dict[Hashable, str] = {}

    def claim(self, key: Hashable, claimant: str) -> bool:
        return self.owners.setdefault(key, claimant) == claimant

    def release(self, key: Hashable) -> None:
        self.owners.pop(key, None)
