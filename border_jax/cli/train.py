"""Train a config or a preset, or continue its run."""

import argparse
import gc
import json
import logging
import os
import shlex
import time
from typing import Any

from border_jax import distributed
from border_jax.cli import options
from border_jax.errors import ConfigError
from border_jax.training.compilation_cache import cache_compilations
from border_jax.utils.secrets import scrubbed

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_experiment_arguments(parser)
    parser.add_argument(
        "--out", metavar="DIR", help="the run folder, or its s3:// or gs:// URL (default: runs/<config name>-<hash>)"
    )
    parser.add_argument(
        "--time-limit",
        type=options.number(float, 0),
        metavar="SECONDS",
        help="after this long, save and exit with status 75; the same command continues",
    )
    hosts = parser.add_argument_group("several hosts")
    hosts.add_argument("--distributed", action="store_true", help="join the processes of a SLURM job or a TPU pod")
    hosts.add_argument(
        "--coordinator",
        metavar="HOST:PORT",
        help="without SLURM or a pod, the address of process 0; it needs the next two",
    )
    hosts.add_argument("--num-processes", type=options.number(int, 1), metavar="N", help="how many processes take part")
    hosts.add_argument("--process-id", type=options.number(int, 0), metavar="I", help="which of them this is, from 0")


def run(args: argparse.Namespace) -> int:
    deadline = None if args.time_limit is None else time.monotonic() + args.time_limit
    # Importing and tracing would otherwise sweep the whole heap often.
    gc.set_threshold(*gc.get_threshold()[:2], 1_000)
    file = options.read_experiment(args)
    cache_compilations()
    cluster = (args.coordinator, args.num_processes, args.process_id)
    if args.distributed or cluster != (None, None, None):
        distributed.initialize(*cluster)
        if not distributed.is_main_process():
            logging.getLogger("border_jax").setLevel(logging.WARNING)
    from border_jax.config.base import reading
    from border_jax.envs.single_instance import keeping_the_instance
    from border_jax.training.experiment import prepare
    from border_jax.training.run_folder.folder import OtherSettings

    with keeping_the_instance():
        session = prepare(file, args.out, deadline=deadline)
        with reading(file.label):
            try:
                _, summary = session.run()
            except OtherSettings as error:
                raise ConfigError(
                    f"{error}. To go on from it with these settings:\n{_branching(args, session.plan)}"
                ) from error
    if summary["still_improving"]:
        logger.info("It was still improving. To go on for as long again:\n%s", _going_on(args, session.plan))
    if distributed.is_main_process():
        print(summary["verdict"])
    return os.EX_TEMPFAIL if summary["status"] == "time_limit" else 0


def _going_on(args: argparse.Namespace, plan: Any) -> str:
    trainer = plan.config.trainer
    limits = {f"trainer.{key}": getattr(trainer, key) for key in ("max_opts", "max_env_steps", "max_total_env_steps")}
    own = [given for given in args.overrides if given.partition("=")[0].strip().lower() not in limits]
    doubled = [f"{key}={2 * limit}" for key, limit in limits.items() if limit is not None]
    return scrubbed(shlex.join(["border-jax", "train", args.config, *own, *doubled, "--out", trainer.model_dir]))


def _branching(args: argparse.Namespace, plan: Any) -> str:
    from border_jax.config.yaml_io import parse_yaml

    run = plan.config.trainer.model_dir.rstrip("/")
    own = [given for given in args.overrides if not given.lower().startswith(("init_from", "trainer.model_dir"))]
    start = [f"init_from.run={json.dumps(run) if parse_yaml(run) != run else run}"]
    start += ["init_from.checkpoint=last"] if plan.config.init_from else []
    start += [] if plan.config.offline else ["init_from.replay=true"]
    return shlex.join(["border-jax", "train", args.config, *own, *start, "--out", f"{run}-2"])
