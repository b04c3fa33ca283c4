#include "runtime/gpu/compilers.h"

#define API_FILE "runtime/gpu/nvrtc.def"
#define API_NAME nvrtc
#define API_SYMBOLS symbols
#include "runtime/gpu/declare.h"

const char *nvrtc_absence(void) {
  static const Library library = {
      .title = "NVRTC", .files = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"}};
  return library_load(&library, symbols, COUNT_OF(symbols));
}

static void require_nvrtc(void) {
  const char *absence = nvrtc_absence();
  if (absence) fail(ERROR_COMPILE, "%s", absence);
}

const char *nvrtc_identity(void) {
  int major = 0, minor = 0;
  require_nvrtc();
  nvrtc.nvrtcVersion(&major, &minor);
  return format_string("NVRTC %d.%d", major, minor);
}

static void destroy_program(void *program) { nvrtc.nvrtcDestroyProgram(&program); }

Text nvrtc_compile(const char *source, const char *architecture) {
  require_nvrtc();
  const char *options[] = {format_string("--gpu-architecture=%s", architecture), "--std=c++17",
                           "--fmad=false", "--disable-warnings"};
  void *program = NULL;
  int status = nvrtc.nvrtcCreateProgram(&program, source, "kernels.cu", 0, NULL, NULL);
  if (status) fail(ERROR_COMPILE, "NVRTC could not start: %s", nvrtc.nvrtcGetErrorString(status));
  defer(destroy_program, program);
  void *token = host.unlock();
  status = nvrtc.nvrtcCompileProgram(program, COUNT_OF(options), options);
  host.relock(token);
  size_t bytes = 0;
  (status ? nvrtc.nvrtcGetProgramLogSize : nvrtc.nvrtcGetCUBINSize)(program, &bytes);
  Text output = {scratch_zeroed(bytes + 1), bytes, bytes + 1};
  (status ? nvrtc.nvrtcGetProgramLog : nvrtc.nvrtcGetCUBIN)(program, output.chars);
  if (status)
    fail(ERROR_COMPILE, "NVRTC could not compile the kernel for %s (%s):\n%s", architecture,
         nvrtc.nvrtcGetErrorString(status), output.chars);
  return output;
}
