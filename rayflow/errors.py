"""The exceptions that rayflow raises on purpose."""


class RayflowError(Exception):
    """A job failed for a reason that its message explains. Exit status 1."""


class InputError(RayflowError):
    """The input cannot be used; the message names the file and the cause. Exit status 2."""
