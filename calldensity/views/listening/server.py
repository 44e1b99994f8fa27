"""Starting and stopping the listening page."""

import secrets
import socket
import threading
import webbrowser
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any, Self

from werkzeug.serving import WSGIRequestHandler, make_server

from calldensity.estimates.display import plural
from calldensity.review.options import Names
from calldensity.views.listening.references import References
from calldensity.views.listening.rendering import Tuning
from calldensity.views.listening.rounds import Rounds
from calldensity.views.listening.routes import Sitting, make_app
from calldensity.views.listening.session import Session, Visitor

_LOOPBACK = "127.0.0.1"
# A browser keeps settings by port, so the same one is used whenever it is free.
_USUAL_PORT = 8642


class ListeningPage:
    """A running listening page at `url`. A notebook shows it in place; `stop()` ends it."""

    def __init__(self, sitting: Sitting, port: int | None) -> None:
        self._sitting, token = sitting, secrets.token_hex(12)
        app = make_app(sitting, token)
        with _open_port(port) as opened:
            port = opened.getsockname()[1]
            self._server = make_server(
                _LOOPBACK, port, app, threaded=True, request_handler=_Quiet, fd=opened.fileno()
            )
        self.url = f"http://{_LOOPBACK}:{port}/{token}/"
        self._thread = threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Keep a script alive until the page is stopped, or Ctrl+C is pressed."""
        # Windows does not interrupt a join that has no timeout.
        while self._thread.is_alive():
            self._thread.join(0.5)

    def stop(self) -> None:
        """Stop serving. Every answer is already on disk."""
        self._server.shutdown()
        self._thread.join()
        self._sitting.rounds.stop()

    def progress(self) -> str:
        """The clips answered, the recordings missing, and how well listeners agree."""
        counts = self._sitting.session.progress()
        text = f"{counts['answered']:,} of {plural(counts['total'], 'clip')} answered."
        if counts["shared"]:
            text += (
                f" Listeners agree on {counts['agreed']:,} of the {counts['shared']:,} that several heard."
            )
        if counts["missing"]:
            text += (
                f" No recording was found for {plural(counts['missing'], 'clip')}: "
                "give the audio folder on the page, or with audio= (--audio)."
            )
        return text

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"Listening page at {self.url}\n{self.progress()}"

    def _repr_html_(self) -> str:
        url = escape(self.url)
        return (
            f'<iframe src="{url}" title="Listening page" allow="autoplay" '
            'style="width: 100%; height: 720px; border: 1px solid #ccc"></iframe>'
            f'<p><a href="{url}" target="_blank">Open in a tab of its own</a></p>'
        )


def listen(
    folder: str | PathLike[str],
    *,
    audio: str | PathLike[str] | None = None,
    listener: str = "",
    species: Names = None,
    budget: int | None = None,
    by: Names = None,
    band: tuple[float, float] | None = None,
    speed: float | None = None,
    channel: int | None = None,
    references: str | PathLike[str] | None = None,
    port: int | None = None,
    browser: bool = False,
) -> ListeningPage:
    """Serve a saved review's clips on this computer, to be answered one at a time.

    It returns at once, and serves until `stop()` or the end of Python. Answers go straight to the folder,
    so `load_review(folder)` has them at any moment.

    Parameters
    ----------
    folder
        Where the review was saved.
    audio
        Where the recordings are, if they have moved. It is remembered.
    listener
        Who is listening. Otherwise the page asks.
    species
        Only some of the review's species.
    budget
        The answers that the review may cost in all, those so far included. The page draws further rounds,
        as `draw_more` does, until they are spent.
    by
        The groups that those rounds are for, and that the page sums up. By default, as first drawn.
    band, speed
        The frequencies to show, in Hz, and the speed of playback. The page can change both, for each
        species.
    channel
        Counted from 1. By default the one that was scored, or else the mix.
    references
        A folder of example calls, in files or folders named for their species. By default the folder
        `references` in the review's own.
    port
        By default 8642, or any free port if that is taken.
    browser
        Open the page in a browser.

    Returns
    -------
    ListeningPage
        The running page, at its `url`.
    """
    if not isinstance(folder, str | PathLike):
        raise TypeError("listen takes the folder of a saved review: review.save('owl'), then listen('owl').")
    if listener := " ".join(listener.split()):
        Visitor(listener)
    low, high = band or (0.0, None)
    tuning = None if band is None and speed is None else Tuning(low, high, 1.0 if speed is None else speed)
    session = Session(Path(folder).expanduser().resolve(), audio=audio, species=species, channel=channel)
    sitting = Sitting(session, References(session, references), Rounds(session, budget, by), listener, tuning)
    try:
        page = ListeningPage(sitting, port)
    except OSError:
        sitting.rounds.stop()
        raise
    if browser:
        webbrowser.open(page.url)
    return page


class _Quiet(WSGIRequestHandler):
    def log(self, type: str, message: str, *args: Any) -> None:
        """Requests are not logged: their addresses hold the token."""


def _open_port(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, _USUAL_PORT if port is None else port))
    except OSError as error:
        if port is not None:
            raise OSError(f"Cannot use port {port} ({error}). Choose another, or leave it out.") from error
        return socket.create_server((_LOOPBACK, 0))
