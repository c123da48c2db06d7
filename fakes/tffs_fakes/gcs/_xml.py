"""The XML API: puts, copies, listings and multipart uploads."""

import secrets
from urllib.parse import quote
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from ._data import Data
from ._errors import GcsError
from ._listing import Query, list_page
from ._media import hash_header, version_headers
from ._messages import Json, Reply, Request, parse_number, text_reply
from ._objects import copy, copy_source
from ._resources import TEXT_ATTRIBUTES, StoredObject, attributes_from, timestamp
from ._service import Service, Upload, check_hashes

XML_TYPE = "application/xml; charset=UTF-8"
_NAMESPACE = "http://doc.s3.amazonaws.com/2006-03-01"
_META = "x-goog-meta-"
_MAX_PARTS = 10_000
_MIN_PART, _MAX_PART = 5 << 20, 5 << 30


def document(root: str, content: str, namespace: str = _NAMESPACE) -> str:
    attribute = f" xmlns='{namespace}'" if namespace else ""
    return f"<?xml version='1.0' encoding='UTF-8'?><{root}{attribute}>{content}</{root}>"


def elements(**values: object) -> str:
    return "".join(f"<{k}>{escape(str(v))}</{k}>" for k, v in values.items() if v is not None)


def put(service: Service, request: Request) -> Reply:
    bucket, name, data = service.bucket(request), request.record.name, Data(request.payload)
    service.check_creatable(request, bucket, name)
    check_hashes(data, request)
    stored = service.write(request, bucket, name, data, _attributes(request))
    return Reply(200, _written(stored))


def copy_object(service: Service, request: Request) -> Reply:
    replaced = request.headers.get("x-goog-metadata-directive") == "REPLACE"
    source = copy_source(service, request)
    stored = copy(service, request, source, _attributes(request) if replaced else {})
    content = elements(LastModified=timestamp(stored.updated), ETag=f'"{stored.etag}"')
    return _reply("CopyObjectResult", content, _written(stored))


def list_objects(service: Service, request: Request) -> Reply:
    get = request.query.get
    second_version = get("list-type") == "2"
    after = get("start-after" if second_version else "marker")
    query = Query(
        prefix=get("prefix", ""),
        delimiter=get("delimiter", ""),
        limit=request.number("max-keys"),
        token=get("continuation-token"),
        start=after + "\0" if after else "",
    )
    page = list_page(service, request, query)
    last = max([item.name for item in page.items[-1:]] + page.prefixes[-1:], default=after or "")
    content = elements(
        Name=request.record.bucket,
        Prefix=query.prefix,
        KeyCount=len(page.items) + len(page.prefixes),
        IsTruncated="true" if page.token else "false",
        NextContinuationToken=page.token if second_version else None,
        NextMarker=last if page.token and not second_version else None,
    )
    content += "".join(map(_listed, page.items))
    content += "".join(
        f"<CommonPrefixes>{elements(Prefix=prefix)}</CommonPrefixes>" for prefix in page.prefixes
    )
    return page.reply(document("ListBucketResult", content), XML_TYPE)


def start_parts(service: Service, request: Request) -> Reply:
    bucket, name = service.bucket(request), request.record.name
    service.check_creatable(request, bucket, name)
    upload_id = secrets.token_urlsafe(24)
    service.uploads[upload_id] = Upload(
        "parts", bucket.name, name, request, _attributes(request), service.store.now()
    )
    content = elements(Bucket=bucket.name, Key=_printable(name), UploadId=upload_id)
    # Unlike the API's other documents, these use S3's newer namespace.
    text = document(
        "InitiateMultipartUploadResult", content, "http://s3.amazonaws.com/doc/2006-03-01/"
    )
    return text_reply(text, XML_TYPE)


def put_part(service: Service, request: Request) -> Reply:
    upload, data = _find(service, request), Data(request.payload)
    number = request.number("partNumber")
    if number is None or not 1 <= number <= _MAX_PARTS:
        raise GcsError(400, f"The part number must be between 1 and {_MAX_PARTS}.")
    if data.size > _MAX_PART:
        raise GcsError(400, "A part may be 5 GiB at most.", xml_code="EntityTooLarge")
    check_hashes(data, request)
    upload.parts[number] = data
    headers = {"ETag": f'"{_part_tag(data)}"'}
    if service.quirks.hash_on_parts:
        headers["X-Goog-Hash"] = hash_header(data, data.md5(service.quirks.md5_up_to))
    return Reply(200, headers)


def finish_parts(service: Service, request: Request) -> Reply:
    upload = _find(service, request)
    if isinstance(upload.outcome, Reply):
        return upload.outcome
    # GCS ignores preconditions here, and does not refuse them.
    request.headers = {k: v for k, v in request.headers.items() if not k.startswith("x-goog-if-")}
    parts = _chosen_parts(upload, request)
    if any(part.size < _MIN_PART for part in parts[:-1]):
        message = "Every part but the last must be 5 MiB or more."
        raise GcsError(400, message, xml_code="EntityTooSmall")
    data, bucket = Data.join(parts), service.bucket(request)
    check_hashes(data, request)
    stored = service.write(request, bucket, upload.name, data, upload.attributes, has_md5=False)
    content = elements(
        Location=f"{service.store.base_url}/{bucket.name}/{quote(stored.name)}",
        Bucket=bucket.name,
        Key=_printable(stored.name),
        ETag=f'"{stored.etag}"',
    )
    headers = _written(stored) if service.quirks.object_headers_on_parts_finish else {}
    if "kmsKeyName" in stored.attributes:
        headers.pop("X-Goog-Hash", None)
    upload.outcome = _reply("CompleteMultipartUploadResult", content, headers)
    upload.parts.clear()
    return upload.outcome


def abort_parts(service: Service, request: Request) -> Reply:
    _find(service, request)
    del service.uploads[request.query["uploadId"]]
    return Reply(204)


def _reply(root: str, content: str, headers: dict[str, str]) -> Reply:
    reply = text_reply(document(root, content), XML_TYPE)
    reply.headers |= headers
    return reply


def _printable(name: str) -> str:
    """XML 1.0 has no way to write most control characters."""
    return "".join(c if c >= " " and c not in "\ufffe\uffff" else "\ufffd" for c in name)


def _written(stored: StoredObject) -> dict[str, str]:
    return version_headers(stored) | {"X-Goog-Hash": hash_header(stored.data, stored.md5())}


def _listed(stored: StoredObject) -> str:
    return (
        f"<Contents><Key>{escape(stored.name)}</Key><Generation>{stored.generation}</Generation>"
        f"<MetaGeneration>{stored.metageneration}</MetaGeneration>"
        f"<LastModified>{timestamp(stored.updated)}</LastModified>"
        f'<ETag>"{stored.etag}"</ETag><Size>{stored.data.size}</Size></Contents>'
    )


def _attributes(request: Request) -> Json:
    headers = request.headers
    resource: Json = {key: headers.get(header) for key, header in TEXT_ATTRIBUTES.items()}
    resource["contentType"] = resource["contentType"] or "application/octet-stream"
    resource["metadata"] = {k[len(_META) :]: v for k, v in headers.items() if k.startswith(_META)}
    return attributes_from(resource)


def _find(service: Service, request: Request) -> Upload:
    bucket, name = service.bucket(request), request.record.name
    service.access.require(request, "objects.create", bucket, name)
    upload = service.uploads.get(request.query["uploadId"])
    may_repeat = (
        request.record.kind == "parts_finish" and service.quirks.repeated_parts_finish_status == 200
    )
    if (
        upload is None
        or (upload.kind, upload.bucket, upload.name) != ("parts", bucket.name, name)
        or (upload.outcome is not None and not may_repeat)
    ):
        raise GcsError(404, "The requested upload was not found.", xml_code="NoSuchUpload")
    return upload


def _part_tag(data: Data) -> str:
    return f"{data.crc():08x}{data.size:024x}"


def _chosen_parts(upload: Upload, request: Request) -> list[Data]:
    try:
        listed = ElementTree.fromstring(bytes(request.body)).findall("{*}Part")
    except ElementTree.ParseError:
        listed = []
    if not listed:
        raise GcsError(400, "The body is not a list of parts.", xml_code="MalformedXML")
    numbers = [parse_number(part.findtext("{*}PartNumber"), "PartNumber") for part in listed]
    if numbers != sorted(set(numbers)):
        raise GcsError(400, "The parts are not in ascending order.", xml_code="InvalidPartOrder")
    for number, part in zip(numbers, listed, strict=True):
        tag = part.findtext("{*}ETag", "").strip('"')
        if number not in upload.parts or tag != _part_tag(upload.parts[number]):
            message = f"Part {number} was not uploaded, or has another ETag."
            raise GcsError(400, message, xml_code="InvalidPart")
    return [upload.parts[number] for number in numbers]
