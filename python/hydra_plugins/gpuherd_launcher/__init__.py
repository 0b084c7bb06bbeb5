"""hydra/launcher=gpuherd. Every Hydra program imports this, so it imports little itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class Options:
    """Those of gpuherd.Executor."""

    _target_: str = "hydra_plugins.gpuherd_launcher.GpuherdLauncher"
    max_workers: Any = None
    # Generated from the job keys by scripts/update_key_references.py.
    env: Any = None
    gpus: Any = None
    memory: Any = None
    mps: Any = None
    cpus: Any = None
    ram: Any = None
    grace: Any = None
    hosts: Any = None
    devices: Any = None
    model: Any = None
    priority: Any = None
    retries: Any = None
    timeout: Any = None
    group: Any = None
    # End of the generated part.
    name: Any = None
    # A process for each run, so that none finds the memory or the state of another.
    max_tasks_per_child: Any = 1


ConfigStore.instance().store(
    group="hydra/launcher", name="gpuherd", node=Options, provider="gpuherd"
)


class GpuherdLauncher(Launcher):
    def __init__(self, **options: Any) -> None:
        self._options = options

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._app = hydra_context, task_function, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from gpuherd._hydra import launch

        return launch(*self._app, dict(enumerate(job_overrides, initial_job_idx)), self._options)
