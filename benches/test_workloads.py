"""Every workload of `ruda bench`, through pytest-benchmark. The race against the peers is in `extra_info`."""

import pytest

import ruda
from ruda import _bench
from ruda._bench import report

WORKLOADS = list(_bench.workloads(_bench.LIBRARIES, _bench.timed_devices()))


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: f"{workload.device} {workload.name}")
def test_workload(benchmark, capsys, workload):
    contest = workload.prepare()
    result = _bench.race(workload, contest)
    benchmark.group = str(workload.device)
    benchmark.extra_info.update(error=result.error, seconds=result.seconds, ratio=result.ratio)
    if isinstance(contest, _bench.Contest):
        benchmark(lambda: (contest.ours(), ruda.synchronize(workload.device)))
    assert result.error <= contest.tolerance
    with capsys.disabled():
        print("\n" + report.row(result), end="")
