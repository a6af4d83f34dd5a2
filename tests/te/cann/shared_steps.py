from impl.util.platform_adapter import tbe


def squared(x):
    return tbe.vmul(x, x)
