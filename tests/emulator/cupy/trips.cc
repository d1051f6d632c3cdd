// Counts how often a warp runs each basic block of a kernel.
//
// g++'s -fsanitize-coverage=trace-pc calls a hook in every block. Between two pauses each lane leaves a trace, and
// the traces are merged as a warp runs them: the lanes at the lowest address go first. Unoptimized code lies in
// source order, so lanes meet again after each branch and each loop.

#include <algorithm>
#include <cstdint>
#include <vector>

namespace trips {

static uintptr_t start, size;
static uint64_t* counts;
static std::vector<uint32_t> traces[32], *current = traces;

}  // namespace trips

// `counts` has a place for each byte of the kernel's code.
extern "C" void trips_begin(uintptr_t start, uintptr_t size, uint64_t* counts) {
  trips::start = start, trips::size = size, trips::counts = counts;
}

extern "C" void __sanitizer_cov_trace_pc() {
  const uintptr_t offset = (uintptr_t)__builtin_return_address(0) - trips::start;
  if (offset < trips::size) trips::current->push_back(offset);
}

extern "C" void probe_lane(unsigned thread) { trips::current = trips::traces + thread % 32; }

extern "C" void probe_shared(char*, char*) {}

extern "C" void probe_settle() {
  using namespace trips;
  const uint32_t* heads[32];
  uint32_t lowest = UINT32_MAX;
  for (int lane = 0; lane < 32; lane++) {
    traces[lane].push_back(UINT32_MAX);
    heads[lane] = traces[lane].data();
    lowest = std::min(lowest, *heads[lane]);
  }
  while (lowest != UINT32_MAX) {
    counts[lowest]++;
    uint32_t next = UINT32_MAX;
    for (const uint32_t*& head : heads) next = std::min(next, *(head += *head == lowest));
    lowest = next;
  }
  for (auto& trace : traces) trace.clear();
}
