"""Who has claimed which tile. Alone in this module, so that its actor does not import torch."""

from collections.abc import Hashable


class Registry:
    def __init__(self) -> None:
        self.owners: dict[Hashable, str] = {}

    def claim(self, key: Hashable, claimant: str) -> bool:
        return self.owners.setdefault(key, claimant) == claimant

    def release(self, key: Hashable) -> None:
        self.owners.pop(key, None)
