"""A little of pyACL, over ctypes: handles are integers, and results come before the code."""

import ctypes
from ctypes import c_int, c_size_t, c_void_p
from types import SimpleNamespace

_library = ctypes.CDLL("libascendcl.so")


def _function(name, *types, gives=None):
    def call(*arguments):
        values = [kind(value) for kind, value in zip(types, arguments, strict=True)]
        if gives is None:
            return getattr(_library, name)(*values)
        result = gives()
        code = getattr(_library, name)(ctypes.byref(result), *values)
        return result.value or 0, code

    return call


def init():
    return _library.aclInit(None)


finalize = _function("aclFinalize")
rt = SimpleNamespace(
    set_device=_function("aclrtSetDevice", c_int),
    reset_device=_function("aclrtResetDevice", c_int),
    get_run_mode=_function("aclrtGetRunMode", gives=c_int),
    get_context=_function("aclrtGetCurrentContext", gives=c_void_p),
    set_context=_function("aclrtSetCurrentContext", c_void_p),
    create_stream=_function("aclrtCreateStream", gives=c_void_p),
    synchronize_stream=_function("aclrtSynchronizeStream", c_void_p),
    destroy_stream=_function("aclrtDestroyStream", c_void_p),
    malloc=_function("aclrtMalloc", c_size_t, c_int, gives=c_void_p),
    free=_function("aclrtFree", c_void_p),
    memcpy=_function("aclrtMemcpy", c_void_p, c_size_t, c_void_p, c_size_t, c_int),
    memcpy_async=_function("aclrtMemcpyAsync", c_void_p, c_size_t, c_void_p, c_size_t, c_int, c_void_p),
)
