"""What training workers tell the driver. Alone here, so that its actor imports nothing heavy."""

from typing import Any


class News:
    def __init__(self) -> None:
        self._reports: list[dict[str, Any]] = []
        self._failures: list[Exception] = []

    def tell(self, report: dict[str, Any]) -> None:
        self._reports.append(report)

    def take(self) -> list[dict[str, Any]]:
        reports, self._reports = self._reports, []
        return reports

    def fail(self, error: Exception) -> None:
        """For an error that starting again would not cure."""
        self._failures.append(error)

    def failure(self) -> Exception | None:
        return next(iter(self._failures), None)
