"""A run in an object store: objects that never change, and one head that says which of them make the run.

The head is replaced only by a conditional write. So a kill leaves the old run or the new one, and two trainers
cannot both commit.
"""

import io
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

from border_jax.checkpoint.items import first_line
from border_jax.errors import CheckpointError, ConfigError, import_extra
from border_jax.utils.files import replacing, url_scheme

STORE_VERSION = 1
HEAD, OBJECTS = "border-jax.json", "objects"
FOLDERS = ("checkpoints", "best", "replay", "tensorboard")
FILES = ("config.yaml", "summary.json", "train.log", ".run-id", ".saved")
TRANSFERS = 8  # So many run at a time.
_RETRIES = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
_CREDENTIALS_TTL = timedelta(minutes=1)  # obstore's default outlasts the temporary ones that Boto3 hands it.
_WRONG_REGION = (301, 307, 400)


class StoreError(CheckpointError):
    """The store did not answer, or refused."""


@dataclass
class Head:
    version: int = STORE_VERSION
    epoch: int = 0  # It counts the trainers that have taken the run over.
    owner: str = ""
    files: dict[str, str] = field(default_factory=dict)  # Each path has a key. One that ends in / is a zipped folder.


class Store:
    def __init__(self, url: str) -> None:
        if url_scheme(url) not in ("s3", "gs"):
            raise ConfigError(f"{url}: a run lives in a folder, or at an s3:// or gs:// URL")
        scheme, _, rest = url.partition(":")
        bucket, _, prefix = rest.strip("/").partition("/")
        if re.match(r"[^/]*(@|:.*@)", rest.strip("/")):
            raise ConfigError("a store's URL takes no user or password; keep them where the cloud's own tools do")
        self.url, self._obstore = f"{scheme.lower()}://{bucket}/{prefix}", import_extra("obstore", "cloud")
        options: dict[str, Any] = {"connect_timeout": timedelta(seconds=5), "timeout": timedelta(minutes=2)}
        self.endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or ""
        with self._explained():
            if scheme.lower() == "gs":
                kind, settings = self._obstore.store.GCSStore, {}
            else:
                # Boto3 knows every place where people keep credentials, and when to renew them.
                provider = import_extra("obstore.auth.boto3", "cloud").Boto3CredentialProvider
                session = import_extra("boto3", "cloud").Session(region_name=_region(bucket, self.endpoint))
                credentials = provider(session, ttl=_CREDENTIALS_TTL)
                kind, settings = self._obstore.store.S3Store, {"credential_provider": credentials}
                settings |= {"endpoint": self.endpoint} if self.endpoint else {}
                options["allow_http"] = self.endpoint.startswith("http://")
            self._store = kind(bucket, prefix=prefix or None, client_options=options, retry_config=_RETRIES, **settings)

    def read_head(self) -> tuple[Head, Any]:
        """And its version in the store. Without one, the head is that of a run folder that was copied there."""
        with self._explained():
            try:
                found = self._store.get(HEAD)
            except FileNotFoundError:
                keys = [key for key in self.keys() if key in FILES or key.split("/")[0] in FOLDERS]
                return Head(files={key: key for key in keys}), None
            version = {key: found.meta[key] for key in ("e_tag", "version") if found.meta[key]}
            content = json.loads(bytes(found.bytes()))
            if content["version"] > STORE_VERSION:
                raise ConfigError(f"{self.url} has format version {content['version']}; upgrade border-jax to read it")
            return Head(**content), version

    def write_head(self, head: Head, replaces: Any) -> Any:
        """The new version, or None if the head is no longer the one that it `replaces`."""
        errors = self._obstore.exceptions
        with self._explained(), suppress(errors.PreconditionError, errors.AlreadyExistsError):
            written = self._store.put(HEAD, json.dumps(asdict(head)).encode(), mode=replaces or "create")
            return {key: value for key, value in written.items() if value}
        return None

    def require_conditional_writes(self, head: Head) -> None:
        """`head` is the one in the store, so a write that goes through changes nothing."""
        if self.write_head(head, None) or self.write_head(head, {"e_tag": f'"{"0" * 32}"', "version": "1"}):
            raise ConfigError(
                f"{self.url} ignores conditional writes, without which two trainers would undo each other's saves; "
                "use a store that has them, or a folder"
            )

    def put(self, key: str, data: bytes) -> None:
        with self._explained():
            self._store.put(key, data, use_multipart=False)

    def keys(self, prefix: str | None = None) -> list[str]:
        with self._explained():
            return [entry["path"] for entry in self._store.list(prefix).collect()]

    def delete(self, keys: list[str]) -> None:
        with self._explained(), suppress(FileNotFoundError):
            self._store.delete(keys)

    def download(self, head: Head, folder: Path, wanted: Callable[[str], bool] = lambda path: True) -> list[str]:
        """Returns the paths whose objects are gone or broken, which makes their checkpoint a damaged one."""

        def fetch(path: str) -> bool:
            if PurePosixPath(path).is_absolute() or ".." in PurePosixPath(path).parts:
                raise StoreError(f"{self.url}/{HEAD} names a path outside the run: {path!r}")
            (folder / path if path.endswith("/") else (folder / path).parent).mkdir(parents=True, exist_ok=True)
            with self._explained(), suppress(FileNotFoundError, zipfile.BadZipFile):
                data = bytes(self._store.get(head.files[path]).bytes())
                if path.endswith("/"):
                    zipfile.ZipFile(io.BytesIO(data)).extractall(folder / path)
                else:
                    with replacing(folder / path) as file:
                        file.write(data)
                return True
            return False

        paths = list(filter(wanted, head.files))
        with ThreadPoolExecutor(TRANSFERS) as threads:
            return [path for path, found in zip(paths, threads.map(fetch, paths), strict=True) if not found]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (ConfigError, StoreError):
            raise
        except Exception as error:
            raise StoreError(f"cannot use {self.url}: {first_line(error)}") from error


@cache
def _region(bucket: str, endpoint: str) -> str:
    """The configured one, unless S3 redirects from it, which obstore would not follow."""
    from botocore.config import Config
    from botocore.exceptions import ClientError

    session, answers = import_extra("boto3", "cloud").Session(), []
    region = session.region_name or os.environ.get("AWS_REGION") or "us-east-1"
    config = Config(connect_timeout=5, read_timeout=10, retries={"max_attempts": _RETRIES["max_retries"]})
    client = session.client("s3", region, endpoint_url=endpoint or None, config=config)
    client.meta.events.register("response-received", lambda response_dict, **_: answers.append(response_dict))
    try:
        client.head_bucket(Bucket=bucket)
    except ClientError:
        if answers[-1]["status_code"] >= 500:  # A refusal is no outage: keys may be good for a prefix alone.
            raise
    redirects = [answer["headers"] for answer in answers if answer and answer["status_code"] in _WRONG_REGION]
    return redirects[0].get("x-amz-bucket-region", region) if redirects else region


@contextmanager
def local_copy(run: str | os.PathLike[str], item: str) -> Iterator[Path]:
    """A run's folder. Of one in a store, a copy of its small files, its manifests and that folder or item."""
    if not url_scheme(run):
        yield Path(run).expanduser()
        return

    def wanted(path: str) -> bool:
        parts = path.split("/")
        of_checkpoint = parts[0] in ("checkpoints", "best") and parts[2:3] in (["manifest"], [item])
        return item in ("everything", parts[0]) or path in FILES or of_checkpoint

    store, head = Store(os.fspath(run)), None
    while True:
        before, head = head, store.read_head()[0]
        with tempfile.TemporaryDirectory() as scratch:
            # An object goes missing when a live run has committed a newer head.
            if store.download(head, Path(scratch), wanted) and head != before:
                continue
            yield Path(scratch)
            return
