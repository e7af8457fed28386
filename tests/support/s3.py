"""A real S3 server on loopback, with a switch that cuts it off."""

import json
import logging
import threading
from contextlib import contextmanager


class S3:
    """`on_request(environ)` sees each request first, and may return a status, or one and a header, to answer with."""

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._app, self._one_at_a_time = create_backend_app("s3"), threading.Lock()
        self._server = make_server("127.0.0.1", 0, self._serve, threaded=True)
        self.on_request = lambda environ: None
        # With made-up keys and no metadata service, no client looks beyond this address.
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.port}",
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def _serve(self, environ, respond):
        if answer := self.on_request(environ):
            status, *headers = [answer] if isinstance(answer, str) else answer
            respond(status, [("Connection", "close"), *headers])
            return [b""]
        with self._one_at_a_time:  # S3's conditional writes are atomic, and moto's only so
            return list(self._app(environ, respond))

    def keys(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket="bucket", Prefix=f"{prefix}/")
        return {entry["Key"].removeprefix(f"{prefix}/") for page in pages for entry in page.get("Contents", [])}

    def read(self, key):
        return self.client.get_object(Bucket="bucket", Key=key)["Body"].read()

    def saved_steps(self, prefix):
        if "border-jax.json" not in self.keys(prefix):
            return []
        paths = [path.split("/") for path in json.loads(self.read(f"{prefix}/border-jax.json"))["files"]]
        return sorted({int(path[1]) for path in paths if path[0] == "checkpoints" and path[1].isdecimal()})


@contextmanager
def running_s3():
    """It has one bucket, named `bucket`."""
    import boto3

    s3 = S3()
    threading.Thread(target=s3._server.serve_forever, daemon=True).start()
    keys = {"aws_access_key_id": "made-up", "aws_secret_access_key": "made-up", "region_name": "us-east-1"}
    s3.client = boto3.client("s3", endpoint_url=s3.environment["AWS_ENDPOINT_URL"], **keys)
    s3.client.create_bucket(Bucket="bucket")
    try:
        yield s3
    finally:
        s3._server.shutdown()
