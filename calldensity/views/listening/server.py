"""The listening page's server: its requests, who may make them, and starting and stopping it."""

import secrets
import socket
import threading
import webbrowser
from dataclasses import asdict
from html import escape
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any, Self, get_args

from flask import Blueprint, Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from calldensity.advice import option
from calldensity.choices import Names
from calldensity.display import plural
from calldensity.review.labels import Label, one_line
from calldensity.review.sheets import YES_MEANS
from calldensity.views.listening.rounds import Rounds
from calldensity.views.listening.session import ChangedElsewhereError, Session, Visitor
from calldensity.views.listening.sounds import Tuning, rendered

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_LONGEST_REMARK, _WIDER = 2000, 8
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def make_app(rounds: Rounds, token: str, **started_with: Any) -> Flask:
    """Everything is served under /token/, which keeps out other users of this computer too."""
    app = Flask(__name__, static_url_path=f"/{token}")
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=2**18)
    app.register_blueprint(_routes(rounds, started_with), url_prefix=f"/{token}")

    @app.get(f"/{token}/")
    def page() -> Response:
        return app.send_static_file("page.html")

    @app.before_request
    def admit() -> None:
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(
                403,
                "This address is incomplete, or from an earlier start of the listening page. Your answers "
                "are saved. Open the address that calldensity listen printed last.",
            )
        own = request.host_url.rstrip("/")
        foreign = request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin")
        # A notebook, which is another site, may link to the page or frame it, and do nothing more.
        opening = request.endpoint == "page" and request.headers.get("Sec-Fetch-Mode") == "navigate"
        if request.headers.get("Origin", own) != own or (foreign and not opening):
            abort(403, "Requests from other sites are refused.")

    @app.after_request
    def restrict(response: Response) -> Response:
        response.headers.update(_HEADERS)
        if request.endpoint in ("page", "static") and response.status_code == 200:
            # Python takes these from the Windows registry, where they can be plain text.
            response.mimetype = _TYPES[PurePosixPath(request.path).suffix or ".html"]
        return response

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> ResponseReturnValue:
        if "text/html" in request.headers.get("Accept", ""):
            return error
        return {"problem": error.description}, error.code or 500

    @app.errorhandler(ValueError)
    @app.errorhandler(OSError)
    def failed(error: Exception) -> ResponseReturnValue:
        if isinstance(error, ChangedElsewhereError):
            return {"problem": str(error), "conflict": error.clip}, 409
        return {"problem": str(error)}, 422

    return app


def _routes(rounds: Rounds, started_with: dict[str, Any]) -> Blueprint:
    routes, session, sounds = Blueprint("session", __name__), rounds.session, rounds.session.sounds

    def known(clip: str) -> str:
        return clip if clip in session.rows else abort(404, "This review has no such clip.")

    def state_of(listener: Visitor) -> dict[str, Any]:
        state = session.state(listener)
        return state | rounds.keep_ahead(state)

    @routes.get("/so-far")
    def so_far() -> dict[str, Any]:
        return rounds.so_far()

    @routes.get("/review")
    def review() -> dict[str, Any]:
        progress = session.progress()
        return progress | {
            "budget": rounds.budget(progress["cost"]),
            "name": session.folder.name,
            "key": session.key,
            "species": session.review.species,
            "yes_means": YES_MEANS,
            "last_listener": session.last_listener(),
            **started_with,
        }

    @routes.get("/clips/<clip>")
    def clip(clip: str) -> dict[str, Any]:
        wide, tuning = request.args.get("wide") == "true", _tuning()
        try:
            excerpt = sounds.excerpt(
                session.rows[known(clip)].window, sounds.context * (_WIDER if wide else 1)
            )
        except (ValueError, OSError) as error:
            return {"problem": str(error), "unplayable": not wide}
        return rendered(excerpt, tuning)

    @routes.get("/clips/<clip>/source")
    def source(clip: str) -> dict[str, Any]:
        return {"source": sounds.source(session.rows[known(clip)].window)}

    @routes.get("/clips/<clip>/examples/<int:number>")
    def example(clip: str, number: int) -> dict[str, Any]:
        """The examples come round and round."""
        if not (examples := session.examples(known(clip))):
            return {"count": 0}
        one = examples[number % len(examples)]
        about = {"count": len(examples), "name": isinstance(one, Path) and one.name}
        return rendered(sounds.excerpt(one, sounds.context), _tuning()) | about

    @routes.post("/state")
    def state() -> dict[str, Any]:
        return state_of(_listener())

    @routes.post("/answered")
    def answered() -> dict[str, Any]:
        place = _field("place")
        return session.answered(_listener(), int(place) if place.isdecimal() else known(place))

    @routes.post("/answer")
    def answer() -> dict[str, Any]:
        who, labels = _listener(), _labels("labels")
        if not labels or len({session.rows[known(clip)].window for clip in labels}) > 1:
            abort(400, "An answer is about one window.")
        remarks = {name: one_line(_field(name))[:_LONGEST_REMARK] for name in ("note", "other_species")}
        session.answer(who, labels, was=_labels("was"), remarked=_labels("remarked"), **remarks)
        if _field("star"):
            for clip, label in labels.items():
                sounds.star(clip, _field("star") == "on" and label == "yes")
        return state_of(who)

    @routes.post("/skip")
    def skip() -> dict[str, Any]:
        session.skip(known(_field("clip")))
        return state_of(_listener())

    @routes.post("/audio")
    def audio() -> dict[str, Any]:
        # Windows puts quotes around a copied path.
        folder = _field("folder").strip('"') or abort(400, "Give the folder of the recordings.")
        reply = session.point_to(folder)
        return state_of(_listener()) | {"reply": reply}

    return routes


def _tuning() -> Tuning:
    number = request.args.get
    wanted = (number("low", 0.0, float), number("high", None, float), number("speed", 1.0, float))
    return Tuning(*wanted, number("filtered") == "true")


def _body() -> dict[str, Any]:
    body = request.get_json()
    return body if isinstance(body, dict) else abort(400, "A request is a JSON object.")


def _field(name: str) -> str:
    value = _body().get(name, "")
    return value.strip() if isinstance(value, str) else abort(400, f"{name} must be text.")


def _labels(name: str) -> dict[str, Label]:
    labels = _body().get(name, {})
    if not isinstance(labels, dict) or any(label not in get_args(Label) for label in labels.values()):
        abort(400, "A label is yes, no or unsure.")
    return labels


def _listener() -> Visitor:
    return Visitor(one_line(_field("listener")), _field("hearing") == "answered")


_LOOPBACK = "127.0.0.1"
# A browser keeps settings by port, so the same one is used whenever it is free.
_USUAL_PORT = 8642


class ListeningPage:
    """A running listening page at `url`. A notebook shows it in place; `stop()` ends it."""

    def __init__(self, rounds: Rounds, port: int | None, **started_with: Any) -> None:
        self._rounds, token = rounds, secrets.token_hex(12)
        app = make_app(rounds, token, **started_with)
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
        self._rounds.stop()

    def progress(self) -> str:
        """The clips answered, the recordings missing, and how well listeners agree.

        Returns
        -------
        str
            Plain text.
        """
        session = self._rounds.session
        counts = session.progress()
        text = f"{counts['answered']:,} of {plural(counts['total'], 'clip')} answered."
        if budget := self._rounds.budget(counts["cost"]):
            text = f"{counts['spent']:,} of the budget's {plural(budget, 'answer')} given."
        if counts["shared"]:
            text += (
                f" Listeners agree on {counts['agreed']:,} of the {counts['shared']:,} that several heard."
            )
        if missing := session.missing():
            text += (
                f" No recording was found for {plural(missing, 'clip')}: "
                f"give the audio folder on the page, or with {option('audio')}."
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
    aim: str | None = None,
    scores: str | PathLike[str] | None = None,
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
    aim
        What those rounds are for, as in `draw_more`.
    scores
        Where the scores are, if they have moved. Only further rounds need them.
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
    if listener := one_line(listener):
        Visitor(listener)
    low, high = band or (0.0, None)
    tuning = None if band is None and speed is None else Tuning(low, high, 1.0 if speed is None else speed)
    folder = Path(folder).expanduser().resolve()
    session = Session(folder, audio=audio, species=species, channel=channel, references=references)
    rounds = Rounds(session, budget, by, aim, scores)
    try:
        page = ListeningPage(rounds, port, listener=listener, tuning=tuning and asdict(tuning))
    except OSError:
        rounds.stop()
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
