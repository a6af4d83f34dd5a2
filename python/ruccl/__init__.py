"""Collectives among the processes of one job: through shared memory on one host, and MPI, NCCL or HCCL beyond it."""

from ruccl._init import init
from ruda._native.ruccl import CollectiveError, Communicator, Handle

__all__ = ["CollectiveError", "Communicator", "Handle", "init"]
