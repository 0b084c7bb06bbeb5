"""The caller's settings that no variable holds: its folder, environment and libraries' modes."""

import contextlib
import functools
import multiprocessing
import operator
import os
import sys
import warnings
from typing import Any, NamedTuple

from gpuherd._logging import ProcessFilters, logging_setup, pack_filters, set_up_logging
from gpuherd._on_import import after_import_of
from gpuherd._packing import ATOMS

# By their kind and their name.
Settings = dict[tuple[str, Any], Any]


class Held(NamedTuple):
    """A setting that may be code, such as a formatter. It travels as a variable's value does."""

    value: object


_OF_JAX = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_default_prng_impl",
    "jax_threefry_partitionable",
    "jax_numpy_dtype_promotion",
    "jax_numpy_rank_promotion",
    "jax_debug_nans",
    "jax_debug_infs",
)
_OF_TORCH_BACKENDS = (
    "cudnn.enabled",
    "cudnn.deterministic",
    "cudnn.benchmark",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
)
# PyTorch has two ways to set these, and refuses to be asked the old way once the new one is used.
_OLD_PRECISIONS = "float32_matmul_precision", "cudnn.allow_tf32"
_NEW_PRECISIONS = tuple(
    f"{part}fp32_precision" for part in ("", "cuda.matmul.", "cudnn.", "cudnn.conv.", "cudnn.rnn.")
)
# The libraries cannot be asked for their defaults.
_OF_PRINTING = {
    "edgeitems": 3,
    "threshold": 1000,
    "floatmode": "maxprec",
    "precision": 8,
    "suppress": False,
    "linewidth": 75,
    "nanstr": "nan",
    "infstr": "inf",
    "sign": "-",
    "legacy": False,
}
_OF_DECIMAL = {
    "prec": 28,
    "rounding": "ROUND_HALF_EVEN",
    "Emin": -999999,
    "Emax": 999999,
    "capitals": 1,
    "clamp": 0,
}
_TRAPPED = "InvalidOperation", "DivisionByZero", "Overflow"
_decimal_state = operator.attrgetter(*_OF_DECIMAL, "traps")


def _is_the_processes_own(variable: bytes) -> bool:
    return variable.endswith(b"_VISIBLE_DEVICES") or variable.startswith(b"GPUHERD_")


def _of_torch(torch: Any) -> dict[str, Any]:
    found = {
        "default_dtype": str(torch.get_default_dtype()),
        "determinism": torch.get_deterministic_debug_mode(),
        "gradients": torch.is_grad_enabled(),
        "autocast": tuple(
            (kind, torch.is_autocast_enabled(kind), str(torch.get_autocast_dtype(kind)))
            for kind in ("cpu", "cuda")
            if hasattr(torch, "get_autocast_dtype")
        ),
        **{name: operator.attrgetter(name)(torch.backends) for name in _OF_TORCH_BACKENDS},
    }
    try:
        values = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
        found.update(zip(_OLD_PRECISIONS, values, strict=True))
    except RuntimeError:
        found.update((name, operator.attrgetter(name)(torch.backends)) for name in _NEW_PRECISIONS)
    return found


def _set_in_torch(name: str, value: Any, torch: Any) -> None:
    if name == "default_dtype":
        torch.set_default_dtype(getattr(torch, value.removeprefix("torch.")))
    elif name == "determinism":
        torch.set_deterministic_debug_mode(value)
    elif name == "autocast":
        # Only the end of a `with` clears that cache, so it would keep old weights.
        torch.set_autocast_cache_enabled(not any(is_enabled for _, is_enabled, _ in value))
        for kind, is_enabled, dtype in value:
            torch.set_autocast_enabled(kind, is_enabled)
            torch.set_autocast_dtype(kind, getattr(torch, dtype.removeprefix("torch.")))
    elif name == "gradients":
        torch.set_grad_enabled(value)
    elif name == "float32_matmul_precision":
        torch.set_float32_matmul_precision(value)
    else:
        *path, last = name.split(".")
        setattr(functools.reduce(getattr, path, torch.backends), last, value)


def _set_in_decimal(name: str, value: Any, decimal: Any) -> None:
    if name in _OF_DECIMAL:
        setattr(decimal.getcontext(), name, value)
    else:
        decimal.getcontext().traps[getattr(decimal, name)] = value


def _set_in_printing(name: str, value: object, numpy: Any) -> None:
    # It resets a formatter that it is not given.
    numpy.set_printoptions(**{**numpy.get_printoptions(), name: value})


def _copy_of(options: dict[str, Any]) -> dict[str, Any]:
    return {name: _copy_of(own) if type(own) is dict else own for name, own in options.items()}


def _set_in_pandas(name: str, value: object, pandas: Any) -> None:
    # The caller has had the warning, if the option is deprecated.
    with warnings.catch_warnings(action="ignore"):
        pandas.set_option(name, value)


def _has_loaded(name: str) -> bool:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)


class CallersSettings:
    def __init__(self) -> None:
        # The processes start with these.
        self._variables = dict(os.environb)
        self._changes: Settings = {}
        # To compare these is much quicker than to pickle them for each call.
        self._filters: list[Any] | None = None
        self._printing: dict[str, Any] = {}
        self._of_pandas: dict[str, Any] = {}
        self._context: Any = None
        self._of_decimal: tuple[Any, ...] = ()

    def _note_filters(self) -> None:
        if warnings.filters != self._filters:
            self._filters = list(warnings.filters)
            self._changes["warnings", ""] = pack_filters(self._filters)

    def _note_option(self, kind: str, name: str, value: object, default: object) -> None:
        """A default would overwrite what the initializer has set."""
        if value != default or (kind, name) in self._changes:
            self._changes[kind, name] = value if type(value) in ATOMS else Held(value)

    def _note_printing(self, options: dict[str, Any]) -> None:
        if options != self._printing:
            self._printing = options
            for name, value in options.items():
                self._note_option("printing", name, value, _OF_PRINTING.get(name))

    def _note_decimal(self, context: Any) -> None:
        if _decimal_state(context) != self._of_decimal:
            # The traps are a view of their context, which must live as long.
            self._context = context.copy()
            self._of_decimal = _decimal_state(self._context)
            for name, default in _OF_DECIMAL.items():
                self._note_option("decimal", name, getattr(context, name), default)
            for signal, is_set in context.traps.items():
                self._note_option("decimal", signal.__name__, is_set, signal.__name__ in _TRAPPED)

    def _note_pandas(self, config: Any) -> None:
        if config._global_config != self._of_pandas:
            self._of_pandas = _copy_of(config._global_config)
            for name, option in config._registered_options.items():
                value: Any = functools.reduce(operator.getitem, name.split("."), self._of_pandas)
                self._note_option("pandas", name, value, option.defval)

    def _note_libraries(self) -> None:
        if "decimal" in sys.modules and _has_loaded("decimal"):
            self._note_decimal(sys.modules["decimal"].getcontext())
        if "pandas" in sys.modules and _has_loaded("pandas"):
            self._note_pandas(sys.modules["pandas._config.config"])
        if "numpy" in sys.modules and _has_loaded("numpy"):
            for name, value in sys.modules["numpy"].geterr().items():
                self._note_option("numpy", name, value, "ignore" if name == "under" else "warn")
            self._note_printing(sys.modules["numpy"].get_printoptions())
        if "sklearn" in sys.modules and _has_loaded("sklearn"):
            defaults = sys.modules["sklearn._config"]._global_config
            for name, value in sys.modules["sklearn"].get_config().items():
                self._note_option("sklearn", name, value, defaults.get(name))

    def now(self, *, with_logging: bool) -> Settings:
        # Through its interface, this would take longer than all the rest of a short call.
        if os.environb._data != self._variables:  # type: ignore[attr-defined]
            before, self._variables = self._variables, dict(os.environb)
            for name, _ in before.items() ^ self._variables.items():
                if not _is_the_processes_own(name):
                    self._changes["variable", name] = self._variables.get(name)
        self._note_filters()
        self._note_libraries()
        found = {**self._changes, ("sys", "path"): sys.path[:], ("sys", "argv"): sys.argv[:]}
        found["recursion", ""] = sys.getrecursionlimit()
        with contextlib.suppress(FileNotFoundError):
            found["folder", ""] = os.getcwd()
        if with_logging:
            found["logging", ""] = logging_setup()
        # The proxies of a multiprocessing.Manager need it.
        if "multiprocessing.managers" in sys.modules:
            found["key", ""] = bytes(multiprocessing.current_process().authkey)
        if "torch" in sys.modules and _has_loaded("torch"):
            found.update(
                (("torch", name), value) for name, value in _of_torch(sys.modules["torch"]).items()
            )
        if "jax" in sys.modules and _has_loaded("jax"):
            values = sys.modules["jax"].config.values
            found.update(
                (("jax", name), _plain(values[name])) for name in _OF_JAX if name in values
            )
        return found


def _plain(value: Any) -> object:
    """An enum of JAX's would have it imported."""
    return getattr(value, "value", value)


class ProcessSettings:
    """What this process sets itself stays, until the caller changes that setting."""

    def __init__(self) -> None:
        self._applied: Settings = {}
        self._filters = ProcessFilters()

    def apply(self, settings: Settings) -> None:
        for key, value in settings.items():
            if self._applied.get(key, self) != value:
                self._set(*key, value)
                self._applied[key] = value

    def _set(self, kind: str, name: Any, value: Any) -> None:
        if kind == "variable":
            os.environb.pop(name, None)
            os.environb.update({} if value is None else {name: value})
        elif (kind, name) == ("sys", "path"):
            sys.path[:] = [*value, *(entry for entry in sys.path if entry not in value)]
        elif kind == "sys":
            sys.argv = value
        elif kind == "folder":
            os.chdir(value)
        elif kind == "logging":
            set_up_logging(value)
        elif kind == "key":
            multiprocessing.current_process().authkey = value
        elif kind == "recursion":
            sys.setrecursionlimit(value)
        elif kind == "numpy":
            after_import_of(kind, lambda numpy: numpy.seterr(**{name: value}))
        elif kind == "printing":
            after_import_of("numpy", functools.partial(_set_in_printing, name, value))
        elif kind == "warnings":
            self._filters.set(value)
        elif kind == "decimal":
            after_import_of(kind, functools.partial(_set_in_decimal, name, value))
        elif kind == "pandas":
            after_import_of(kind, functools.partial(_set_in_pandas, name, value))
        elif kind == "sklearn":
            after_import_of(kind, lambda sklearn: sklearn.set_config(**{name: value}))
        elif kind == "torch":
            after_import_of(kind, functools.partial(_set_in_torch, name, value))
        else:
            after_import_of(kind, lambda jax: jax.config.update(name, value))
