"""A web server that only this computer, and only whoever has its address, can use."""

import logging
import secrets
from typing import Any

import flask
from pydantic import ValidationError
from waitress.server import create_server
from werkzeug import Response
from werkzeug.exceptions import HTTPException, SecurityError

from birdnd.errors import InputError, file_error
from birdnd.report.page import rendered
from birdnd.serving.routes import routes
from birdnd.serving.survey import Survey

LOOPBACK = "127.0.0.1"
MOST_REQUEST_BYTES = 1 << 16
HEADERS = {
    # The address holds the token.
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Server:
    """The token is the first part of every path. A cookie would also go to other ports.

    `one_time_address` leads to `address` once. It is for a browser's command line, which other
    users of the computer can read.
    """

    def __init__(self, survey: Survey, port: int) -> None:
        self._token, self._invitation = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self.app = flask.Flask(__name__, static_folder=None)
        # Or a web page could point a name of its own at this computer, and read the answers.
        self.app.config["TRUSTED_HOSTS"] = [LOOPBACK, "localhost"]
        self.app.register_blueprint(routes(survey), url_prefix=f"/{self._token}")
        self.app.before_request(self._require_token)
        self.app.after_request(_with_headers)
        for kind in (InputError, OSError, ValidationError, HTTPException):
            self.app.register_error_handler(kind, self._refusal)
        # A page of spectrograms always makes a queue.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        try:
            http: Any = create_server(
                self.app, host=LOOPBACK, port=port, max_request_body_size=MOST_REQUEST_BYTES
            )
        except OSError as error:
            raise InputError(
                f"Port {port} cannot be used ({error.strerror}). Drop serve.port=."
            ) from error
        self._http, root = http, f"http://{LOOPBACK}:{http.effective_port}"
        self.address, self.one_time_address = f"{root}/{self._token}/", f"{root}/{self._invitation}"

    def run(self) -> None:
        """Until Ctrl+C."""
        self._http.run()

    def close(self) -> None:
        self._http.task_dispatcher.shutdown()
        self._http.close()

    def _require_token(self) -> Response | None:
        if isinstance(refused := flask.request.routing_exception, SecurityError):
            return Response(refused.description, refused.code, mimetype="text/plain")
        given = flask.request.path.removeprefix("/").partition("/")[0].encode()
        if secrets.compare_digest(given, self._token.encode()):
            return None
        if secrets.compare_digest(given, self._invitation.encode()):
            self._invitation = secrets.token_urlsafe(24)
            return flask.redirect(self.address)
        return Response("Open the address that `birdnd serve` printed.", 403, mimetype="text/plain")

    def _refusal(self, error: Exception) -> Response:
        status, message = 400, str(error)
        if isinstance(error, HTTPException):
            status, message = error.code or status, error.description or ""
        elif isinstance(error, OSError):
            status, message = 500, file_error(error)
        elif isinstance(error, ValidationError):
            first = error.errors()[0]
            message = f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
        if flask.request.is_json:
            return Response(
                message.encode(errors="backslashreplace"), status, mimetype="text/plain"
            )
        page = rendered("refusal", title="That did not work", message=message, home=self.address)
        return Response(page, status, mimetype="text/html")


def _with_headers(response: flask.Response) -> flask.Response:
    response.headers.update(HEADERS)
    return response
