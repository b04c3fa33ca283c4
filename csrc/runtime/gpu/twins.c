#include "runtime/gpu/twins.h"

const char *twins_find(Gpu *gpu, const Twins *twins) {
  int count = 0;
  size_t bytes = 0;
  gpu->library = twins;
  Status status = twins->init(0);
  if (!status) status = twins->count_devices(&count);
  if (!status && gpu->index >= count) return format_string("the driver has %d devices", count);
  if (!status) status = twins->get_device(&gpu->device.ordinal, gpu->index);
  if (!status)
    status = twins->get_name(gpu->description, sizeof gpu->description / 2, gpu->device.ordinal);
  if (!status) status = twins->get_memory(&bytes, gpu->device.ordinal);
  gpu->memory_bytes = bytes;
  return status ? format_string("the driver found no device (%s)",
                                gpu->driver->status_name(gpu, status))
                : NULL;
}

bool twins_is_out_of_memory(Status status) { return status == TWINS_OUT_OF_MEMORY; }

Status twins_allocate(Gpu *gpu, size_t bytes, uint64_t *handle) {
  RETURN_ON_DEVICE(gpu, twins->allocate(handle, bytes));
}

Status twins_free(Gpu *gpu, uint64_t handle) {
  RETURN_ON_DEVICE(gpu, (twins->synchronize(NULL), twins->free(handle)));
}

Status twins_upload(Gpu *gpu, uint64_t handle, const void *source, size_t bytes) {
  RETURN_ON_DEVICE(gpu, twins->upload(handle, source, bytes));
}

Status twins_download(Gpu *gpu, void *destination, uint64_t handle, size_t bytes) {
  RETURN_ON_DEVICE(gpu, twins->download(destination, handle, bytes));
}

Status twins_copy(Gpu *gpu, uint64_t destination, uint64_t source, size_t bytes) {
  RETURN_ON_DEVICE(gpu, twins->copy(destination, source, bytes));
}

Status twins_load(Gpu *gpu, const char *image, size_t bytes, void **module) {
  (void)bytes; // an ELF file says how long it is
  RETURN_ON_DEVICE(gpu, twins->load(module, image));
}

Status twins_unload(Gpu *gpu, void *module) {
  RETURN_ON_DEVICE(gpu, (twins->synchronize(NULL), twins->unload(module)));
}

Status twins_find_function(Gpu *gpu, void *module, const char *symbol, void **function) {
  RETURN_ON_DEVICE(gpu, twins->find_function(function, module, symbol));
}

static void destroy_events(const Twins *twins, void *events[2]) {
  for (int i = 0; i < 2; i++) {
    if (events[i]) twins->destroy_event(events[i]);
    events[i] = NULL;
  }
}

static Status launch_between_events(const Twins *twins, const KernelCall *call, void *events[2]) {
  Status status = twins->create_event(&events[0], 0);
  if (!status) status = twins->create_event(&events[1], 0);
  if (!status) status = twins->record_event(events[0], NULL);
  if (!status) status = twins->launch_call(call);
  if (!status) status = twins->record_event(events[1], NULL);
  if (status) destroy_events(twins, events);
  return status;
}

Status twins_launch(Gpu *gpu, const KernelCall *call, void *events[2]) {
  RETURN_ON_DEVICE(gpu,
                   events ? launch_between_events(twins, call, events) : twins->launch_call(call));
}

static Status time_between(const Twins *twins, void *events[2], double *seconds) {
  float milliseconds = 0;
  Status status = twins->await_event(events[1]);
  if (!status) status = twins->time_events(&milliseconds, events[0], events[1]);
  destroy_events(twins, events);
  *seconds = milliseconds * 1e-3;
  return status;
}

Status twins_elapsed(Gpu *gpu, void *events[2], double *seconds) {
  RETURN_ON_DEVICE(gpu, time_between(twins, events, seconds));
}

Status twins_synchronize(Gpu *gpu) { RETURN_ON_DEVICE(gpu, twins->synchronize(NULL)); }
