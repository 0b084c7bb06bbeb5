"""Kernels that run one after another, on arrays that stay on the devices."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from gpuherd import _native
from gpuherd._kernel_arguments import Argument, Array, Named, count_of, lengths_of, refuse_unknown
from gpuherd._kernels import Placement, Step, run_task, warn_of

_Layout = tuple[Sequence[int], np.dtype[Any]]


class Saved(dict[str, NDArray[Any]]):
    """The saved arrays by their names, and what became of the steps."""

    repeats: int
    reached_until: bool
    exchanged_bytes: int


def _layout_of(name: str, given: Any, earlier: Mapping[str, _Layout]) -> _Layout:
    if isinstance(given, np.ndarray):
        return given.shape, given.dtype
    if isinstance(given, Mapping):
        refuse_unknown(given, {"like", "shape", "dtype"}, f"the array {name!r}")
        if "like" in given or given.keys() == {"shape", "dtype"}:
            shape, dtype = _find(earlier, given["like"]) if "like" in given else (None, None)
            lengths = lengths_of(given.get("shape", shape), "shape")
            return lengths, np.dtype(given.get("dtype", dtype))
    raise TypeError(f'{name!r} must be an array, {{"like": NAME}}, or have "shape" and "dtype"')


def _find(known: Mapping[str, Any], name: str) -> Any:
    if name not in known:
        raise ValueError(f"arrays has none called {name!r}, only {', '.join(map(repr, known))}")
    return known[name]


def _bind(arrays: Mapping[str, Any], save: Mapping[str, Any], saved: Saved) -> list[Array]:
    layouts = {
        name: (given.shape, given.dtype)
        for name, given in arrays.items()
        if isinstance(given, np.ndarray)
    }
    bound = []
    for name, given in arrays.items():
        shape, dtype = _layout_of(name, given, layouts)
        layouts[name] = tuple(shape), dtype
        source = given if isinstance(given, np.ndarray) else None
        role = "in"
        if name in save:
            role = "out" if source is None else "inout"
            result = saved[name] = np.empty(shape, dtype) if save[name] is None else save[name]
            fits = isinstance(result, np.ndarray) and (result.shape, result.dtype) == layouts[name]
            if not (fits and result.flags.writeable):
                raise ValueError(f"{name!r} is saved to a writable {dtype} array of shape {shape}")
        bound.append(Array(role, source, saved.get(name), shape, dtype))
    return bound


def _with_named_tables(step: Any, arrays: dict[str, Any]) -> Any:
    """A table among a kernel's constants becomes one more of the job's arrays."""
    if not isinstance(step, Step):
        return step
    constants = dict(step.constants)
    for key, constant in step.constants.items():
        if isinstance(constant, Array):
            name = f"{key} at {id(constant.source):#x}"
            arrays[name] = constant.source
            constants[key] = Named("whole", name, {})
    return dataclasses.replace(step, constants=constants)


def run_steps(
    steps: Sequence[Step | Mapping[str, Sequence[str]]],
    *,
    arrays: Mapping[str, NDArray[Any] | Mapping[str, Any]],
    save: str | Iterable[str] | Mapping[str, NDArray[Any]],
    repeat: int | None = None,
    until: Mapping[str, Any] | None = None,
    verify: bool = False,
    **placement: Unpack[Placement],
) -> Saved:
    """Runs the steps, and returns the arrays that `save` names.

    A step comes from `Kernel.step`, or is {"swap": [NAME, NAME]}. `save` may also map names to the
    arrays to fill. The other arguments mean what they do in a job file.
    """
    arrays = dict(arrays)
    steps = [_with_named_tables(step, arrays) for step in steps]
    positions = {name: position for position, name in enumerate(arrays)}
    if not isinstance(save, Mapping):
        save = dict.fromkeys([save] if isinstance(save, str) else save)
    for name in save:
        _find(positions, name)
    if until is not None and (until.keys() != {"array", "below"} or repeat is None):
        raise TypeError('until is {"array": NAME, "below": NUMBER}, and needs repeat as its limit')
    saved = Saved()
    bound = _bind(arrays, save, saved)

    def add_step(step: Any, task: _native.Task, runner: _native.KernelRunner) -> None:
        if isinstance(step, Mapping) and step.keys() == {"swap"} and len(step["swap"]) == 2:
            return task.add_swap(*(_find(positions, name) for name in step["swap"]))
        if not isinstance(step, Step):
            raise TypeError('a step is kernel.step(…), or {"swap": [NAME, NAME]}')

        def add(argument: Argument, call: _native.Task) -> None:
            if isinstance(argument, Array):
                raise TypeError('a step takes arrays by their names, as in {"in": "t"}')
            if isinstance(argument, Named):
                argument.add_at(_find(positions, argument.name), call)
            else:
                argument.add_to(call, runner)

        return task.add_step(step.task_for(runner, add))

    def make_task(runner: _native.KernelRunner) -> _native.Task:
        task = runner.task(None)
        for array in bound:
            array.add_to(task, runner)
        for step in steps:
            add_step(step, task, runner)
        task.set_repeats(list(arrays), count_of(1 if repeat is None else repeat, "repeat"))
        if until is not None:
            task.set_until(_find(positions, until["array"]), float(until["below"]))
        task.set_verify(verify)
        return task

    result = run_task(make_task, bound, placement)
    warn_of(result)
    summary = result.steps
    saved.repeats = summary.repeats
    saved.reached_until = summary.reached_until
    saved.exchanged_bytes = summary.exchanged_bytes
    return saved
