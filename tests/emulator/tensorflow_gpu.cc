// A TensorFlow pluggable device that calls itself a GPU. Its memory is the host's and its streams run at once,
// so it shows where tensors are placed and what is copied, but no race.

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "tensorflow/c/experimental/stream_executor/stream_executor.h"

static std::atomic<int> bytes_to_host;

extern "C" int take_bytes_to_host() { return bytes_to_host.exchange(0); }

// Each converts to whatever function pointer it is assigned to.
template <class... Slots>
static void do_nothing(Slots&... slots) {
  ((slots = [](auto...) {}), ...);
}

static void* allocate_aligned(uint64_t size) { return aligned_alloc(256, (size / 256 + 1) * 256); }
static void copy(void* target, const SP_DeviceMemoryBase* source, uint64_t size) {
  bytes_to_host += size;
  memcpy(target, source->opaque, size);
}
static void copy(SP_DeviceMemoryBase* target, const void* source, uint64_t size) {
  memcpy(target->opaque, source, size);
}
static void copy(SP_DeviceMemoryBase* target, const SP_DeviceMemoryBase* source, uint64_t size) {
  memcpy(target->opaque, source->opaque, size);
}

static void define_memory(SP_StreamExecutor& executor) {
  executor.allocate = [](auto, uint64_t size, auto, SP_DeviceMemoryBase* memory) {
    *memory = {SP_DEVICE_MEMORY_BASE_STRUCT_SIZE, nullptr, allocate_aligned(size), size};
  };
  executor.deallocate = [](auto, SP_DeviceMemoryBase* memory) { free(memory->opaque); };
  executor.host_memory_allocate = [](auto, uint64_t size) { return allocate_aligned(size); };
  executor.host_memory_deallocate = [](auto, void* memory) { free(memory); };
  executor.get_allocator_stats = [](auto...) -> TF_Bool { return false; };
  executor.device_memory_usage = [](auto, int64_t* available, int64_t* total) -> TF_Bool {
    *available = *total = 1 << 30;
    return true;
  };
  auto queued = [](auto, auto, auto target, auto source, auto size, auto) { copy(target, source, size); };
  auto blocking = [](auto, auto target, auto source, auto size, auto) { copy(target, source, size); };
  executor.memcpy_dtoh = queued, executor.memcpy_htod = queued, executor.memcpy_dtod = queued;
  executor.sync_memcpy_dtoh = blocking, executor.sync_memcpy_htod = blocking, executor.sync_memcpy_dtod = blocking;
  do_nothing(executor.mem_zero, executor.memset, executor.memset32);
}

static void define_streams(SP_StreamExecutor& executor) {
  executor.create_stream = [](auto, SP_Stream* stream, auto) { *stream = (SP_Stream) new char; };
  executor.create_event = [](auto, SP_Event* event, auto) { *event = (SP_Event) new char; };
  executor.get_event_status = [](auto...) { return SE_EVENT_COMPLETE; };
  executor.host_callback = [](auto, auto, SE_StatusCallbackFn callback, void* argument) -> TF_Bool {
    TF_Status* status = TF_NewStatus();
    callback(argument, status);
    TF_DeleteStatus(status);
    return true;
  };
  do_nothing(executor.destroy_stream, executor.create_stream_dependency, executor.get_stream_status,
             executor.destroy_event, executor.record_event, executor.wait_for_event, executor.create_timer,
             executor.destroy_timer, executor.start_timer, executor.stop_timer, executor.block_host_for_event,
             executor.block_host_until_done, executor.synchronize_all_activity);
}

extern "C" void SE_InitPlugin(SE_PlatformRegistrationParams* registration, TF_Status*) {
  SP_Platform& platform = *registration->platform;
  platform.struct_size = SP_PLATFORM_STRUCT_SIZE;
  platform.name = "MOCK", platform.type = "GPU";
  platform.use_bfc_allocator = platform.force_memory_growth = true;

  SP_PlatformFns& functions = *registration->platform_fns;
  functions.struct_size = SP_PLATFORM_FNS_STRUCT_SIZE;
  functions.get_device_count = [](auto, int* count, auto) { *count = 1; };
  functions.create_device = [](auto, SE_CreateDeviceParams* request, auto) {
    SP_Device& device = *request->device;
    device.struct_size = SP_DEVICE_STRUCT_SIZE, device.ordinal = request->ordinal;
    device.hardware_name = device.device_vendor = device.pci_bus_id = "mock";
  };
  functions.create_device_fns = [](auto, SE_CreateDeviceFnsParams* request, auto) {
    request->device_fns->struct_size = SP_DEVICE_FNS_STRUCT_SIZE;
  };
  functions.create_timer_fns = [](auto, SP_TimerFns* timer, auto) {
    timer->struct_size = SP_TIMER_FNS_STRUCT_SIZE;
    timer->nanoseconds = [](auto) -> uint64_t { return 0; };
  };
  functions.create_stream_executor = [](auto, SE_CreateStreamExecutorParams* request, auto) {
    request->stream_executor->struct_size = SP_STREAMEXECUTOR_STRUCT_SIZE;
    define_memory(*request->stream_executor);
    define_streams(*request->stream_executor);
  };
  do_nothing(registration->destroy_platform, registration->destroy_platform_fns, functions.destroy_device,
             functions.destroy_device_fns, functions.destroy_timer_fns, functions.destroy_stream_executor);
}
