"""A small HTTP client and server."""

import json
import ssl
import threading
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass
class Reply:
    status: int
    text: str
    content_type: str = "application/json"

    def ok(self) -> "Reply":
        assert 200 <= self.status < 300, f"{self.status}: {self.text}"
        return self

    def json(self) -> Json:
        """The body of a reply that must be a success."""
        body: Json = json.loads(self.ok().text)
        return body


class Client:
    """Sends a text body as it is, and any other as JSON. No connection is status 0."""

    def __init__(self, url: str, token: str = "", tls: ssl.SSLContext | None = None) -> None:
        self.url = url
        self.token = token
        self.opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )

    def send(
        self, method: str, path: str, body: object = None, content_type: str = "application/json"
    ) -> Reply:
        request = urllib.request.Request(self.url + path, method=method)
        if body is not None:
            request.data = (body if isinstance(body, str) else json.dumps(body)).encode()
            request.add_header("Content-Type", content_type)
        if self.token:
            request.add_header("Authorization", f"Bearer {self.token}")
        try:
            response = self.opener.open(request, timeout=60)
        except urllib.error.HTTPError as refusal:
            response = refusal
        except OSError as error:
            return Reply(0, str(error))
        with response:
            text = response.read().decode()
            return Reply(response.status, text, response.headers.get("Content-Type", ""))

    def get(self, path: str) -> Reply:
        return self.send("GET", path)

    def put(self, path: str, body: object) -> Reply:
        return self.send("PUT", path, body)

    def post(self, path: str, body: object) -> Reply:
        return self.send("POST", path, body)

    def delete(self, path: str) -> Reply:
        return self.send("DELETE", path)


@dataclass
class Request:
    method: str
    path: str
    body: str
    content_type: str
    token: str
    headers: Message


class Server:
    """Answers GET and POST on a free loopback port."""

    def __init__(
        self, answer: Callable[[Request], Reply], tls: ssl.SSLContext | None = None
    ) -> None:
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                token = self.headers.get("Authorization", "").removeprefix("Bearer ")
                content_type = self.headers.get("Content-Type", "")
                request = Request(self.command, self.path, body, content_type, token, self.headers)
                reply = answer(request)
                self.send_response(reply.status)
                self.send_header("Content-Type", reply.content_type)
                self.send_header("Content-Length", str(len(reply.text.encode())))
                self.end_headers()
                self.wfile.write(reply.text.encode())

            do_POST = do_GET

            def log_message(self, format: str, *args: object) -> None:
                pass

        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self.http.socket = tls.wrap_socket(self.http.socket, server_side=True)
        self.port = self.http.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self.http.serve_forever, args=[0.05], daemon=True).start()

    def stop(self) -> None:
        self.http.shutdown()
        self.http.server_close()


class Relay(Server):
    """Passes requests on to a server and keeps them, so that a test can count a client's rounds."""

    def __init__(self, upstream: str) -> None:
        self.upstream = upstream
        self.requests: list[Request] = []
        super().__init__(self.forward)

    def forward(self, request: Request) -> Reply:
        self.requests.append(request)
        client = Client(self.upstream, request.token)
        reply = client.send(
            request.method, request.path, request.body or None, request.content_type
        )
        return reply if reply.status else Reply(502, reply.text, "text/plain")
