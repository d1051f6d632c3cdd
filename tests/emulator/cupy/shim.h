// Runs CUDA kernels on the CPU: one fiber for each CUDA thread, blocks one after another.
//
// A warp runs until all its lanes stand at a barrier before the next warp starts, forwards or backwards, so
// a missing barrier shows in one order or the other. Only one launch may run at a time.

#include <sys/mman.h>
#include <ucontext.h>

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))

#ifdef __SANITIZE_ADDRESS__
// ASan guards only variables in the ordinary sections.
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#define __shared__ static
#else
#define __shared__ static __attribute__((section("shared_memory")))
static char never_empty __attribute__((section("shared_memory"), used));
extern char __start_shared_memory[] __attribute__((visibility("hidden")));
extern char __stop_shared_memory[] __attribute__((visibility("hidden")));
#endif

#ifdef EMULATOR_PROBE
// In traffic.cc or trips.cc.
extern "C" void probe_lane(unsigned thread), probe_settle(), probe_shared(char* start, char* end);
#define PROBE(call) probe_##call
#else
#define PROBE(call)
#endif

struct dim3 {
  unsigned x, y, z;
};
// Copied in one access, as on a GPU; g++ would split a plain struct into its members.
#define EMULATOR_VECTOR(Name, Whole)                                                  \
  Name() = default;                                                                   \
  Name(const Name& other) { *this = other; }                                          \
  void operator=(const Name& other) { *(volatile Whole*)this = *(const volatile Whole*)&other; }

struct alignas(8) uint2 {
  unsigned x, y;
  uint2(unsigned x, unsigned y) : x(x), y(y) {}
  EMULATOR_VECTOR(uint2, uint64_t)
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
  uint4(unsigned x, unsigned y, unsigned z, unsigned w) : x(x), y(y), z(z), w(w) {}
  EMULATOR_VECTOR(uint4, __uint128_t)
};

static dim3 threadIdx, blockIdx, blockDim, gridDim;

// Both arguments must have one type, which rules out CUDA's silent conversions to unsigned.
template <class T>
static T min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
static T max(T a, T b) {
  return a > b ? a : b;
}

static inline unsigned __float_as_uint(float value) {
  unsigned bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}
static inline int __vimin_s32_relu(int a, int b) { return max(min(a, b), 0); }
static inline int __viaddmin_s32_relu(int a, int b, int c) { return max(min(a + b, c), 0); }
static inline int __popc(unsigned value) { return __builtin_popcount(value); }
static inline int __ffs(int value) { return __builtin_ffs(value); }
static inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return ((uint64_t)high << 32 | low) << (shift & 31) >> 32;
}
static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++) {
    if (selector >> 4 * i & 8) __builtin_trap();  // CUDA leaves this bit unspecified
    result |= (((uint64_t)high << 32 | low) >> 8 * (selector >> 4 * i & 7) & 255) << 8 * i;
  }
  return result;
}
template <class T>
static T __ldg(const T* address) {
  return *address;
}
template <class T>
static void __stwb(T* address, T value) {
  *address = value;
}
static inline int atomicMin(int* address, int value) { return std::exchange(*address, min(*address, value)); }
template <class T>
static T atomicAdd(T* address, T value) {
  return std::exchange(*address, *address + value);
}

namespace emulator {

enum State { AT_WARP_OPERATION, AT_BARRIER, FINISHED };
enum Outcome { SUCCESS, DIVERGENT_WARP, DIVERGENT_BARRIER };

constexpr size_t STACK_BYTES = 1 << 16, GUARD_BYTES = 1 << 16;

struct Fiber {
#ifdef __x86_64__
  void* context;
#else
  ucontext_t context;
#endif
  const void* stack;
  size_t stack_bytes;
  Fiber* next;
  unsigned thread;
  State state;
  int line;
  uint32_t value;
};

static Fiber fibers[1024], scheduler, *running = &scheduler;
static uint32_t lane_values[32], any_value;
static void (*kernel_body)(void**);
static void** kernel_arguments;

#ifdef __x86_64__
// swapcontext makes a system call each time, which is thirty times slower.
extern "C" void emulator_swap(void** from, void* to);
asm(R"(.pushsection .text
.hidden emulator_swap
.globl emulator_swap
emulator_swap:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
.popsection)");
#endif

static void arrived([[maybe_unused]] void* fake_stack) {
#ifdef __SANITIZE_ADDRESS__
  // A launch's first switch comes from the scheduler, and so reveals its stack.
  const bool learn = !scheduler.stack;
  __sanitizer_finish_switch_fiber(fake_stack, learn ? &scheduler.stack : nullptr,
                                  learn ? &scheduler.stack_bytes : nullptr);
#endif
}

__attribute__((noinline)) static void switch_to(Fiber* target) {
  Fiber* self = std::exchange(running, target);
  threadIdx.x = target->thread;
  PROBE(lane(target->thread));
  void* fake_stack = nullptr;
#ifdef __SANITIZE_ADDRESS__
  __sanitizer_start_switch_fiber(self->state == FINISHED ? nullptr : &fake_stack, target->stack,
                                 target->stack_bytes);
#endif
#ifdef __x86_64__
  emulator_swap(&self->context, target->context);
#else
  swapcontext(&self->context, &target->context);
#endif
  arrived(fake_stack);
}

static inline void pause(State state, int line, uint32_t value) {
  running->state = state, running->line = line, running->value = value;
  switch_to(running->next);
}

static void start_thread() {
  arrived(nullptr);
  kernel_body(kernel_arguments);
  pause(FINISHED, 0, 0);
}

// All kernels share one set of stacks. With a set each, a long test run would pass the limit on a process's mappings.
static char* stacks;

extern "C" char* share_stacks(char* given) {
  constexpr size_t STRIDE = GUARD_BYTES + STACK_BYTES;
  if (given) return stacks = given;
  stacks = (char*)mmap(nullptr, 1024 * STRIDE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int i = 0; i < 1024; i++) mprotect(stacks + i * STRIDE + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE);
  return stacks;
}

static void prepare(Fiber& fiber) {
  fiber.stack = stacks + (&fiber - fibers) * (GUARD_BYTES + STACK_BYTES) + GUARD_BYTES, fiber.stack_bytes = STACK_BYTES;
  fiber.state = AT_BARRIER;
#ifdef __x86_64__
  // Staggered, or the lanes' stacks would fight over the same cache sets.
  void** top = (void**)((char*)fiber.stack + STACK_BYTES - fiber.thread % 32 * 128);
#ifdef __SANITIZE_ADDRESS__
  __asan_unpoison_memory_region(top - 128, 128 * sizeof(void*));  // the last thread never left its frames
#endif
  top[-2] = (void*)start_thread;
  fiber.context = top - 8;
#else
  getcontext(&fiber.context);
  fiber.context.uc_stack = {(void*)fiber.stack, 0, STACK_BYTES};
  makecontext(&fiber.context, start_thread, 0);
#endif
}

static bool agree(const Fiber& a, const Fiber& b) { return a.state == b.state && a.line == b.line; }

// Stricter than a GPU: a warp operation needs all 32 lanes, and a barrier all threads, on the same line.
static Outcome run_warp(Fiber* lanes, int count, bool backwards) {
  for (;;) {
    switch_to(&lanes[backwards ? count - 1 : 0]);
    PROBE(settle());
    bool voting = false, together = count == 32;
    any_value = 0;
    for (int lane = 0; lane < count; lane++) {
      voting |= lanes[lane].state == AT_WARP_OPERATION;
      together &= agree(lanes[lane], lanes[0]);
      any_value |= lane_values[lane] = lanes[lane].value;
    }
    if (!voting) return SUCCESS;
    if (!together) return DIVERGENT_WARP;
  }
}

static Outcome run_block(int threads, bool backwards) {
#ifndef __SANITIZE_ADDRESS__
  memset(__start_shared_memory, backwards ? 0x5a : 0xa5, __stop_shared_memory - __start_shared_memory);
#endif
  for (int thread = 0; thread < threads; thread++) {
    const int next = backwards ? thread - 1 : thread + 1;
    fibers[thread].thread = thread;
    fibers[thread].next =
        next >= 0 && next < threads && next / 32 == thread / 32 ? &fibers[next] : &scheduler;
    prepare(fibers[thread]);
  }
  const int warps = (threads + 31) / 32;
  uint32_t barrier_value = 0;
  do {
    for (int i = 0; i < warps; i++) {
      const int first = 32 * (backwards ? warps - 1 - i : i);
      any_value = barrier_value;
      if (Outcome outcome = run_warp(fibers + first, min(threads - first, 32), backwards)) return outcome;
    }
    barrier_value = 0;
    for (int thread = 0; thread < threads; thread++) {
      if (!agree(fibers[thread], fibers[0])) return DIVERGENT_BARRIER;
      barrier_value |= fibers[thread].value;
    }
  } while (fibers[0].state != FINISHED);
  return SUCCESS;
}

static Outcome run_grid(void (*body)(void**), void** arguments, const unsigned* shape, bool backwards) {
  kernel_body = body, kernel_arguments = arguments;
  scheduler.stack = nullptr;
  PROBE(shared(__start_shared_memory, __stop_shared_memory));
  gridDim = {shape[0], shape[1], shape[2]}, blockDim = {shape[3], 1, 1};
  const uint64_t blocks = (uint64_t)gridDim.x * gridDim.y * gridDim.z;
  for (uint64_t i = 0; i < blocks; i++) {
    const uint64_t block = backwards ? blocks - 1 - i : i, row = block / gridDim.x;
    blockIdx = {unsigned(block % gridDim.x), unsigned(row % gridDim.y), unsigned(row / gridDim.y)};
    if (Outcome outcome = run_block(blockDim.x, backwards)) return outcome;
  }
  return SUCCESS;
}

static inline int any(State state, int line, bool value) {
  pause(state, line, value);
  return any_value != 0;
}

static inline uint32_t shuffle_up(int line, uint32_t value, unsigned distance) {
  pause(AT_WARP_OPERATION, line, value);
  const unsigned lane = threadIdx.x % 32;
  return lane_values[lane >= distance ? lane - distance : lane];
}

static inline uint32_t shuffle(int line, uint32_t value, unsigned lane) {
  pause(AT_WARP_OPERATION, line, value);
  return lane_values[lane % 32];
}

template <class... Parameters, size_t... Index>
static void call(void (*kernel)(Parameters...), void** arguments, std::index_sequence<Index...>) {
  kernel(*(Parameters*)arguments[Index]...);
}
template <class... Parameters>
static void call(void (*kernel)(Parameters...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<Parameters...>{});
}

// Two characters for each parameter: NumPy's kind and size, or 'p' and the alignment of what is pointed to.
template <class T>
constexpr char kind = std::is_pointer_v<T>          ? 'p'
                      : std::is_floating_point_v<T> ? 'f'
                      : std::is_signed_v<T>         ? 'i'
                                                    : 'u';

template <class... Parameters>
static void describe(void (*)(Parameters...), char* text) {
  ((*text++ = kind<Parameters>, *text++ = alignof(std::remove_pointer_t<Parameters>)), ...);
}

}  // namespace emulator

#define __syncthreads() emulator::pause(emulator::AT_BARRIER, __LINE__, 0)
#define __syncthreads_or(value) emulator::any(emulator::AT_BARRIER, __LINE__, value)
#define EMULATOR_FULL_MASK(mask) \
  [] { static_assert((mask) == 0xffffffffu, "only whole warps are emulated"); }()
#define __any_sync(mask, value) \
  (EMULATOR_FULL_MASK(mask), emulator::any(emulator::AT_WARP_OPERATION, __LINE__, value))
#define __shfl_sync(mask, value, lane) (EMULATOR_FULL_MASK(mask), emulator::shuffle(__LINE__, value, lane))
#define __shfl_up_sync(mask, value, distance) \
  (EMULATOR_FULL_MASK(mask), emulator::shuffle_up(__LINE__, value, distance))

#define EMULATOR_EXPORT(kernel)                                                                              \
  extern "C" void describe_##kernel(char* text) { emulator::describe(kernel, text); }                        \
  extern "C" int launch_##kernel(void** arguments, const unsigned* shape, int backwards) {                   \
    return emulator::run_grid([](void** all) { emulator::call(kernel, all); }, arguments, shape, backwards); \
  }
