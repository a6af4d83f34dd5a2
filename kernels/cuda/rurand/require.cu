// Tells the host if a check of the parameters came out false.
#include "ruda/fault.cuh"
using namespace ruda;

__global__ void require(const bool* holds, Reporter reporter) {
  await_previous_kernel();
  if (!*holds) reporter.report(0, 0);
}
