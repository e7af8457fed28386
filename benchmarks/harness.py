"""Run border-jax and its peers in fresh processes, and describe the machine (Linux).

Nothing here imports JAX: the parent must hold no GPU memory, and a child's peak RSS starts from its parent's.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path

import yaml

BENCHMARKS = Path(__file__).resolve().parent
DEFAULT_PEERS_ENV = BENCHMARKS.parent / ".venv-peers"
OURS = "border-jax"
OUR_PACKAGES = ("border-jax", "jax", "flax", "optax", "gymnasium")
PEER_PACKAGES = ("stable-baselines3", "sbx-rl", "rejax", "gymnax", "torch", "jax", "gymnasium")


@dataclass(frozen=True)
class Run:
    """A finished process: what it reported, and what it cost from start to exit."""

    summary: dict
    wall_seconds: float
    peak_rss_bytes: int


def command(*arguments) -> str:
    """What `border-jax` prints."""
    return subprocess.check_output([sys.executable, "-m", "border_jax", *map(str, arguments)], text=True)


def train(config: Mapping | str | Path, overrides: Mapping | None = None, *, out: Path | None = None) -> Run:
    """Run `border-jax train` on a config dict, file or preset, with overrides by dotted key.

    The run folder is temporary unless `out` names one.
    """
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(config, Mapping):
            config_file = Path(scratch, "config.yaml")
            config_file.write_text(yaml.safe_dump(dict(config)))
            config = config_file
        out = out or Path(scratch, "run")
        assignments = [f"{key}={json.dumps(value)}" for key, value in (overrides or {}).items()]
        cost = _measure([sys.executable, "-m", "border_jax", "train", config, *assignments, "--out", out])
        return Run(json.loads((out / "summary.json").read_text()), *cost)


@dataclass(frozen=True)
class Peers:
    """The peers' virtual environment, kept apart because their pins conflict with ours."""

    folder: Path
    requirements: str = "requirements.txt"

    @cached_property
    def apart(self) -> "Peers":
        """That of RLtools and Ajax, installed."""
        peers = Peers(self.folder.with_name(f"{self.folder.name}-apart"), "apart.txt")
        peers.install()
        return peers

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    def install(self) -> None:
        """Create the environment or complete it; quick when nothing is missing."""
        if not self.python.exists():
            print(f"Installing the peers in {self.folder}", file=sys.stderr)
            venv.create(self.folder, with_pip=True, symlinks=True)
        # CUDA 13 is what torch's wheels bring, and two CUDA versions overwrite each other's cuDNN.
        our_jax = f"jax{'[cuda13]' * (jax_device()['platform'] == 'gpu')}=={version('jax')}"
        pip = [self.python, "-m", "pip", "--quiet", "--disable-pip-version-check"]
        requirements = BENCHMARKS / "peers" / self.requirements
        installed = self.folder / "installed.txt"
        wanted = f"{requirements.read_text()}{our_jax}\n"
        if not installed.exists() or installed.read_text() != wanted:
            # Ours comes second, since some peers have not yet raised their upper bound on JAX.
            for packages in (["-r", requirements], [our_jax]):
                subprocess.run([*pip, "install", *packages], stdout=sys.stderr, check=True)
            installed.write_text(wanted)

    def run(self, script: str, variables: Mapping[str, str] | None = None, /, **arguments) -> Run:
        """Call `main(**arguments)` of a script in `peers/`; the summary is what it returns."""
        # Our command line caches its compilations, so the peers may too.
        environ = os.environ | {
            "JAX_COMPILATION_CACHE_DIR": str(self.folder.resolve() / "jax-cache"),
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
            **(variables or {}),
        }
        with tempfile.TemporaryDirectory() as scratch:
            launcher = BENCHMARKS / "peers" / "launch.py"
            cost = _measure([self.python, launcher, script, json.dumps(arguments), scratch], environ)
            return Run(json.loads(Path(scratch, "summary.json").read_text()), *cost)


def add_comparison_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    parser.add_argument("--peers-env", type=Path, default=DEFAULT_PEERS_ENV, metavar="DIR", help="created on first use")


@contextmanager
def comparing(arguments: argparse.Namespace) -> Iterator[tuple[Peers, dict]]:
    """The installed peers, and a dict for the results. Afterwards, prints the machine and writes `--json`."""
    peers, results = Peers(arguments.peers_env), {}
    peers.install()
    machine = describe_machine(peers)
    yield peers, results
    print_machine(machine)
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine, "results": results}, indent=2) + "\n")


@cache
def jax_device() -> dict:
    """The `platform` and `kind` of the device that border-jax trains on."""
    return _evaluate(
        sys.executable,
        "import jax",
        "dict(platform=jax.default_backend(), kind=jax.devices()[0].device_kind)",
    )


def describe_machine(peers: Peers | None = None) -> dict[str, str]:
    """Hardware and versions, as labelled lines."""
    lscpu = subprocess.check_output(["lscpu"], text=True, env=os.environ | {"LC_ALL": "C"})
    processor = re.search(r"Model name:\s*(.*)", lscpu)[1]
    description = {
        "Hardware": f"{processor}, {len(os.sched_getaffinity(0))} cores; JAX device: {jax_device()['kind']}",
        "System": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "Versions": _versions(sys.executable, OUR_PACKAGES),
    }
    if peers:
        description["Peers' versions"] = _versions(peers.python, PEER_PACKAGES)
    return description


def print_machine(description: Mapping[str, str]) -> None:
    for label, text in description.items():
        print(f"- {label}: {text}")


def print_table(header: Sequence[str], rows: Iterable[Sequence]) -> None:
    """Print a Markdown table and a blank line."""
    for cells in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, cells)) + " |")
    print()


def _measure(command: Sequence, environ: Mapping | None = None) -> tuple[float, int]:
    """Wall seconds and peak RSS in bytes of a command, whose output is shown only if it fails."""
    start = time.perf_counter()
    with subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    wall_seconds = time.perf_counter() - start
    if process.returncode:
        print(output, file=sys.stderr)
        raise subprocess.CalledProcessError(process.returncode, command)
    return wall_seconds, usage.ru_maxrss * 1024


def _versions(python: str | Path, packages: Sequence[str]) -> str:
    versions = _evaluate(python, "from importlib.metadata import version", f"list(map(version, {packages}))")
    return ", ".join(f"{package} {version}" for package, version in zip(packages, versions, strict=True))


def _evaluate(python: str | Path, imports: str, expression: str):
    program = f"import json; {imports}; print(json.dumps({expression}))"
    return json.loads(subprocess.check_output([python, "-c", program]))
