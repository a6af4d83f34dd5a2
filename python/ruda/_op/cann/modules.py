"""CANN's modules, by their names from 2019 to today."""

import contextlib
import functools
import inspect
import json
import types
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn

import ruda
from ruda._op import tensor, values
from ruda._op.cann import checks, shapes
from ruda._op.mistakes import here, require
from ruda._op.recording import limited, recorded
from ruda._op.tensor import Tensor
from ruda._te import chip, graph, vector
from ruda.te import dsl

ROOTS = ("te", "tbe", "topi")
SPECIFICATION = {
    "SOC_VERSION": chip.NAME,
    "SHORT_SOC_VERSION": chip.NAME,
    "FULL_SOC_VERSION": chip.NAME,
    "AICORE_TYPE": "AiCore",
    "CORE_NUM": chip.CORES,
    "UB_SIZE": 253_952,
    "L1_SIZE": 1 << 20,
    "L2_SIZE": 8 << 20,
    "L0A_SIZE": 64 << 10,
    "L0B_SIZE": 64 << 10,
    "L0C_SIZE": 256 << 10,
}


@dataclass
class Run:
    """One call of an entry point."""

    is_for_chip: bool
    placeholders: list[Tensor] = field(default_factory=list)
    configs: list[Mapping[str, Any]] = field(default_factory=list)


running: ContextVar[Run | None] = ContextVar("running", default=None)


class Module(types.ModuleType):
    def __init__(self, name: str, *sources: object) -> None:
        super().__init__(name)
        for source in sources:
            contents = source if isinstance(source, dict) else vars(source)
            vars(self).update({key: value for key, value in contents.items() if not key.startswith("_")})

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"Ruda does not provide CANN's {self.__name__}.{name}")


class Tik(types.ModuleType):
    """It can be imported, since many files do that and never use it."""

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise ruda.UnsupportedError(
            f"{here()}: this operator uses TIK, which Ruda cannot run. Write it in the DSL, or with ruda.te.compute"
        )


def _placeholder(
    shape: Any, dtype: Any = None, name: str = "placeholder", attrs: Mapping[str, Any] | None = None
) -> Tensor:
    made = tensor.placeholder(shape, dtype or "float32", name)
    constants = {
        key: graph.const(value) if isinstance(value, (int, float)) else value for key, value in (attrs or {}).items()
    }
    vars(made)["op"] = types.SimpleNamespace(name=name, tag="", attrs=constants, input_tensors=[])
    if run := running.get():
        run.placeholders.append(made)
    return made


def _compute(
    shape: Any, fcompute: Callable[..., Any], name: str = "compute", tag: str = "", attrs: object = None
) -> Tensor:
    return tensor.compute(shape, fcompute, name)


def _build(schedule: object, config_map: Mapping[str, Any] | None = None) -> None:
    run = running.get()
    require(run, "a kernel is built by calling the entry point that ruda.te.load gives")
    require(
        config_map and config_map.get("tensor_list"),
        "the config needs a tensor_list, with the inputs and then the outputs",
    )
    if run and config_map:
        run.configs.append(config_map)


def _api_check_support(function: str, dtype: str) -> bool:
    run = running.get()
    short = {"f16": "float16", "f32": "float32", "s32": "int32", "s8": "int8", "u8": "uint8"}
    with limited(bool(run and run.is_for_chip)):
        if function.endswith("cast_to") and dtype not in chip.dtypes_of("cast_to"):
            return not graph.is_limited.get() or (dtype.startswith("f162") or dtype.endswith("2f16"))
        return chip.supports(function.replace("Intrinsic_", ""), short.get(dtype, dtype))


def _soc_spec(key: str) -> object:
    require(key in SPECIFICATION, f"the chip's specification has {', '.join(SPECIFICATION)}, and no {key!r}")
    return SPECIFICATION[key]


def _registration(*_: object, **__: object) -> Callable[[Any], Any]:
    return lambda function: function


def _nothing(*_: object, **__: object) -> None:
    return None


def _scope(*_: object) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext()


def _older(name: str) -> Callable[..., Any]:
    """It has `priority_flag` in place of `impl_mode`, and its reciprocal is precise by default."""
    function = recorded(name, True)
    has_mode = "impl_mode" in inspect.signature(function).parameters

    def call(*arguments: Any, priority_flag: float = name == "vrec", **options: Any) -> Any:
        if has_mode and "impl_mode" not in options:
            if len(arguments) == len(inspect.signature(function).parameters):
                *rest, priority_flag = arguments
                arguments = tuple(rest)
            options["impl_mode"] = (
                priority_flag if isinstance(priority_flag, str) else vector.PRECISE if priority_flag else vector.FAST
            )
        return function(*arguments, **options)

    return call


class _Raisers(Module):
    """`error_manager_vector`, whose many functions each raise with what they are given."""

    def __getattr__(self, name: str) -> Any:
        def function(*arguments: object, **options: object) -> NoReturn:
            complaint = name.removeprefix("raise_err_").replace("_", " ")
            raise here().mistake(f"{complaint}: {', '.join(map(str, [*arguments, *options.values()]))}")

        return function if name.startswith("raise_err") else super().__getattr__(name)


class _Names:
    """`OpPatternMode` and its like, whose members are their own names."""

    def __getattr__(self, name: str) -> str:
        return {"HIGH_PRECISION": vector.PRECISE, "HIGH_PERFORMANCE": vector.FAST}.get(name, name.lower())


@functools.cache
def table() -> dict[str, types.ModuleType]:
    building = {
        "auto_schedule": lambda outs, option=None: outs,
        "build": _build,
        "classify": shapes.classify,
        "compute": _scope,
    }
    functions = {name: getattr(dsl, name) for name in chip.DTYPES}
    # TE lets these through in any dtype, and computes them in float16.
    today = Module("tbe.dsl", functions, building, {name: recorded(name, True) for name in ("vcmp", "vsel", "vcmpsel")})
    older: dict[str, Any] = {name: _older(name) for name in functions if name != "tuple_sum"}
    older |= {
        "sum": older["reduce_sum"],
        "round_to": older["clip"],
        "cce_build_code": _build,
        "util": Module("te.lang.cce.util", shapes),
    }
    tvm: dict[str, Any] = {
        "placeholder": _placeholder,
        "const": graph.const,
        "convert": lambda x: x,
        "compute": _compute,
        "select": values.where,
    }
    tvm |= {"if_then_else": values.where, "min": values.minimum, "max": values.maximum, "Tensor": Tensor}
    tvm |= {"tensor": types.SimpleNamespace(Tensor=Tensor), "target": Module("tvm.target", {"cce": _scope})}

    fusion_manager = types.SimpleNamespace(register=_registration)
    fusion_manager.fusion_manager = fusion_manager
    platform: dict[str, Any] = {key: key for key in SPECIFICATION} | {
        "ASCEND_310": chip.NAME,
        "BLOCK_IN": 16,
        "BLOCK_OUT": 16,
        "C0_SIZE": 16,
    }
    platform |= {
        "get_soc_spec": _soc_spec,
        "api_check_support": _api_check_support,
        "intrinsic_check_support": _api_check_support,
    }
    platform |= {"te_set_version": _nothing, "set_current_compile_soc_info": _nothing, "get_product": lambda: "1.1"}
    platform |= {"get_bit_len": lambda dtype: 8 * ruda.DType(dtype.lower()).itemsize}
    platform |= dict.fromkeys(
        ("cce_conf", "cce_intrin", "cce_params", "platform_info"), Module("te.platform.cce_conf", platform)
    )
    versions = {"get_product_version": lambda: "mini", "VERSION_MINI": "mini", "VERSION_CLOUD": "cloud"}
    para_check = Module("para_check", checks, {kind: kind for kind in checks.KINDS})
    errors = _Raisers("error_manager_vector")
    utils = {"para_check": para_check, "shape_util": Module("shape_util", shapes)}
    managers = {"error_manager_vector": errors, "error_manager_cube": errors}
    register = {"register_op_compute": _registration, "register_operator": _registration}
    adapter = {**utils, **managers, "register_operator": _registration, "register_operator_compute": _registration}
    adapter |= {
        "tbe": today,
        "tvm": Module("tvm", tvm),
        "tbe_platform": Module("tbe_platform", platform),
        "tik": Tik("tik"),
    }
    adapter |= {"classify": shapes.classify, "OpPatternMode": _Names(), "OpImplMode": _Names()}
    formats = {"gen_param": lambda **fields: fields, "get_dynamic_param_in_json": json.dumps}

    contents: dict[str, list[object]] = {
        "te.lang.cce": [today, older],
        "te.lang.cce.util": [shapes],
        "te.platform": [platform],
        "te.platform.fusion_manager": [fusion_manager],
        "te.utils.op_utils": [para_check, shapes],
        "topi.generic": [building],
        "topi.cce.util": [checks, shapes, versions],
        "tbe.common.platform": [platform],
        "tbe.common.register": [register],
        "impl.util.platform_adapter": [adapter],
        "impl.util.util_select_op_base": [formats],
        **{name: [tvm] for name in ("te.tvm", "tbe.tvm")},
        **{name: [today] for name in ("tbe.dsl", "tbe.dsl.api")},
        **{name: [platform] for name in ("te.platform.cce_conf", "tbe.common.platform.platform_info")},
        **{name: [managers] for name in ("te.utils.error_manager", "tbe.common.utils.errormgr")},
        **{
            f"{parent}.{name}": [module]
            for parent in ("te.utils", "tbe.common.utils")
            for name, module in utils.items()
        },
    }
    modules: dict[str, types.ModuleType] = {name: Module(name, *sources) for name, sources in contents.items()}
    modules |= {
        f"{parent}.error_manager_vector": errors for parent in ("te.utils.error_manager", "tbe.common.utils.errormgr")
    }
    modules |= {name: Tik(name) for name in ("te.tik", "tbe.tik")}
    for name in list(modules):
        while "." in name:
            parent, _, child = name.rpartition(".")
            setattr(modules.setdefault(parent, Module(parent)), child, modules[name])
            name = parent
    return modules
