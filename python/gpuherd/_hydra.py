"""The runs of Hydra's --multirun, as the calls of an Executor."""

import logging
import sys
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from hydra.core.singleton import Singleton
from hydra.core.utils import (
    JobReturn,
    JobStatus,
    configure_log,
    filter_overrides,
    run_job,
    setup_globals,
)
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf, open_dict

from gpuherd._executor import Executor

_log = logging.getLogger(__name__)


def _command_of_one_run(config: DictConfig, overrides: list[str]) -> list[str]:
    """Lightning starts a run's other ranks with it, and they must not launch the sweep again."""
    typed: Any = OmegaConf.to_container(config.hydra.overrides, resolve=False)
    of_sweep = {"-m", "--multirun", *typed["task"]}
    words = [word for word in sys.argv[1:] if word not in of_sweep]
    # Overrides must stand together, after the options.
    of_hydra = [word for word in words if word in typed["hydra"]]
    options = [word for word in words if word not in of_hydra]
    kept = [word for word in of_hydra if not word.startswith("hydra.mode=")]
    return [sys.argv[0], *options, *kept, *filter_overrides(overrides), "hydra.mode=RUN"]


def _run(
    singletons: Any,
    context: HydraContext,
    task: TaskFunction,
    config: DictConfig,
    number: int,
    overrides: list[str],
    command: list[str],
) -> JobReturn:
    setup_globals()
    Singleton.set_state(singletons)
    own = context.config_loader.load_sweep_config(config, overrides)
    with open_dict(own):
        own.hydra.job.id = own.hydra.job.num = number
    sys.argv = command
    outcome = run_job(
        hydra_context=context,
        task_function=task,
        config=own,
        job_dir_key="hydra.sweep.dir",
        job_subdir_key="hydra.sweep.subdir",
    )
    # Hydra has caught it, and it would arrive without its traceback.
    if outcome.status == JobStatus.FAILED:
        outcome.return_value  # noqa: B018
    return outcome


def _outcome_of(future: Future[JobReturn], overrides: Sequence[str]) -> JobReturn:
    if error := future.exception():
        return JobReturn(overrides=list(overrides), status=JobStatus.FAILED, _return_value=error)
    return future.result()


def launch(
    context: HydraContext,
    task: TaskFunction,
    config: DictConfig,
    runs: dict[int, Sequence[str]],
    options: dict[str, Any],
) -> list[JobReturn]:
    setup_globals()
    configure_log(config.hydra.hydra_logging, config.hydra.verbose)
    # This also fixes the time in its name for all runs.
    Path(str(config.hydra.sweep.dir)).mkdir(parents=True, exist_ok=True)
    _log.info("Launching %d jobs with gpuherd", len(runs))
    for number, overrides in runs.items():
        _log.info("\t#%d : %s", number, " ".join(filter_overrides(overrides)))
    app = Singleton.get_state(), context, task, config
    with Executor(**options) as pool:
        futures = [
            pool.submit(_run, *app, number, list(run), _command_of_one_run(config, list(run)))
            for number, run in runs.items()
        ]
    return list(map(_outcome_of, futures, runs.values()))
