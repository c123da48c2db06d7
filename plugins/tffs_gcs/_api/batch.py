"""Sends up to 100 bodiless calls in one request."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Sequence

from tffs.errors import OpError, UnknownError
from tffs.plugin import parallel_map, returning_errors
from tffs_gcs._api.client import Client, Pending, with_query
from tffs_gcs._api.replies import Call, Reply
from tffs_gcs._api.retry import Doubt, Transient, unknown_outcome

MAX_CALLS = 100
_FEATURE = "batch call"
_WORKERS_WITHOUT_BATCH = 8
_PART = re.compile(
    rb"(?is)content-id: *<?response-(\d+)>?.*?\nHTTP/1\.[01] (\d{3})[^\n]*\n(?:.*?\n)??\r?\n(.*)"
)


class Batch:
    """Starts when made. The calls must be safe to repeat, as gets and guarded deletes are."""

    def __init__(self, client: Client, calls: Sequence[Call], path: str) -> None:
        self._client = client
        self._calls = calls
        self._path = path
        self._changes = any(call.changes for call in calls)
        self._results: dict[int, Reply | OpError] = {}
        self._first: Pending | None = None
        if len(calls) > 1 and not client.lacks(_FEATURE):
            self._first = client.start(self._envelope())

    def cancel(self) -> None:
        if self._first is not None:
            self._first.cancel()

    def results(self) -> list[Reply | OpError]:
        """The reply to each call, or the error of one whose retries ran out."""
        client = self._client
        doubt = Doubt()
        if self._first is not None:
            try:
                doubt = client.retrier.run(self._path, self._attempt, changes=self._changes)
            except OpError as error:
                for index in self._unanswered():  # Each error names its own path.
                    cause = error.message.removeprefix(self._path)
                    self._results[index] = type(error)(self._calls[index].path + cause)
        rest = self._unanswered()
        singles = parallel_map(
            returning_errors(client.call), [self._calls[i] for i in rest], _WORKERS_WITHOUT_BATCH
        )
        for index, result in zip(rest, singles, strict=True):
            if isinstance(result, Reply):
                result.doubt.add(doubt)
            elif self._changes and doubt.reply_lost and not isinstance(result, UnknownError):
                result = unknown_outcome(self._calls[index].path, result)
            self._results[index] = result
        return [self._results[index] for index in range(len(self._calls))]

    def _unanswered(self) -> list[int]:
        return [index for index in range(len(self._calls)) if index not in self._results]

    def _envelope(self) -> Call:
        boundary, payer = os.urandom(16).hex(), self._client.billed_project()
        parts = []
        for index in self._unanswered():
            call = self._calls[index]
            url = with_query(call.url, {**call.query, "userProject": payer})
            parts.append(
                f"--{boundary}\r\nContent-Type: application/http\r\nContent-ID: <{index}>\r\n\r\n"
                f"{call.method} {url} HTTP/1.1\r\nContent-Length: 0\r\n\r\n\r\n"
            )
        headers = {"Content-Type": f"multipart/mixed; boundary={boundary}"}
        body = f"{''.join(parts)}--{boundary}--\r\n".encode()
        url, changes = "/batch/storage/v1", self._changes
        return Call("POST", url, self._path, {}, headers, body, reply="other", changes=changes)

    def _attempt(self, doubt: Doubt) -> Doubt:
        """Send the unanswered calls. Those still unanswered on return have to go one by one."""
        first, self._first = self._first, None
        reply = first.attempt(doubt) if first else self._client.attempt(self._envelope(), doubt)
        boundary = re.search(r'boundary="?([^";]+)', reply.headers.get("content-type", ""))
        parts = reply.body.split(b"--" + boundary[1].encode()) if boundary and reply.ok else []
        answers = {int(match[1]): match for part in parts if (match := _PART.search(part))}
        if not answers and reply.status not in (401, 403):
            self._client.note_lack(_FEATURE)
        earlier, failure = copy.copy(doubt), None
        for index in self._unanswered():
            answer = answers.get(index)
            if answer is None:  # An emulator may act without saying which answer is whose.
                doubt.may_have_acted |= reply.ok
            elif (status := int(answer[2])) != 401:  # Alone, the call refreshes its token.
                call, body = self._calls[index], answer[3].strip()
                try:
                    self._results[index] = Reply(call, status, {}, body, copy.copy(earlier))
                except Transient as transient:
                    doubt.add(transient)
                    failure = transient
        if failure is not None:
            raise failure
        return doubt
