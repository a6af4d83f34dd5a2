"""A pyACL program that borrows Ruda for one step, on its own memory and its own stream."""

from typing import Any

import acl
import numpy as np

import ruda
import ruprim

HUGE_FIRST, ACL_DEVICE = 0, 0
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3


def checked(returned: Any) -> Any:
    """pyACL returns a code, or a value and then a code."""
    *value, code = returned if isinstance(returned, tuple) else [returned]
    if code != 0:
        raise RuntimeError(f"ACL failed with {code}")
    return value[0] if value else None


def main() -> None:
    checked(acl.init())
    checked(acl.rt.set_device(0))
    context, handle = checked(acl.rt.get_context()), checked(acl.rt.create_stream())
    is_on_chip = checked(acl.rt.get_run_mode()) == ACL_DEVICE
    inward, outward = (DEVICE_TO_DEVICE, DEVICE_TO_DEVICE) if is_on_chip else (HOST_TO_DEVICE, DEVICE_TO_HOST)

    scores = np.arange(12, dtype=np.float16).reshape(3, 4)
    pointer = checked(acl.rt.malloc(scores.nbytes, HUGE_FIRST))
    checked(acl.rt.memcpy(pointer, scores.nbytes, scores.ctypes.data, scores.nbytes, inward))

    with ruda.Stream.from_handle(handle, "ascend:0", context=context):
        borrowed = ruda.ascend.from_acl(pointer, scores.nbytes, scores.shape, "float16")
        borrowed *= 2
        best = ruprim.max(borrowed, axis=1)
    checked(acl.rt.synchronize_stream(handle))

    maxima = np.empty(3, np.float16)
    checked(acl.rt.memcpy(scores.ctypes.data, scores.nbytes, pointer, scores.nbytes, outward))
    checked(acl.rt.memcpy(maxima.ctypes.data, maxima.nbytes, best.data_ptr, best.nbytes, outward))
    print(scores[0], maxima)

    # What pyACL made is still pyACL's to release. Ruda's tensors may outlive it all.
    checked(acl.rt.free(pointer))
    checked(acl.rt.destroy_stream(handle))
    checked(acl.rt.reset_device(0))
    checked(acl.finalize())


if __name__ == "__main__":
    main()
