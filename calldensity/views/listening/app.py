"""The page's requests, and who may make them."""

import secrets
from base64 import b64encode
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import Any, get_args

from flask import Blueprint, Flask, Response, abort, request
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from calldensity.review.labels import Label
from calldensity.review.sheets import YES_MEANS
from calldensity.views.listening.rendering import Tuning, as_png, as_wav, spectrogram
from calldensity.views.listening.session import ChangedElsewhereError, Listener, Session

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def make_app(session: Session, token: str, listener: str, tuning: Tuning | None) -> Flask:
    """Everything is served under /token/, which keeps out other users of this computer too."""
    app = Flask(__name__, static_url_path=f"/{token}")
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=2**14)
    app.register_blueprint(_routes(session, listener, tuning), url_prefix=f"/{token}")

    @app.get(f"/{token}/")
    def page() -> Response:
        return app.send_static_file("page.html")

    @app.before_request
    def admit() -> None:
        if not secrets.compare_digest(request.path.split("/")[1].encode(), token.encode()):
            abort(
                403,
                "This address is incomplete or out of date. Open the one that calldensity listen printed.",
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
        return {"problem": error.description}, error.code or 500

    @app.errorhandler(ValueError)
    @app.errorhandler(OSError)
    def failed(error: Exception) -> ResponseReturnValue:
        return {"problem": str(error)}, 409 if isinstance(error, ChangedElsewhereError) else 422

    return app


def _routes(session: Session, listener: str, tuning: Tuning | None) -> Blueprint:
    routes = Blueprint("session", __name__)

    def known(clip: str) -> dict[str, Any]:
        return session.describe(clip) or abort(404, "This review has no such clip.")

    @routes.get("/review")
    def review() -> dict[str, Any]:
        return session.progress() | {
            "name": session.folder.name,
            "yes_means": YES_MEANS,
            "listener": listener,
            "last_listener": session.last_listener(),
            "tuning": tuning and asdict(tuning),
        }

    @routes.get("/clips/<clip>")
    def clip(clip: str) -> dict[str, Any]:
        row, number = known(clip), request.args.get
        wanted = (number("low", 0.0, float), number("high", None, float), number("speed", 1.0, float))
        try:
            chosen, excerpt = Tuning(*wanted, number("filtered") == "true"), session.excerpt(clip)
            return row | {
                "window": [excerpt.start, excerpt.end],
                "duration": excerpt.duration,
                "band": chosen.band(excerpt.rate),
                "png": b64encode(as_png(spectrogram(excerpt, chosen))).decode(),
                "wav": b64encode(as_wav(excerpt, chosen)).decode(),
            }
        except (ValueError, OSError) as error:
            return row | {"problem": str(error)}

    @routes.post("/state")
    def state() -> dict[str, Any]:
        return session.state(_listener())

    @routes.post("/answer")
    def answer() -> dict[str, Any]:
        who, clip = _listener(), known(_field("clip"))["clip"]
        labels: dict[str, Label] = {label: label for label in get_args(Label)}
        if _field("label") not in labels:
            abort(400, "A label is yes, no or unsure.")
        session.answer(who, clip, labels[_field("label")], was=labels.get(_field("was")))
        return session.state(who)

    @routes.post("/skip")
    def skip() -> dict[str, Any]:
        session.skip(known(_field("clip"))["clip"])
        return session.state(_listener())

    @routes.post("/audio")
    def audio() -> dict[str, Any]:
        # Windows puts quotes around a copied path.
        session.point_to(_field("folder").strip('"') or abort(400, "Give the folder of the recordings."))
        return session.state(_listener())

    return routes


def _field(name: str) -> str:
    body = request.get_json()
    value = body.get(name, "") if isinstance(body, dict) else None
    return value.strip() if isinstance(value, str) else abort(400, f"{name} must be text.")


def _listener() -> Listener:
    return Listener(" ".join(_field("listener").split()), _field("hearing") == "answered")
