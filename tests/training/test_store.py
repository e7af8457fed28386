"""Runs in an object store, against an S3 server on loopback."""

import json
import os
import shutil
import signal
import subprocess
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

import border_jax as bj
from border_jax.checkpoint.store import Store
from border_jax.cli import main
from border_jax.training.run_folder import uploader
from tests.support.runs import COMMAND, assert_same_bits, logged, saved_arrays, tiny, write_config
from tests.support.s3 import running_s3

pytest.importorskip("obstore")
pytest.importorskip("moto")
CONFIG = tiny(overrides={"trainer.save_interval": 20})


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    bj.train(CONFIG, out=(folder := tmp_path_factory.mktemp("unbroken")))
    return folder


@pytest.fixture(scope="module")
def server():
    with running_s3() as s3:
        yield s3


@pytest.fixture
def run(server, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (server.environment | {"XDG_CACHE_HOME": str(tmp_path / "disk")}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(server, "on_request", lambda environ: None)
    monkeypatch.setattr(uploader, "SECONDS_BETWEEN_LOOKS", 0.2)
    prefix = f"{tmp_path.name}/hidden=[8] ü"
    return SimpleNamespace(url=f"s3://bucket/{prefix}", prefix=prefix, steps=lambda: server.saved_steps(prefix))


def wait_until(reached):
    while not reached():
        time.sleep(0.02)


def assert_ends_like(unbroken, run, server):
    """On a machine with an empty disk."""
    shutil.rmtree("disk", ignore_errors=True)
    assert bj.train(CONFIG, out=run.url)["exact"]
    store = Store(run.url)
    head = store.read_head()[0]
    assert store.download(head, Path("copy")) == []
    assert_same_bits(saved_arrays("copy"), saved_arrays(unbroken))
    assert_same_bits(bj.load_policy(run.url).state, bj.load_policy(unbroken).state)
    assert logged("copy", "loss_critic") == logged(unbroken, "loss_critic")
    assert {key for key in server.keys(run.prefix) if key.startswith("objects/")} <= set(head.files.values())


def test_a_run_continues_on_an_empty_disk_and_every_command_reads_it(unbroken, run, server, capsys):
    assert bj.train(CONFIG, out=run.url, on_eval=lambda step, record: True)["model_dir"] == run.url
    with pytest.raises(bj.ConfigError, match=r"s3://.* holds a run with other learning settings"):
        bj.train(CONFIG, {"seed": 1}, out=run.url)
    assert_ends_like(unbroken, run, server)
    assert json.loads(server.read(f"{run.prefix}/summary.json"))["status"] == "finished"
    assert not list(Path("disk").rglob("replay")), "a finished run leaves no copy behind"

    assert main(["eval", run.url]) == main(["eval", str(unbroken)]) == main(["export", run.url, "--out", "p.npz"]) == 0
    assert len(set(capsys.readouterr().out.splitlines())) == 1
    for name, parent in [("one", run.url), ("other", str(unbroken))]:
        bj.train(CONFIG, {"init_from.run": parent, "trainer.max_opts": 1}, out=name)
    assert_same_bits(saved_arrays("one"), saved_arrays("other"))


def test_a_folder_that_was_copied_into_a_bucket_continues_there(unbroken, run, server):
    bj.train(CONFIG, out="local", on_eval=lambda step, record: True)
    for path in filter(Path.is_file, Path("local").rglob("*")):
        server.client.put_object(
            Bucket="bucket", Key=f"{run.prefix}/{path.relative_to('local')}", Body=path.read_bytes()
        )
    assert bj.load_policy(run.url).opt_steps == 20
    assert_ends_like(unbroken, run, server)


def test_a_local_copy_that_was_cleaned_out_does_not_harm_the_store(unbroken, run, server):
    bj.train(CONFIG, out=run.url, on_eval=lambda step, record: True)
    shutil.rmtree(next(Path("disk").rglob("replay")))
    bj.train(CONFIG, out=run.url, on_eval=lambda step, record: True)
    assert run.steps() == [20, 40]
    assert_ends_like(unbroken, run, server)


def test_a_kill_in_mid_upload_loses_no_more_than_that_upload(unbroken, run, server):
    bj.train(CONFIG, out=run.url, on_eval=lambda step, record: True)
    process = subprocess.Popen([*COMMAND, "train", write_config(CONFIG), "--out", run.url])

    def kill_before_the_commit(environ):
        new = list(Path("disk").rglob("checkpoints/40"))
        if new and environ["REQUEST_METHOD"] == "PUT" and environ["PATH_INFO"].endswith("border-jax.json"):
            process.kill()
            return "503 Slow Down"

    server.on_request = kill_before_the_commit
    assert process.wait() == -signal.SIGKILL
    server.on_request = lambda environ: None
    assert run.steps() == [20] and bj.load_policy(run.url, "last").opt_steps == 20
    assert_ends_like(unbroken, run, server)


def test_an_outage_does_not_stop_training(unbroken, run, server, caplog):
    def switch(step, record):
        if step == 60:
            wait_until(lambda: "Training goes on" in caplog.text)
        server.on_request = lambda environ: "503 Slow Down" if step < 60 else None

    assert bj.train(CONFIG, out=run.url, on_eval=switch)["status"] == "finished"
    assert run.steps() == [20, 40, 60]
    assert_ends_like(unbroken, run, server)


def test_a_run_that_ends_in_an_outage_says_so_and_the_same_command_uploads_it(unbroken, run, server, monkeypatch):
    def cut_off(step, record):
        server.on_request = lambda environ: "503 Slow Down"

    with monkeypatch.context() as patch, pytest.raises(bj.CheckpointError, match="the same command on this machine"):
        patch.setattr(uploader, "PATIENCE_SECONDS", 0.5)
        bj.train(CONFIG, out=run.url, on_eval=cut_off)
    wait_until(lambda: "upload" not in [thread.name for thread in threading.enumerate()])
    server.on_request = lambda environ: None
    assert run.steps() == []
    bj.train(CONFIG, out=run.url, on_eval=lambda step, record: pytest.fail("it trained again"))
    assert_ends_like(unbroken, run, server)


@pytest.mark.parametrize("seconds_between_looks", [0.2, 1000], ids=["at a look", "at its commit"])
def test_of_two_trainers_the_later_goes_on_and_the_earlier_writes_nothing_more(
    unbroken, run, server, monkeypatch, seconds_between_looks
):
    monkeypatch.setattr(uploader, "SECONDS_BETWEEN_LOOKS", seconds_between_looks)
    heads = []

    def start_another(step, record):
        if step == 40:
            wait_until(run.steps)
            with monkeypatch.context() as patch:
                patch.setenv("XDG_CACHE_HOME", str(Path("other disk").absolute()))
                bj.train(CONFIG, out=run.url)
            heads.append(server.read(f"{run.prefix}/border-jax.json"))

    with pytest.raises(bj.CheckpointError, match="another trainer has taken over s3://"):
        bj.train(CONFIG, {"trainer.max_opts": 99}, out=run.url, on_eval=start_another)
    assert heads == [server.read(f"{run.prefix}/border-jax.json")]
    assert_ends_like(unbroken, run, server)


@pytest.mark.parametrize("header", ["HTTP_IF_MATCH", "HTTP_IF_NONE_MATCH"])
def test_a_store_that_ignores_conditions_is_refused_before_training(header, run, server):
    server.on_request = lambda environ: environ.pop(header, None) and None
    with pytest.raises(bj.ConfigError, match="ignores conditional writes"):
        bj.train(CONFIG, out=run.url, on_eval=lambda step, record: pytest.fail("it trained"))
    assert server.keys(run.prefix) == {"border-jax.json"}


def signed_with(environ):
    """The access key and the region of a request."""
    key, _, region = environ["HTTP_AUTHORIZATION"].partition("Credential=")[2].split("/")[:3]
    return key, region


@pytest.mark.parametrize("source", ["process", "variables"])
def test_temporary_credentials_are_renewed_as_soon_as_boto3_renews_them(source, run, server, monkeypatch):
    expiry = (datetime.now(UTC) + timedelta(seconds=50)).isoformat()

    def issue(key):
        if source == "process":
            keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "made-up", "Expiration": expiry}
            Path("keys.json").write_text(json.dumps(keys))
        else:
            monkeypatch.setenv("AWS_ACCESS_KEY_ID", key)
            monkeypatch.setenv("AWS_CREDENTIAL_EXPIRATION", expiry)
        server.on_request = lambda environ: None if signed_with(environ)[0] == key else "403 Expired"

    if source == "process":
        Path("config").write_text("[default]\ncredential_process = cat keys.json")
        monkeypatch.setenv("AWS_CONFIG_FILE", "config")
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    issue("first")
    (store := Store(run.url)).put("a", b"")
    issue("second")
    time.sleep(0.2)  # obstore asks at most ten times a second
    store.put("b", b"")
    assert store.keys() == ["a", "b"]


@pytest.mark.parametrize(
    ("configured", "redirect", "may_list"),
    [(None, "301 Moved", True), ("us-west-2", "400 Bad Request", True), (None, "307 Redirect", False)],
)
def test_a_bucket_is_found_in_its_own_region(configured, redirect, may_list, run, server, monkeypatch):
    def as_amazon(environ):
        if signed_with(environ)[1] != "eu-west-1":
            return redirect, ("x-amz-bucket-region", "eu-west-1")
        return "403 Forbidden" if environ["REQUEST_METHOD"] == "HEAD" and not may_list else None

    server.client.create_bucket(Bucket=(bucket := f"moved-{redirect[:3]}"))
    monkeypatch.setenv("AWS_DEFAULT_REGION", configured) if configured else monkeypatch.delenv("AWS_DEFAULT_REGION")
    server.on_request = as_amazon
    (store := Store(f"s3://{bucket}/run")).put("a", b"")
    assert store.keys() == ["a"]


@pytest.mark.parametrize("url", ["s3://key:hunter2@bucket/run", "s3://key:hunter2/+x@bucket/run"])
def test_a_url_with_a_password_is_refused_without_showing_it(url, run):
    with pytest.raises(bj.ConfigError, match="takes no user or password") as refusal:
        bj.load_policy(url)
    assert "hunter2" not in str(refusal.value)


def test_a_missing_bucket_is_a_clear_error(run, capsys):
    assert main(["train", write_config(CONFIG), "--out", "s3://absent/run"]) == 1
    assert capsys.readouterr().err.startswith("error: cannot use s3://absent/run")
