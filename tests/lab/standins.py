"""Stand-ins for the hosted services, strict about their documented limits, and able to fail on demand."""

import json
import re
import threading
import time
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

TOKEN = "s3cr3t-t0ken-value"
SECRET_PATH = "/services/T000/B000/s3cr3t-h00k-path"
_OUR_LINK = re.compile(r"<https://\w+\.example\.test/[^<>|]*\|[\w ]+>")


class Receiver:
    """Takes any JSON. `script` holds answers to give first: a status, (status, headers), "hang" or "drop"."""

    def __init__(self, tls=None):
        self.requests, self.accepted, self.breaches = [], [], []
        self.script = deque()
        self.failing = None  # an answer to give for as long as it is set
        self.only_token = None  # if set, the only bearer token that it takes
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = SimpleNamespace(path=self.path, headers=self.headers, body=body, time=time.monotonic())
                receiver.requests.append(request)
                status, headers, answer = receiver._answer(request)
                if status is None:
                    self.close_connection = True
                    return
                answer = answer.encode() if isinstance(answer, str) else json.dumps(answer).encode()
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(answer)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(answer)

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # clients get killed
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def _answer(self, request):
        step = self.failing or (self.script.popleft() if self.script else None)
        if self.only_token and request.headers["Authorization"] != f"Bearer {self.only_token}":
            step = 401
        if step in ("hang", "drop"):
            time.sleep(3 * (step == "hang"))
            return None, {}, ""
        if step not in (None, "half"):
            status, headers = step if isinstance(step, tuple) else (step, {})
            # As careless servers do, it quotes the request, secrets and all.
            return status, headers, {"code": 9, "text": f"failed: {request.path} {request.headers['Authorization']}"}
        try:
            status, answer = self.take(request, half=step == "half")
        except (AssertionError, KeyError, ValueError) as breach:
            self.breaches.append(repr(breach))
            return 400, {}, "invalid_payload"
        return status, {}, answer

    def take(self, request, half):
        self.accepted.append(json.loads(request.body or "{}"))
        return 200, "ok"

    def as_stored(self):
        """The violations that it has accepted, without the two fields that only a sink adds."""
        added = ("type", "timestamp")
        return [{key: value for key, value in record.items() if key not in added} for record in list(self.accepted)]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class Splunk(Receiver):
    poison = None  # events that hold this text are refused

    def take(self, request, half):
        assert request.path == "/services/collector/event" and len(request.body) <= 1_000_000
        if request.headers["Authorization"] != f"Splunk {TOKEN}":
            return 403, {"text": "Invalid token", "code": 4}
        lines = request.body.decode().split("\n")[:-1]
        for number, line in enumerate(lines):
            envelope = json.loads(line)
            assert envelope.keys() <= {"time", "host", "source", "sourcetype", "index", "event", "fields"}
            assert envelope["event"] and 1e9 < envelope["time"] < 1e10
            if half and number == len(lines) // 2:
                return 503, {"text": "Server is busy", "code": 9}
            if self.poison and self.poison in line:
                return 400, {"text": "Invalid data format", "code": 6, "invalid-event-number": number}
            self.accepted.append(envelope["event"])
        return 200, {"text": "Success", "code": 0}


class Otlp(Receiver):
    """Decodes with OpenTelemetry's own definitions."""

    partial = None

    def take(self, request, half):
        assert request.headers["Content-Type"] == "application/json"
        (logs,) = json_format.Parse(request.body, ExportLogsServiceRequest()).resource_logs
        self.accepted += logs.scope_logs[0].log_records
        return 200, {"partialSuccess": self.partial} if self.partial else {}


class Bulk(Receiver):
    """Only for the half-taken batches that a real OpenSearch cannot be made to give."""

    def take(self, request, half):
        items = []
        for number, line in enumerate(request.body.splitlines()[1::2]):
            busy = half and number % 2 == 0
            items.append({"create": {"status": 429, "error": {"type": "busy"}} if busy else {"status": 201}})
            self.accepted += [] if busy else [json.loads(line)["streamer"]]
        return 200, {"errors": half, "items": items}


class Slack(Receiver):
    def take(self, request, half):
        message = json.loads(request.body)
        bot = request.path.startswith("/chat.")
        if bot and request.headers["Authorization"] != f"Bearer {TOKEN}":
            return 200, {"ok": False, "error": "invalid_auth"}
        assert len(self.requests) < 2 or request.time - self.requests[-2].time > 0.7, "about one a second"
        assert 0 < len(message["text"]) <= 40_000 and len(message["blocks"]) <= 50
        texts = [
            (text, block["type"]) for block in message["blocks"] for text in block.get("elements") or [block["text"]]
        ]
        assert sum(len(text["text"]) for text, _ in texts) <= 13_000
        for text, kind in texts:
            assert 0 < len(text["text"]) <= (150 if kind == "header" else 3000)
            assert text["type"] == "plain_text" or (text["verbatim"] and kind != "header")
        assert not re.search("[<>]|&(?!amp;|lt;|gt;)", _OUR_LINK.sub("", json.dumps(message))), "unescaped markup"
        if request.path == "/chat.update":
            assert message["channel"] == "C1" and any(m["own_ts"] == message["ts"] for m in self.accepted)
        ts = f"1700000000.{len(self.accepted):06d}"
        self.accepted.append(message | {"own_ts": ts, "method": request.path})
        return 200, {"ok": True, "channel": "C1", "ts": ts} if bot else "ok"


class Teams(Receiver):
    def take(self, request, half):
        message = json.loads(request.body)
        (attachment,) = message["attachments"]
        assert len(request.body) <= 20_000 and message["type"] == "message"
        assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
        assert all(block["type"] == "RichTextBlock" for block in attachment["content"]["body"]), "Markdown is live"
        assert b"{{" not in request.body and b"<at>" not in request.body
        assert sum(request.time - earlier.time < 300 for earlier in self.requests) <= 25
        self.accepted.append(message)
        return 202, ""


class PagerDuty(Receiver):
    def take(self, request, half):
        event = json.loads(request.body)
        assert request.path == "/v2/enqueue" and event["routing_key"] == TOKEN and len(request.body) <= 512_000
        assert event["event_action"] in ("trigger", "resolve") and 0 < len(event["dedup_key"]) <= 255
        if event["event_action"] == "trigger":
            payload = event["payload"]
            assert 0 < len(payload["summary"]) <= 1024 and payload["source"]
            assert payload["severity"] in ("critical", "error", "warning", "info")
        triggered = {each["dedup_key"] for each in self.accepted}
        if event["event_action"] == "trigger" or event["dedup_key"] in triggered:  # any other is dropped
            self.accepted.append(event)
        return 202, {"status": "success", "dedup_key": event["dedup_key"]}
