"""The exceptions that rayflow raises on purpose."""


class RayflowError(Exception):
    """A job failed for a reason that its message explains. Exit status 1."""


class InputError(RayflowError):
    """The input cannot be used; the message names the file and the cause. Exit status 2."""


class StoreError(RayflowError):
    """A store is unreachable or full. That may pass, so it says nothing about the input."""


class AccessError(StoreError, InputError):
    """A store refused the credentials, or there are none."""


class Dispossessed(RayflowError):
    """A job can no longer write to its folder."""


class DiskFull(StoreError):
    """Waiting will not help."""


def is_outage(error: object) -> bool:
    return type(error) is StoreError
