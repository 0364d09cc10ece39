"""Names a worker's class without importing it, which spares the driver the import of torch."""

import pkgutil
from functools import partial
from typing import Any


def _called(name: str, *arguments: Any) -> Any:
    return pkgutil.resolve_name(f"rayflow.pipelines.{name}")(*arguments)


def deferred(name: str, *arguments: Any) -> partial[Any]:
    """`name` is `module:callable`, in this package."""
    return partial(_called, name, *arguments)
