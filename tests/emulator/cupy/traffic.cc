// Counts the global memory sectors and shared memory bank conflicts that each warp's accesses would cause.
//
// g++'s -fsanitize=thread calls a hook for every load and store; these hooks stand in for its runtime. Between
// two pauses, the nth time that each lane runs one instruction makes up one request of the warp. g++ and NVRTC
// do not merge or hoist loads alike, so the counts show access patterns and not a GPU's exact totals.

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <vector>

namespace traffic {

enum Kind { GLOBAL_LOAD, GLOBAL_STORE, SHARED_LOAD, SHARED_STORE, KINDS };

struct Access {
  uintptr_t instruction;
  unsigned turn, lane;
  Kind kind;
  uintptr_t address;
  unsigned size;
};

static std::vector<Access> pending;
static std::vector<std::pair<uintptr_t, uintptr_t>> global_ranges;
static uintptr_t shared_start, shared_end;
static unsigned lane;
// For each kind: requests; the sectors or passes through the banks that they take; the least they could take.
static uint64_t totals[KINDS][3];

static void note(void* instruction, void* pointer, unsigned size, bool store) {
  const uintptr_t address = (uintptr_t)pointer;
  bool global = false;
  for (auto [start, end] : global_ranges) global |= start <= address && address < end;
  if (global || (shared_start <= address && address < shared_end)) {
    pending.push_back({(uintptr_t)instruction, 0, lane, Kind((global ? GLOBAL_LOAD : SHARED_LOAD) + store), address, size});
  }
}

// The distinct units of `bytes` that a request touches.
static std::vector<uintptr_t> touched(const Access* first, const Access* end, unsigned bytes) {
  std::vector<uintptr_t> units;
  for (const Access* access = first; access < end; access++) {
    for (uintptr_t unit = access->address / bytes; unit * bytes < access->address + access->size; unit++) units.push_back(unit);
  }
  std::sort(units.begin(), units.end());
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

static void count(const Access* first, const Access* end) {
  uint64_t* total = totals[first->kind];
  total[0]++;
  if (first->kind < SHARED_LOAD) {
    total[1] += touched(first, end, 32).size();
    total[2] += (touched(first, end, 1).size() + 31) / 32;
    return;
  }
  const std::vector<uintptr_t> words = touched(first, end, 4);
  unsigned banks[32] = {};
  for (uintptr_t word : words) banks[word % 32]++;
  total[1] += *std::max_element(banks, banks + 32);
  total[2] += (words.size() + 31) / 32;
}

}  // namespace traffic

extern "C" void probe_lane(unsigned lane) { traffic::lane = lane; }

extern "C" void probe_settle() {
  using namespace traffic;
  auto by = [](auto key) { std::stable_sort(pending.begin(), pending.end(), [&](auto& a, auto& b) { return key(a) < key(b); }); };
  auto of_lane = [](const Access& access) { return std::tuple(access.instruction, access.lane); };
  auto of_request = [](const Access& access) { return std::tuple(access.instruction, access.turn, access.kind); };
  by(of_lane);
  for (size_t i = 1; i < pending.size(); i++) {
    if (of_lane(pending[i]) == of_lane(pending[i - 1])) pending[i].turn = pending[i - 1].turn + 1;
  }
  by(of_request);
  for (size_t first = 0, end = 0; first < pending.size(); first = end) {
    while (end < pending.size() && of_request(pending[end]) == of_request(pending[first])) end++;
    count(pending.data() + first, pending.data() + end);
  }
  pending.clear();
}

extern "C" void probe_shared(char* start, char* end) {
  traffic::shared_start = (uintptr_t)start, traffic::shared_end = (uintptr_t)end;
}

extern "C" void traffic_begin(const uintptr_t* ranges, int count) {
  traffic::global_ranges.clear();
  for (int i = 0; i < count; i++) traffic::global_ranges.emplace_back(ranges[2 * i], ranges[2 * i + 1]);
  std::fill_n(&traffic::totals[0][0], 3 * traffic::KINDS, 0);
}

extern "C" const uint64_t* traffic_totals() { return &traffic::totals[0][0]; }

#define HOOK(name, size, store, ...) \
  extern "C" void __tsan_##name(void* pointer, ##__VA_ARGS__) { traffic::note(__builtin_return_address(0), pointer, size, store); }
#define HOOKS(size) HOOK(read##size, size, false) HOOK(write##size, size, true)
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
HOOK(read_range, size, false, size_t size) HOOK(write_range, size, true, size_t size)
extern "C" void __tsan_init() {}
