"""Stand-ins on loopback for what only the real S3 and Azure do. Each names its endpoint and keys."""

import base64
import hashlib
import http.server
import threading
import urllib.parse
import uuid
from xml.sax.saxutils import escape

RESERVED = "_tmp_reserved/"


class Handler(http.server.BaseHTTPRequestHandler):
    def serve(self):
        url = urllib.parse.urlsplit(self.path)
        self.key = urllib.parse.unquote(url.path).removeprefix("/logs").removeprefix("/")
        self.query = dict(urllib.parse.parse_qsl(url.query, keep_blank_values=True))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(self)
        status, body, headers = self.server.answer(self)
        self.send_response(status)
        standard = {"Content-Length": len(body), "Last-Modified": self.date_time_string()}
        for name, value in {**standard, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass


def md5(data):
    return base64.b64encode(hashlib.md5(data).digest()).decode()


def xml(name, text):
    return 200, f"<{name}>{text}</{name}>".encode(), {}


class MockStore(http.server.ThreadingHTTPServer):
    """`objects` has the bytes and headers under each key."""

    def __init__(self, fs):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects, self.requests = {}, []
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        fs.opened.append(self)

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients get killed."""

    def files(self, folder):
        found = list(self.objects.items())
        return {k[len(folder) + 1 :]: v for k, (v, _) in found if k.startswith(f"{folder}/")}

    def count(self, command, parameter=None):
        """Leaves out those for reservations."""
        asked = [r for r in self.requests if r.command == command and RESERVED not in r.key]
        return sum(not parameter or parameter in request.query for request in asked)


class MockS3(MockStore):
    """A versioned bucket under SSE-KMS, for a user who may not ask for versions. Its ETags look
    like an MD5, and are none. Parts get no answer while `takes_parts` is clear."""

    def __init__(self, fs):
        self.uploads, self.takes_parts = {}, threading.Event()
        self.takes_parts.set()
        self.damage, self.answer_to_put = lambda data: data, 200
        super().__init__(fs)
        self.env = {
            "AWS_EC2_METADATA_DISABLED": "true",
            "RCLONE_S3_ENDPOINT": self.endpoint,
            "RCLONE_S3_REGION": "us-east-1",
            "RCLONE_S3_ACCESS_KEY_ID": "dummy",
            "RCLONE_S3_SECRET_ACCESS_KEY": "dummy",
        }

    def close(self):
        self.takes_parts.set()
        super().close()

    def destination(self, folder):
        return f"s3://logs/{folder}"

    def keep(self, key, data):
        self.objects[key] = (self.damage(data), {"ETag": f'"{uuid.uuid4().hex}"'})
        return {**self.objects[key][1], "x-amz-version-id": "1"}

    def answer(self, request):
        key, query = request.key, request.query
        if request.command == "PUT" and request.headers["Content-MD5"] != md5(request.body):
            return 400, b"<Error><Code>BadDigest</Code></Error>", {}
        if "uploads" in query or "uploadId" in query:
            return self.answer_multipart(request)
        if request.command == "PUT":
            return 200 if RESERVED in key else self.answer_to_put, b"", self.keep(key, request.body)
        if "versionId" in query:
            return 403, b"", {}
        if not key:
            return self.list_keys(query.get("prefix", ""))
        if key not in self.objects:
            return 404, b"", {}
        if request.command == "DELETE":
            del self.objects[key]
            return 204, b"", {}
        return 200, *self.objects[key]

    def list_keys(self, prefix):
        return xml(
            "ListBucketResult",
            "".join(
                f"<Contents><Key>{escape(key)}</Key><Size>{len(data)}</Size></Contents>"
                for key, (data, _) in list(self.objects.items())
                if key.startswith(prefix) and "/" not in key[len(prefix) :]
            )
            + "<IsTruncated>false</IsTruncated>",
        )

    def answer_multipart(self, request):
        query, number = request.query, request.query.get("uploadId")
        if request.command == "GET":
            listed = [
                f"<Upload><Key>{key}</Key><UploadId>{number}</UploadId>"
                "<Initiated>2020-01-01T00:00:00.000Z</Initiated></Upload>"
                for number, (key, _) in list(self.uploads.items())
                if key.startswith(query["prefix"])
            ]
            return xml("ListMultipartUploadsResult", "".join(listed))
        if not number:
            self.uploads[number := uuid.uuid4().hex] = (request.key, {})
            return xml("InitiateMultipartUploadResult", f"<UploadId>{number}</UploadId>")
        if request.command == "PUT":
            self.takes_parts.wait()
            self.uploads[number][1][int(query["partNumber"])] = request.body
            return 200, b"", {"ETag": f'"{uuid.uuid4().hex}"'}
        key, parts = self.uploads.pop(number, (None, {}))
        if request.command == "DELETE":
            return 204, b"", {}
        if key is None:  # aborted, while the rclone of a crashed mount was still ending
            return 404, b"<Error><Code>NoSuchUpload</Code></Error>", {}
        tag = self.keep(key, b"".join(parts[n] for n in sorted(parts)))["ETag"]
        return xml("CompleteMultipartUploadResult", f"<ETag>{tag}</ETag>")


class MockAzure(MockStore):
    """With a hierarchical namespace, where a directory is a blob."""

    DIRECTORY = (b"", {"x-ms-meta-hdi_isfolder": "true"})

    @property
    def env(self):
        return {"RCLONE_AZUREBLOB_ENDPOINT": self.endpoint, "RCLONE_AZUREBLOB_KEY": "ZHVtbXk="}

    def destination(self, folder):
        return f"abfss://logs@dummy.dfs.core.windows.net/{folder}"

    def answer(self, request):
        if request.command == "PUT":
            self.objects[request.key] = (request.body, {"Content-MD5": md5(request.body)})
            return 201, b"", {}
        if request.query.get("comp") == "list":
            return xml("EnumerationResults", "<Blobs/><NextMarker/>")
        if request.key not in self.objects:
            return 404, b"", {"x-ms-error-code": "BlobNotFound"}
        if request.command == "DELETE":
            del self.objects[request.key]
            return 202, b"", {}
        return 200, *self.objects[request.key]
