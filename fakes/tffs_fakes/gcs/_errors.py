"""The errors that GCS answers with."""

# The JSON API's reason and the XML API's code for a status.
_NAMES = {
    400: ("invalid", "InvalidArgument"),
    401: ("authError", "AuthenticationRequired"),
    403: ("forbidden", "AccessDenied"),
    404: ("notFound", "NoSuchKey"),
    408: ("requestTimeout", "RequestTimeout"),
    409: ("conflict", "Conflict"),
    410: ("gone", "Gone"),
    411: ("lengthRequired", "MissingContentLength"),
    412: ("conditionNotMet", "PreconditionFailed"),
    416: ("requestedRangeNotSatisfiable", "InvalidRange"),
    429: ("rateLimitExceeded", "SlowDown"),
    499: ("clientClosedRequest", "ClientClosedRequest"),
    503: ("backendError", "ServiceUnavailable"),
}


class GcsError(Exception):
    """Raised by a handler, before it changes anything, to answer with an error."""

    def __init__(
        self,
        status: int,
        message: str,
        reason: str = "",
        *,
        xml_code: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        usual_reason, usual_code = _NAMES.get(status, ("backendError", "InternalError"))
        self.status = status
        self.message = message
        self.reason = reason or usual_reason
        self.xml_code = xml_code or usual_code
        self.headers = headers or {}

    def fresh(self) -> "GcsError":
        """A copy without the traceback, which keeps a request's data alive."""
        return GcsError(self.status, self.message, self.reason)


def precondition_failed() -> GcsError:
    return GcsError(412, "At least one of the pre-conditions you specified did not hold.")


def no_such_object(bucket: str, name: str) -> GcsError:
    return GcsError(404, f"No such object: {bucket}/{name}")
