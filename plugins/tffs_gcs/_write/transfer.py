"""Uploads a file that can be read again: it reports progress, resumes, and may start over."""

from __future__ import annotations

import json
from contextlib import suppress

from tffs.errors import CancelledError, UnavailableError
from tffs.plugin import Transfer
from tffs_gcs._api.client import Client
from tffs_gcs._api.metadata import changing
from tffs_gcs._api.retry import log
from tffs_gcs._write.pace import Pace
from tffs_gcs._write.target import (
    GuardFailed,
    Target,
    UploadDamaged,
    UploadDropped,
    already_exists,
)
from tffs_gcs._write.upload import Upload

_INTERRUPTIONS = (KeyboardInterrupt, SystemExit, CancelledError, UnavailableError)


def upload_transfer(client: Client, target: Target, transfer: Transfer) -> None:
    journal = _Journal(transfer, client.settings.endpoint)
    try:
        with changing(client, target.name):
            try:
                _upload(Upload(client, target, transfer.size), transfer, journal)
            except (UploadDropped, UploadDamaged) as error:
                log.info("starting over: %r", error.message)
                _upload(Upload(client, target, transfer.size), transfer, journal)
    except GuardFailed:
        raise already_exists(target.name) from None


def _upload(upload: Upload, transfer: Transfer, journal: _Journal) -> None:
    upload.on_stored = lambda total: journal.record(upload, total)
    upload.pace = Pace()
    try:
        journal.resume(upload)
        for chunk in transfer.chunks():
            upload.write(chunk)
        upload.finish()
    except BaseException as error:
        if journal.note is not None and isinstance(error, _INTERRUPTIONS):
            upload.suspend()
        else:
            upload.abort()
            journal.save(None)
        raise
    journal.record(upload, upload.size)


class _Journal:
    """Passes an upload's progress on to the transfer, and keeps the transfer's note."""

    def __init__(self, transfer: Transfer, endpoint: str) -> None:
        self.note = transfer.load_note() if transfer.key else None
        self._transfer = transfer
        self._endpoint = endpoint
        self._reported = 0

    def resume(self, upload: Upload) -> None:
        with suppress(ValueError, TypeError):  # A note that cannot be read is as good as none.
            endpoint, state = json.loads(self.note or "")
            if endpoint == self._endpoint:
                upload.resume(state)

    def record(self, upload: Upload, stored: int) -> None:
        if self._transfer.key:
            state = upload.state()
            self.save(json.dumps([self._endpoint, state]) if state else None)
        if stored > self._reported:  # What is sent again after starting over counts once.
            self._transfer.stored(stored - self._reported)
            self._reported = stored

    def save(self, note: str | None) -> None:
        if note != self.note:
            self._transfer.save_note(note)
            self.note = note
