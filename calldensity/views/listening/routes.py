"""The page's requests, and who may make them."""

import secrets
from base64 import b64encode
from dataclasses import asdict, dataclass
from html import escape
from pathlib import PurePosixPath
from typing import Any, get_args

from flask import Blueprint, Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from calldensity.review.labels import Label, one_line
from calldensity.review.sheets import YES_MEANS
from calldensity.views.excerpts import Excerpt
from calldensity.views.listening.references import References
from calldensity.views.listening.rendering import Tuning, as_png, as_wav, spectrogram
from calldensity.views.listening.rounds import Rounds
from calldensity.views.listening.session import ChangedElsewhereError, Session, Visitor

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_PLAIN_PAGE = (
    '<!doctype html><html lang="en"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<title>Listen · calldensity</title><h1>This page cannot be shown</h1><p>{}</p></html>"
)
_LONGEST_REMARK = 2000
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


@dataclass(frozen=True)
class Sitting:
    """What one start of the page works with. `listener` and `tuning` are what it was started with."""

    session: Session
    references: References
    rounds: Rounds
    listener: str = ""
    tuning: Tuning | None = None


def make_app(sitting: Sitting, token: str) -> Flask:
    """Everything is served under /token/, which keeps out other users of this computer too."""
    app = Flask(__name__, static_url_path=f"/{token}")
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=2**18)
    app.register_blueprint(_routes(sitting), url_prefix=f"/{token}")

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
            return _PLAIN_PAGE.format(escape(error.description or "")), error.code or 500
        return {"problem": error.description}, error.code or 500

    @app.errorhandler(ValueError)
    @app.errorhandler(OSError)
    def failed(error: Exception) -> ResponseReturnValue:
        return {"problem": str(error)}, 409 if isinstance(error, ChangedElsewhereError) else 422

    return app


def _routes(sitting: Sitting) -> Blueprint:
    routes, session, references = Blueprint("session", __name__), sitting.session, sitting.references

    def known(clip: str) -> str:
        return clip if clip in session.rows else abort(404, "This review has no such clip.")

    def state_of(listener: Visitor) -> dict[str, Any]:
        state = session.state(listener)
        coming = sitting.rounds.keep_ahead(state["total"] - state["answered"])
        return state | coming | {"notices": [*state["notices"], *filter(None, [coming["stopped"]])]}

    @routes.get("/so-far")
    def so_far() -> dict[str, Any]:
        return sitting.rounds.so_far(session.answers())

    @routes.get("/review")
    def review() -> dict[str, Any]:
        return session.progress() | {
            "name": session.folder.name,
            "key": session.key,
            "species": session.review.species,
            "yes_means": YES_MEANS,
            "listener": sitting.listener,
            "last_listener": session.last_listener(),
            "tuning": sitting.tuning and asdict(sitting.tuning),
        }

    @routes.get("/clips/<clip>")
    def clip(clip: str) -> dict[str, Any]:
        try:
            excerpt = session.excerpt(known(clip), wide=request.args.get("wide") == "true")
        except (ValueError, OSError) as error:
            return {"problem": str(error), "unplayable": request.args.get("wide") != "true"}
        return _rendered(excerpt)

    @routes.get("/clips/<clip>/source")
    def source(clip: str) -> dict[str, Any]:
        return {"source": session.source(known(clip))}

    @routes.get("/clips/<clip>/examples/<int:number>")
    def example(clip: str, number: int) -> dict[str, Any]:
        try:
            excerpt, caption = references.example(known(clip), number)
        except LookupError as error:
            return {"problem": str(error)}
        return _rendered(excerpt) | {"caption": caption}

    @routes.post("/state")
    def state() -> dict[str, Any]:
        return state_of(_listener())

    @routes.post("/answered")
    def answered() -> dict[str, Any]:
        place = _field("place")
        task = session.answered(_listener(), int(place) if place.isdecimal() else known(place))
        return task | {"starred": task["clip"] in references.starred()}

    @routes.post("/answer")
    def answer() -> dict[str, Any]:
        who, labels = _listener(), _labels("labels")
        if not labels or len({session.rows[known(clip)].window for clip in labels}) > 1:
            abort(400, "An answer is about one window.")
        remarks = {name: one_line(_field(name))[:_LONGEST_REMARK] for name in ("note", "other_species")}
        session.answer(who, labels, was=_labels("was"), **remarks)
        if _field("star"):
            for clip, label in labels.items():
                references.star(clip, _field("star") == "on" and label == "yes")
        return state_of(who)

    @routes.post("/skip")
    def skip() -> dict[str, Any]:
        session.skip(known(_field("clip")))
        return state_of(_listener())

    @routes.post("/audio")
    def audio() -> dict[str, Any]:
        # Windows puts quotes around a copied path.
        session.point_to(_field("folder").strip('"') or abort(400, "Give the folder of the recordings."))
        return state_of(_listener())

    return routes


def _rendered(excerpt: Excerpt) -> dict[str, Any]:
    number = request.args.get
    wanted = (number("low", 0.0, float), number("high", None, float), number("speed", 1.0, float))
    try:
        tuning = Tuning(*wanted, number("filtered") == "true")
        return {
            "window": [excerpt.start, excerpt.end],
            "duration": excerpt.duration,
            "band": tuning.band(excerpt.rate),
            "png": b64encode(as_png(spectrogram(excerpt, tuning))).decode(),
            "wav": b64encode(as_wav(excerpt, tuning)).decode(),
        }
    except ValueError as error:
        return {"problem": str(error)}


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
