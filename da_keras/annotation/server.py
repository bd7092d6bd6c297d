"""The live page's local server. Every address lies under a secret, so it needs no cookie and works inside a frame."""

import fnmatch
import os
import secrets
import threading
from typing import Any, Protocol
from urllib.parse import quote

import flask
import numpy as np
import waitress
from waitress.server import BaseWSGIServer
from werkzeug.exceptions import HTTPException

from da_keras.annotation.log import TEACH
from da_keras.annotation.page import page, pictures
from da_keras.annotation.session import Session
from da_keras.data.entry import Entry
from da_keras.errors import UserError

ADDRESS = "127.0.0.1"
_LOCAL = (ADDRESS, "localhost")
# Colab's port proxy sends the first as Host, and its pages have one of the others.
_COLAB = ("*.codatalab-user-runtimes.internal", "*.prod.colab.dev", "*colab.googleusercontent.com")
_LARGEST_REQUEST = 2**16
_AREAS = {"small": pictures.SMALL, "large": pictures.LARGE}


class Run(Protocol):
    """What the server asks of a run."""

    def session(self) -> Session: ...

    def finish(self) -> None:
        """Starts training on the log. Until that has ended, `session` raises `UserError`."""

    def progress(self) -> dict[str, Any]:
        """Whether that is `running` or has `failed`, and its `output`."""

    def report(self) -> bytes | None: ...

    def heatmap(self, entry: Entry, column: int) -> np.ndarray: ...


def _refusal(secret: str, in_colab: bool) -> str | None:
    def is_proxy(name: str) -> bool:
        return in_colab and any(fnmatch.fnmatchcase(name, pattern) for pattern in _COLAB)

    request = flask.request
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    # Any port will do, so that the page works through a tunnel.
    if (name := host.partition(":")[0]) not in _LOCAL and not is_proxy(name):
        return "This page is served under its own host name only."
    if origin not in (None, f"http://{host}") and not (origin.startswith("https://") and is_proxy(origin)):
        return "This request came from another site."
    if not secrets.compare_digest(request.path.split("/")[1].encode(), secret.encode()):
        return "Open the whole address that the command printed. It changes each time that the command starts."
    return None


def _text(body: dict[str, Any], name: str, optional: bool = False) -> Any:
    if not (isinstance(value := body.get(name), str) or (optional and value is None)):
        flask.abort(400, f"{name} must be text.")
    return value


def application(run: Run, secret: str) -> flask.Flask:
    app, routes = flask.Flask(__name__, static_folder=None), flask.Blueprint("label", __name__)
    in_colab, turn = "COLAB_RELEASE_TAG" in os.environ, threading.Lock()

    @app.before_request
    def guard() -> None:
        if reason := _refusal(secret, in_colab):
            flask.abort(403, reason)

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.setdefault("Cache-Control", "no-store")
        response.headers.update({"Referrer-Policy": "same-origin", "X-Content-Type-Options": "nosniff"})
        return response

    @app.errorhandler(UserError)
    @app.errorhandler(OSError)
    @app.errorhandler(HTTPException)
    def explain(error: Exception) -> flask.Response:
        if isinstance(error, HTTPException):
            return flask.Response(error.description, error.code, mimetype="text/plain")
        # A page that is opened while the run is being finished loads itself again.
        status, headers = (409, {"Refresh": "3"}) if isinstance(error, UserError) else (500, {})
        return flask.Response(str(error).encode(errors="replace"), status, headers, "text/plain")

    def session() -> Session:
        with turn:
            return run.session()

    def entry_of(digest: str) -> Entry:
        return session().entry(digest) or flask.abort(404, "The run has no such image, or its file has changed.")

    @routes.get("/")
    @routes.get("/label.html")
    def index() -> str:
        return page.live(session())

    @routes.get("/state")
    def state() -> dict[str, Any]:
        with turn:
            return run.session().state(flask.request.args.get("aim", ""))

    @routes.post("/answers")
    def answer() -> dict[str, Any]:
        body = body if isinstance(body := flask.request.get_json(), dict) else {}
        labels, aim = (_text(body, name, optional=True) for name in ("label", "was")), _text(body, "aim", optional=True)
        with turn:
            stored = run.session().record(_text(body, "id"), _text(body, "role"), *labels)
            return {**run.session().state(aim or ""), "conflict": not stored}

    @routes.get("/images/<digest>/<any(small, large, full):size>")
    def image(digest: str, size: str) -> flask.Response:
        entry = entry_of(digest)
        pixels = entry.pixels() if size == "full" else pictures.pixels(entry, _AREAS[size])
        content, kind = pictures.encode(pixels, lossless=size == "full")
        return flask.Response(content, mimetype=kind, headers={"Cache-Control": "private, max-age=86400, immutable"})

    @routes.get("/images/<digest>/heat")
    def heat(digest: str) -> flask.Response:
        with turn:
            now = run.session()
            if digest not in now.rows or now.log.role(digest) != TEACH:
                flask.abort(403, "Only an image that teaches has a heat map.")
            column = now.explained(digest)
        content, kind = pictures.encode(run.heatmap(entry_of(digest), column))
        return flask.Response(content, mimetype=kind, headers={"X-Class": quote(now.names[column])})

    @routes.route("/finish", methods=["GET", "POST"])
    def finish() -> dict[str, Any]:
        with turn:
            if flask.request.method == "POST":
                run.finish()
            return run.progress()

    @routes.get("/report.html")
    def report() -> bytes:
        return run.report() or flask.abort(404, "The run has no report.")

    app.register_blueprint(routes, url_prefix=f"/{secret}")
    return app


def create(run: Run, port: int = 0) -> tuple[BaseWSGIServer, str]:
    """A server that listens already, and the page's address. Port 0 is any free one."""
    secret = secrets.token_urlsafe(24)
    # A browser opens six connections, and a heat map holds one thread for seconds.
    options = {"threads": 8, "max_request_body_size": _LARGEST_REQUEST, "ident": None}
    try:
        server = waitress.create_server(application(run, secret), host=ADDRESS, port=port, **options)
    except OSError as error:
        raise UserError(
            f"--port: {port} cannot be used ({error.strerror}). Choose another, or leave it out."
        ) from error
    return server, f"http://{ADDRESS}:{server.effective_port}/{secret}/"
