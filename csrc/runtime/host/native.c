// The device that writes its own machine code.
#include <stdlib.h>

#include "runtime/host/code_pages.h"
#include "runtime/program.h"

enum { NODES_BETWEEN_POLLS = 1 << 15 }; // some milliseconds of compiling

typedef struct {
  Binary binary;
  CodeSpan span;
} Native;

// An image is this and then the code.
typedef struct {
  uint64_t checksum; // of all that follows, and of the version that wrote it
  Isa isa;
  int64_t scratch_bytes;
} Header;

static void destroy_native(Resource *resource) {
  Native *native = (Native *)resource;
  code_free(native->span);
  free(native->binary.image);
}

static uint64_t checksum_of(const char *image, size_t bytes) {
  return hash_bytes(hash_bytes(0, UOPC_VERSION, sizeof UOPC_VERSION), image + sizeof(uint64_t),
                    bytes - sizeof(uint64_t));
}

static MachineCode code_in_image(const Program *program) {
  const char *image = program->given_image;
  size_t bytes = program->given_image_bytes;
  Header header = {0};
  if (!image)
    fail(ERROR_COMPILE,
         "CPU compiles uops, not source text: give the ProgramSpec its uops, or use CLANG for C");
  if (bytes > sizeof header) memcpy(&header, image, sizeof header);
  if (bytes <= sizeof header || header.checksum != checksum_of(image, bytes))
    fail(ERROR_COMPILE, "the binary for %s was not made for CPU by this version", program->name);
  if (!isa_runs(cpu_isa(), header.isa))
    fail(ERROR_COMPILE, "the binary for %s needs %s", program->name, isa_name(header.isa));
  return (MachineCode){(const uint8_t *)image + sizeof header, bytes - sizeof header,
                       header.scratch_bytes};
}

// With the nodes at hand, compiling them is quicker than making sure that an image is theirs.
static void compile(void *data) {
  Program *program = data;
  const UOp *listing = program->listing;
  MachineCode code = listing
                         ? render_machine_code(listing->src, listing->source_count, cpu_isa(), NULL)
                         : code_in_image(program);
  Binary *binary = program->binary;
  binary->image_bytes = sizeof(Header) + code.size;
  binary->image = heap_alloc(binary->image_bytes);
  Header *header = (Header *)binary->image;
  *header = (Header){0, cpu_isa(), code.scratch_bytes};
  memcpy(header + 1, code.bytes, code.size);
  header->checksum = checksum_of(binary->image, binary->image_bytes);
  program->scratch_bytes = code.scratch_bytes;
}

typedef struct {
  Program *const *next, *const *end;
} Queue;

// Many at a time, because getting the host's lock back can take longer than compiling one.
static void compile_some(void *data) {
  Queue *queue = data;
  for (size_t nodes = 0; queue->next < queue->end && nodes < NODES_BETWEEN_POLLS; queue->next++) {
    Program *program = *queue->next;
    // In a scope of its own, so that each reuses the scratch memory that is still in the cache.
    scope_nest(compile, program);
    nodes += program->listing ? program->listing->source_count : 1;
  }
}

static void build(Program *const *programs, size_t count) {
  for (size_t i = 0; i < count; i++)
    programs[i]->binary = retain(resource_new(sizeof(Native), destroy_native));
  for (Queue queue = {programs, programs + count}; queue.next < queue.end;) {
    if (queue.next > programs) host.poll();
    scope_nest_unlocked(compile_some, &queue);
  }
  CodeRequest *requests = SCRATCH(CodeRequest, count);
  for (size_t i = 0; i < count; i++) {
    Native *native = (Native *)programs[i]->binary;
    requests[i] = (CodeRequest){native->binary.image + sizeof(Header),
                                native->binary.image_bytes - sizeof(Header), &native->span};
  }
  code_install(requests, count);
  for (size_t i = 0; i < count; i++) {
    memcpy(&programs[i]->entry, &requests[i].span->start, sizeof(HostKernel));
    code_announce(*requests[i].span, programs[i]->name);
  }
}

typedef struct {
  const Program *program;
  const Launch *launch;
} Run;

static void run_on_host(void *data) {
  const Run *run = data;
  host_launch(run->program, run->launch);
}

static void launch_native(const Program *program, const Launch *launch) {
  CodeSpan span = ((const Native *)program->binary)->span;
  code_enter(span);
  ErrorKind error = scope_run(run_on_host, &(Run){program, launch});
  code_leave(span);
  if (error) fail(error, "%s", error_message());
}

static const char *architecture(void) { return cpu_level() == CPU_NEON ? "AArch64" : "x86-64"; }

static const char *render_assembly(const Renderer *self, const char *name, UOp *const *nodes,
                                   size_t count) {
  (void)self;
  Text out = {0};
  text_put(&out, "# ");
  text_identifier(&out, name);
  text_printf(&out, ": %s, %s\n", architecture(), isa_name(cpu_isa()));
  render_machine_code(nodes, count, cpu_isa(), &out);
  return text_string(&out);
}

static const Renderer *native_renderer(void) {
  static Renderer renderer;
  if (renderer.render) return &renderer;
  renderer = *c_renderer();
  renderer.render = render_assembly;
  return &renderer;
}

static const char *describe(const Backend *self) {
  (void)self;
  return format_string("%s machine code, %s, %d threads", architecture(), isa_name(cpu_isa()),
                       cpu_threads());
}

const Backend native_backend = {describe,      NULL, native_renderer, &host_allocator, build,
                                launch_native, false};
