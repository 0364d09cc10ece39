"""`rayflow view`."""

import threading
import webbrowser
from contextlib import suppress
from typing import Any

from rayflow.io import output
from rayflow.report.found import FoundSite
from rayflow.report.server import Server
from rayflow.report.walk import WalkSite
from rayflow.settings import ViewSettings
from rayflow.store import Location, PathLike


def open_site(out: PathLike) -> WalkSite | FoundSite:
    run = Location(out)
    if (output.read_record(run.required()) or {}).get("kind") == "locations":
        return FoundSite(run, output.finished_record(run, "locations", "localize"))
    return WalkSite(run, output.finished_record(run, "panoramas", "generate"))


def view(out: PathLike, **options: Any) -> None:
    """Opens a finished run in the browser, and serves it until Ctrl-C.

    `options` are those of `ViewSettings`.
    """
    settings = ViewSettings.of(options)
    with Server(open_site(out), settings.port) as server, suppress(KeyboardInterrupt):
        print(f"{Location(out)} is at {server.url} until you press Ctrl-C.", flush=True)
        if not settings.no_browser:  # a text browser would wait here for the server
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
