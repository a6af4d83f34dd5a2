"""What only Ascend has: sharing memory with pyACL, TE's binaries, and the model's faults."""

from ruda._native import TeKernel, from_acl, inject_fault

__all__ = ["TeKernel", "from_acl", "inject_fault"]
