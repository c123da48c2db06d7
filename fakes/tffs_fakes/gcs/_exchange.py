"""The life of one request: read, log, meet faults, act, wait for the network, reply."""

import time
from collections.abc import Callable
from dataclasses import replace

from . import _batch, _dispatch
from ._data import flip_bit
from ._errors import GcsError
from ._faults import Drawn, Fault, FaultPlan
from ._http import Connection
from ._messages import Reply, Request, RequestRecord, text_reply
from ._network import Link
from ._routes import route
from ._service import Service

_ERROR_PAGE = (
    "<!DOCTYPE html>\n<html lang=en><title>Error {0} (Server Error)</title>\n"
    "<p><b>{0}.</b> The server met a temporary error.</p></html>\n"
)


class Exchanges:
    """Serves the requests of all connections. Thread-safe."""

    def __init__(self, service: Service, link: Link) -> None:
        self.log: list[RequestRecord] = []
        self.faults = FaultPlan()
        self.on_answer: Callable[[Request, Reply], None] = lambda request, reply: None
        self._service = service
        self._link = link

    def serve(self, connection: Connection) -> bool:
        """Serve one request, and say whether the connection can carry another."""
        request = self._receive(connection)
        drawn = self.faults.draw(request)
        if drawn.fault.action == "stall":
            if drawn.fault.seconds is None:
                connection.wait_for_client_to_leave()
                return False
            self._link.wait_until(time.monotonic() + drawn.fault.seconds)
        # The server's own work is part of the modelled delay, and is not added to it.
        started = time.monotonic()
        reply = self._act(request, drawn)
        self.on_answer(request, reply)
        if drawn.fault.action in ("reset", "lost_reply"):
            connection.reset_on_close()
            return False
        self.faults.draw_for_reply(drawn, request, reply)
        fault = drawn.fault
        if fault.action == "flip_reply_bit":
            reply = replace(reply, body=flip_bit(reply.body))
        cut_at = int(reply.size * fault.fraction) if fault.action == "cut_body" else None
        connection.send(request, reply, started + self._delay(request, reply), cut_at)
        return cut_at is None and not _asks_to_close(request)

    def is_quick(self, request: Request) -> bool:
        """Whether `answer_quickly` can stand in for `serve`: no body, no fault, no closing."""
        headers = request.headers
        return (
            request.record.method in ("GET", "HEAD", "DELETE")
            and self.faults.is_empty()
            and headers.get("content-length", "0") == "0"
            and "transfer-encoding" not in headers
            and not _asks_to_close(request)
        )

    def answer_quickly(self, request: Request) -> tuple[Reply, float]:
        """Act without blocking, and return the reply and when it is due."""
        started = time.monotonic()
        route(request)
        _dispatch.unpack(self._service, request)
        self.log.append(request.record)
        reply = _dispatch.answer(self._service, request)
        request.record.status = reply.status
        self.on_answer(request, reply)
        return reply, started + self._delay(request, reply)

    def _receive(self, connection: Connection) -> Request:
        request = connection.read_head()
        route(request)
        try:
            connection.read_body(request)
            _dispatch.unpack(self._service, request)
        finally:
            self.log.append(request.record)
        headers = request.headers
        if request.record.method in ("POST", "PUT") and not (
            "content-length" in headers or "transfer-encoding" in headers
        ):
            request.error = GcsError(411, "POST and PUT requests require a Content-Length header.")
        return request

    def _act(self, request: Request, drawn: Drawn) -> Reply:
        for function in drawn.before:
            function()
        reply = self._answer(request, drawn.fault)
        request.record.status = reply.status
        for function in drawn.after:
            function()
        return reply

    def _answer(self, request: Request, fault: Fault) -> Reply:
        match fault.action:
            case "reset":
                return Reply(0)
            case "status":
                error = GcsError(fault.code, f"Injected fault: status {fault.code}.")
                return _dispatch.error_reply(request, error)
            case "html":
                return text_reply(_ERROR_PAGE.format(fault.code), "text/html", fault.code)
            case "flip_request_bit":
                request.payload = flip_bit(request.payload)
            case "partial_chunk":
                request.kept_fraction = fault.fraction
            case "empty_page":
                request.empty_page = True
            case "expire_token":
                with self._service.lock:
                    self._service.access.revoke(request.token or "")
        if request.record.kind == "batch":
            return _dispatch.refusal(self._service, request) or self._answer_batch(request, fault)
        return _dispatch.answer(self._service, request)

    def _answer_batch(self, request: Request, fault: Fault) -> Reply:
        replies = []
        for index, call in enumerate(request.calls):
            if fault.action == "batch_call" and fault.index == index:
                drawn = Drawn(fault=Fault.status(fault.code))
            else:
                drawn = self.faults.draw(call, in_batch=True)
            reply = _dispatch.refusal(self._service, call) if call.error else None
            replies.append(reply or self._act(call, drawn))
            call.record.status, call.record.bytes_out = replies[-1].status, replies[-1].size
        return _batch.pack(request, replies, compress=self._service.quirks.gzip_batch_replies)

    def _delay(self, request: Request, reply: Reply) -> float:
        model = self._link.model
        return (
            model.latency
            + model.per_listed_name * reply.listed_names
            + model.per_batch_call * len(request.calls)
            + (self._link.read_stall() if request.record.kind == "read" else 0)
        )


def _asks_to_close(request: Request) -> bool:
    return request.headers.get("connection", "").lower() == "close"
