"""Ruda and pyACL in one process, on one `libascendcl.so`."""

from pathlib import Path

import pytest

import ruda
from helpers import run_python

EXAMPLE = Path(__file__).parents[2] / "examples/share_with_pyacl.py"


@pytest.mark.parametrize("mode", ["ep", "rc"])
def test_the_example(with_pyacl, mode):
    done = run_python(EXAMPLE, RUDA_ASCEND_MODEL=f"mode={mode}", **with_pyacl)
    assert (done.stdout, done.stderr) == ("[0. 2. 4. 6.] [ 6. 14. 22.]\n", "")


def test_the_runtime_and_the_context_stay_the_program_s(with_pyacl):
    script = """
        import acl, ruda, ruprim
        print(acl.init(), acl.rt.set_device(0))
        theirs = acl.rt.get_context()
        with ruda.Stream("ascend"):
            x = ruda.ones(3, "float32", "ascend") * 2
        print(x.tolist(), acl.rt.get_context() == theirs)
        x.copy(), ruda.empty_cache()
        print(acl.rt.synchronize_stream(0), acl.rt.reset_device(0), (x * 2).tolist(), acl.finalize())
        try:
            x.numpy()
        except ruda.DeviceError as error:
            print("may have finalised ACL" in str(error))
    """
    done = run_python(script=script, **with_pyacl)
    assert (done.stdout, done.stderr) == ("0 0\n[2.0, 2.0, 2.0] True\n0 0 [4.0, 4.0, 4.0] 0\nTrue\n", "")


def test_a_lent_stream_orders_pyacl_s_work_with_ours(with_pyacl):
    script = """
        import acl, ruda
        with ruda.Stream("ascend") as stream:
            source, target = ruda.ones(16, "float32", "ascend") * 2, ruda.zeros(16, "float32", "ascend")
        print(acl.init(), acl.rt.set_context(stream.context))
        print(acl.rt.memcpy_async(target.data_ptr, 64, source.data_ptr, 64, 3, stream.handle), target.tolist()[0])
        print(ruda.Stream.from_handle(stream.handle, "ascend") == stream)
    """
    assert run_python(script=script, **with_pyacl).stdout == "100002 0\n0 2.0\nTrue\n"


def test_borrowed_things_may_go_before_ruda_s_tensors_do(with_pyacl):
    script = """
        import acl, ruda
        class Block:
            def __init__(self):
                self.pointer, _ = acl.rt.malloc(64, 0)
            def __del__(self):
                print("freed", acl.rt.free(self.pointer))
        acl.init(), acl.rt.set_device(0)
        (handle, _), block, ours = acl.rt.create_stream(), Block(), ruda.ones(16, "float32", "ascend")
        with ruda.Stream.from_handle(handle, "ascend"):
            theirs = ruda.ascend.from_acl(block.pointer, 64, 16, "float32", owner=block)
            theirs[...] = ours * 3
            result = theirs + 1
        del block, theirs
        print("queued", acl.rt.synchronize_stream(handle), acl.rt.destroy_stream(handle))
        ours += result
        ruda.synchronize()
        print(ours.tolist()[0])
    """
    assert run_python(script=script, **with_pyacl).stdout == "queued 0 0\nfreed 0\n5.0\n"


def test_a_borrowed_context_may_go_too(with_pyacl):
    script = """
        import acl, numpy as np, ruda
        acl.init(), acl.rt.set_device(0)
        handle, _ = acl.rt.create_stream()
        with ruda.Stream.from_handle(handle, "ascend"):
            result = ruda.asarray([1, 2], "float32", "ascend") * 3
        print(acl.rt.synchronize_stream(handle), acl.rt.destroy_stream(handle), acl.rt.reset_device(0))
        ruda.synchronize(), ruda.empty_cache()
        uploaded = ruda.asarray(np.ones(40 << 20, "uint8"), device="ascend")
        print((result + result).tolist(), uploaded[-1].item())
    """
    assert run_python(script=script, **with_pyacl).stdout == "0 0 0\n[6.0, 12.0] 1\n"


def test_a_library_that_cannot_load_is_named(tmp_path):
    (tmp_path / "lib64").mkdir()
    (tmp_path / "lib64/libascendcl.so").write_text("not a library")
    text = run_python("-m", "ruda", "info", RUDA_ASCEND="", ASCEND_TOOLKIT_HOME=tmp_path).stdout
    assert f"ascend: unavailable: {tmp_path}/lib64/libascendcl.so cannot be loaded" in text


def test_bad_pointers_and_handles_are_refused(npu):
    x = ruda.zeros(32, "float32", npu)
    for error, message, arguments, options in [
        (ValueError, "need 132 bytes, and nbytes is 128", (x.data_ptr, 128, 33), {}),
        (ValueError, "not aligned to 64 bytes", (x.data_ptr + 4, 64, 4), {}),
        (ValueError, "not a valid address", (0, 128, 32), {}),
        (ValueError, "pointer cannot be -1", (-1, 128, 32), {}),
        (TypeError, "pointer must be an integer", (x, 128, 32), {}),
        (ValueError, "cpu is not an Ascend device", (x.data_ptr, 128, 32), {"device": "cpu"}),
    ]:
        with pytest.raises(error, match=f"from_acl: .*{message}"):
            ruda.ascend.from_acl(*arguments, "float32", **options)
    with pytest.raises(ruda.DeviceError, match="ACL_ERROR_RT_CONTEXT_NULL"):
        ruda.Stream.from_handle(0, context=12345)
    with pytest.raises(ruda.DeviceError, match="ACL_ERROR_RT_STREAM_CONTEXT"):
        ruda.Stream.from_handle(12345, npu)
    assert not x.numpy().any()
