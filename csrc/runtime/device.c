#include "runtime/device.h"

#include <stdlib.h>

#include "base/platform/cpu.h"
#include "runtime/gpu/gpu.h"

static const Backend *clang(void) { return &clang_backend; }
static const Backend *cpu(void) { return cpu_level() == CPU_BASELINE ? clang() : &native_backend; }
static const Backend *interp(void) { return &interp_backend; }

static const struct {
  const char *name, *alias;
  const Backend *(*backend)(void); // that all devices of the kind share
  const Driver *driver;            // or else
} kinds[] = {
    {"CPU", .backend = cpu},
    {"CLANG", .backend = clang},
    {"INTERP", "PYTHON", .backend = interp},
    {"CL", "GPU", .driver = &opencl_driver},
    {"CUDA", .driver = &cuda_driver},
    {"PTX", .driver = &ptx_driver},
    {"HIP", .driver = &hip_driver},
    {"VULKAN", .driver = &vulkan_driver},
    {"METAL", .driver = &metal_driver},
    {"WEBGPU", .driver = &webgpu_driver},
};

const Renderer *backend_renderer(const Backend *backend) {
  return backend->renderer ? backend->renderer() : gpu_probe(gpu_of(backend));
}

const char *device_kind(size_t index) { return index < COUNT_OF(kinds) ? kinds[index].name : NULL; }

static bool is_of_kind(const char *name, const char *kind) {
  return kind && strcspn(name, ":") == strlen(kind) && strncmp(name, kind, strlen(kind)) == 0;
}

const char *device_canonical_name(const char *name) {
  size_t length = strlen(name), kind_length = strcspn(name, ":");
  char *canonical = memcpy(scratch(length + 1), name, length + 1);
  for (size_t i = 0; i < kind_length; i++)
    canonical[i] = (char)(name[i] >= 'a' && name[i] <= 'z' ? name[i] - 'a' + 'A' : name[i]);
  if (strcmp(canonical + kind_length, ":0") == 0) canonical[kind_length] = '\0';
  for (size_t i = 0; i < COUNT_OF(kinds); i++)
    if (is_of_kind(canonical, kinds[i].alias))
      return format_string("%s%s", kinds[i].name, canonical + kind_length);
  return canonical;
}

static bool has_valid_index(const char *name) {
  const char *index = strchr(name, ':');
  return !index || (index[1] >= '1' && strlen(index) <= 4 &&
                    strspn(index + 1, "0123456789") == strlen(index + 1));
}

static Device *devices;

const Device *device_list(void) { return devices; }

static Device *find(Arg name) {
  Device *device = devices;
  while (device && !arg_same(device->name, name)) device = device->next;
  return device;
}

Device *device_named(Arg name) {
  Device *device = find(name);
  if (device) return device;
  const char *canonical = device_canonical_name(arg_chars(name));
  Arg key = arg_string(canonical);
  bool is_plain_text = strlen(arg_chars(name)) == name.box->count;
  if (is_plain_text && (device = find(key))) return device;
  Text known = {0};
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    text_printf(&known, "%s%s", i ? ", " : "", kinds[i].name);
    if (!is_plain_text || !is_of_kind(canonical, kinds[i].name) || !has_valid_index(canonical))
      continue;
    const char *colon = strchr(canonical, ':');
    int index = colon ? (int)strtol(colon + 1, NULL, 10) : 0;
    const Backend *backend =
        kinds[i].driver ? gpu_backend_new(kinds[i].driver, canonical, index) : kinds[i].backend();
    device = heap_alloc(sizeof *device);
    *device = (Device){arg_box(retain(key.box)), backend, devices, 0};
    return devices = device;
  }
  fail(ERROR_VALUE, "unknown device '%s': the devices are %s", arg_chars(name),
       text_string(&known));
}

bool device_is_gpu(Arg name) {
  return name.kind != ARG_NONE && gpu_of(device_named(name)->backend);
}
