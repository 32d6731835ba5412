"""The modules of the stand-in, and every name in them."""

import importlib
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from oarlock.compat import device, fluid, predictor
from oarlock.compat.config import Config, PrecisionType
from oarlock.compat.errors import MissingAttributeError, MissingModuleError, UnimplementedError, not_offered

IMPORT_PATH = str(Path(__file__).with_name("path"))
"""With this folder on its path, a new process gets the stand-in without calling `install`."""

_PADDLE_VERSION = "3.3.1"  # whose API this is; programs parse it


def _only_importable(module: str, *names: str) -> dict[str, type]:
    """Classes that can be imported, subclassed and given to `isinstance`, but not called."""

    def placeholder(name: str) -> type:
        def refuse(*arguments: object, **options: object) -> NoReturn:
            raise UnimplementedError(not_offered(f"{module}.{name}"))

        return type(name, (), {"__new__": refuse, "__module__": module})

    return {name: placeholder(name) for name in names}


def _try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """PaddleOCR imports its optional packages through this, such as the one that reads PDF."""
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        raise MissingModuleError(
            err_msg or f"The optional package {module_name!r} is needed: {error}"
        ) from error


def _no_effect() -> None:
    """Paddle's graph modes and signal handlers mean nothing to a predictor."""


def _names() -> dict[str, dict[str, Any]]:
    """Each module comes after its parent."""
    places = {"CPUPlace": device.CPUPlace, "CUDAPlace": device.CUDAPlace}
    builds = {
        "is_compiled_with_cuda": device.is_compiled_with_cuda,
        "is_compiled_with_custom_device": device.is_never_compiled_with,
        "is_compiled_with_rocm": device.is_never_compiled_with,
        "is_compiled_with_xpu": device.is_never_compiled_with,
    }
    devices = builds | {"get_device": device.get_device, "set_device": device.set_device}
    return {
        "paddle": {
            "__version__": _PADDLE_VERSION,
            **places,
            **devices,
            **dict.fromkeys(("enable_static", "disable_static", "disable_signal_handler"), _no_effect),
            **_only_importable("paddle", "Tensor"),
        },
        "paddle.inference": {
            "Config": Config,
            "DataType": predictor.DataType,
            "PrecisionType": PrecisionType,
            "Predictor": predictor.Predictor,
            "PredictorPool": predictor.PredictorPool,
            "Tensor": predictor.Handle,
            "create_predictor": predictor.create_predictor,
            "get_num_bytes_of_data_type": predictor.get_num_bytes_of_data_type,
            "get_version": predictor.get_version,
        },
        "paddle.fluid": {**places, **builds, "Executor": fluid.Executor},
        "paddle.fluid.core": {
            **places,
            **builds,
            "AnalysisConfig": Config,
            "PaddleBuf": fluid.PaddleBuf,
            "PaddleDType": predictor.DataType,
            "PaddleTensor": fluid.PaddleTensor,
            "create_paddle_predictor": fluid.create_paddle_predictor,
            "get_cuda_device_count": device.device_count,
        },
        "paddle.device": devices,
        "paddle.device.cuda": {"device_count": device.device_count},
        "paddle.distributed": {"get_rank": lambda: 0, "get_world_size": lambda: 1},
        "paddle.utils": {"try_import": _try_import},
        "paddle.io": _only_importable(
            "paddle.io", "BatchSampler", "DataLoader", "Dataset", "DistributedBatchSampler", "Sampler"
        ),
        "paddle.nn": {},
        "paddle.nn.functional": {},
        "paddle.vision": {},
        "paddle.vision.transforms": _only_importable("paddle.vision.transforms", "ColorJitter", "Compose"),
    }


class Module(ModuleType):
    def __getattr__(self, name: str) -> NoReturn:
        raise MissingAttributeError(not_offered(f"{self.__name__}.{name}"))


def modules() -> dict[str, Module]:
    made: dict[str, Module] = {}
    for name, contents in _names().items():
        made[name] = module = Module(name, f"Oarlock's stand-in for {name}.")
        spec = ModuleSpec(name, None, origin=__file__, is_package=True)
        vars(module).update(contents, __spec__=spec, __package__=name, __path__=[], __file__=__file__)
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(made[parent], child, module)
    return made


class Refuser:
    """An import finder that says why the other modules of `paddle` are missing."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.startswith("paddle."):
            # Without a `name` on the error, `from paddle import x` passes it on instead of making its own.
            raise MissingModuleError(not_offered(name))
