"""Connects to a Ray cluster, or starts a private one that nothing else can reach."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from rayflow.errors import InputError

# Results go to the store, so Ray's own memory carries only the model and small messages.
_OBJECT_STORE_BYTES = 1 << 30
_ALWAYS = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_BACKEND_LOG_LEVEL": "fatal",  # Ray Data sets off an alarming but harmless message
}
_PRIVATE = "RAYFLOW_PRIVATE_RAY"
_LONGEST_TEMP_PATH = 28  # Ray's sockets live under it, and their paths are limited to 107 bytes


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Ray's C++ core prints a line as it starts, and has no setting to stop it."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nothing:
            os.dup2(nothing.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextmanager
def ray_session(address: str | None) -> Iterator[None]:
    """Ray for the length of the block. A Ray that the caller already started is left running."""
    address = address or os.environ.get("RAY_ADDRESS")
    with ExitStack() as stack:
        stack.enter_context(environment(_ALWAYS))
        import ray

        if not ray.is_initialized():
            if address and address != "local":
                stack.callback(ray.shutdown)
                _connect(address)
            else:
                _start_private(stack)
        yield


def is_private() -> bool:
    """Whether this process started its Ray, which then has one machine and no other job."""
    return _PRIVATE in os.environ


def _connect(address: str) -> None:
    import ray

    if address.startswith(("http://", "https://")):
        raise InputError(f"{address} is a dashboard. Send jobs there with `rayflow submit`.")
    try:
        with _without_stderr():
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"The Ray cluster at {address} cannot be reached: {error}") from None


def _start_private(stack: ExitStack) -> None:
    import ray
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_PATH - len("/rf-12345678")
    folder = tempfile.TemporaryDirectory(
        prefix="rf-", dir=None if short else "/tmp", ignore_cleanup_errors=True
    )
    home = stack.enter_context(folder)
    # Ray's head asks three clouds' metadata servers where it runs, unless this file is in its home.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")

    def reread_authentication() -> None:
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()

    # Ray reads these on import, which the caller's program may have done long ago.
    stack.callback(reread_authentication)
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # by default any other busy program starves the workers
        # Workers that start ahead of time lack the job's environment, and would never be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        _PRIVATE: "1",
        "PYTHONUSERBASE": site.getuserbase(),
    }
    stack.enter_context(environment(settings))
    reread_authentication()
    stack.callback(_stop_private, others=set(psutil.Process().children()))
    real_home = os.path.expanduser("~")  # workers need it for credentials and caches
    with environment({"HOME": home}), _without_stderr():
        ray.init(
            "local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            runtime_env={"env_vars": {"HOME": real_home}},
            _temp_dir=home,
        )


def _stop_private(others: set[psutil.Process]) -> None:
    """Stops Ray and then its workers, which outlive it if they are busy."""
    import ray

    ours = []
    for child in set(psutil.Process().children()) - others:
        with suppress(psutil.Error):
            if any(os.path.dirname(ray.__file__) in word for word in child.cmdline()):
                ours += [child, *child.children(recursive=True)]
                if child.exe() == psutil.Process().exe():
                    child.kill()  # a monitor or the dashboard, which takes a second to end itself
    try:
        ray.shutdown()
    finally:
        for process in ours:
            with suppress(psutil.Error):
                process.kill()
