// The text of the header and the source, and the layout of the weights.
#include "engine/export/writer.h"

// Several exports can be included together. A change here needs a new guard.
static const char shared_declarations[] =
    "#ifndef UOPC_EXPORT_1\n#define UOPC_EXPORT_1\n"
    "enum {\n"
    "  UOPC_OK,\n"
    "  UOPC_BAD_ARGUMENT,  /* a pointer is null or misaligned, or there are no workers */\n"
    "  UOPC_BAD_WEIGHTS,   /* they are not the ones that were exported with this code */\n"
    "  UOPC_BAD_WORKSPACE, /* it is too small */\n"
    "  UOPC_BAD_SIZE,\n"
    "  UOPC_BAD_INDEX,\n"
    "  UOPC_BAD_VALUE\n"
    "};\n\n"
    "typedef void (*uopc_task)(void *context, int64_t index, int worker);\n\n"
    "/* `run` calls the task for each index below `count`, and returns when all are done. Each\n"
    "   `worker` is below `workers`, and no two calls at once have the same. */\n"
    "typedef struct {\n"
    "  void (*run)(void *pool, uopc_task task, void *context, int64_t count);\n"
    "  void *pool;\n"
    "  int workers;\n"
    "} uopc_parallel;\n"
    "#endif\n";

// $0 is the prefix, $1 the shared declarations, $2 the macros of the ports, $3 to $5 the bytes of
// the weights, the arena and a worker's scratch, and $6 and $7 the last two functions.
static const char header_form[] =
    "/* Written by uopc " UOPC_VERSION ". Each function returns UOPC_OK or an error. */\n"
    "#ifndef $0_INCLUDED\n#define $0_INCLUDED\n\n"
    "#include <stddef.h>\n#include <stdint.h>\n\n"
    "#ifdef __cplusplus\nextern \"C\" {\n#endif\n\n$1\n"
    "#define $0_WEIGHTS_BYTES ((size_t)$3)\n"
    "#define $0_WORKSPACE_BYTES(workers) ((size_t)$4 + (size_t)(workers) * $5)\n\n"
    "/* The range of each size, and the most elements of each tensor, which is dense and in\n"
    "   row-major order. */\n$2\n"
    "typedef struct {\n  const void *bytes;\n  uint64_t checksum;\n} $0_weights;\n\n"
    "/* Checks all the bytes of the weights' file, which must then stay as they are. They must be\n"
    "   aligned to 8, and 64 is faster. */\n"
    "int $0_load($0_weights *weights, const void *bytes, size_t size);\n\n"
    "/* Gives the length of each axis of an output. */\n$6;\n\n"
    "/* `parallel` may be null, which counts as one worker. An output must overlap nothing else. "
    "*/\n"
    "$7;\n\n"
    "#ifdef __cplusplus\n}\n#endif\n#endif\n";

// The pragmas stand for the flags that the CLANG device passes (runtime/host/c_compiler.c).
static const char settings[] =
    "\n#include <string.h>\n\n"
    "#if !defined(__GNUC__) || !defined(__LP64__) || __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__\n"
    "#error \"this needs gcc or clang, and a little-endian processor of 64 bits\"\n#endif\n"
    "#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__\n"
    "#error \"fast math would change the results\"\n#endif\n\n"
    "#ifdef __clang__\n"
    "#pragma clang fp contract(off)\n"
    "#pragma clang diagnostic ignored \"-Wunknown-warning-option\"\n"
    "#pragma clang diagnostic ignored \"-Wtautological-compare\"\n"
    "#pragma clang diagnostic ignored \"-Wconstant-conversion\"\n"
    "#pragma clang diagnostic ignored \"-Wself-assign\"\n"
    "#pragma clang diagnostic ignored \"-Wtypedef-redefinition\"\n"
    "#else\n"
    "#pragma GCC optimize(\"fp-contract=off\", \"no-strict-aliasing\", \"no-tree-vectorize\")\n"
    "#pragma GCC diagnostic ignored \"-Wmaybe-uninitialized\"\n"
    "#pragma GCC diagnostic ignored \"-Wstrict-aliasing\"\n"
    "#endif\n"
    "#pragma GCC diagnostic ignored \"-Wcast-align\"\n"
    "#pragma GCC diagnostic ignored \"-Wparentheses\"\n"
    "#pragma GCC diagnostic ignored \"-Wsign-compare\"\n"
    "#pragma GCC diagnostic ignored \"-Wtype-limits\"\n"
    "#pragma GCC diagnostic ignored \"-Wunused-but-set-variable\"\n"
    "#pragma GCC diagnostic ignored \"-Wunused-function\"\n"
    "#pragma GCC diagnostic ignored \"-Wunused-parameter\"\n"
    "#pragma GCC diagnostic ignored \"-Wunused-variable\"\n\n"
    "#if defined(__AARCH64EL__) && defined(__ARM_FEATURE_DOTPROD)\n#define UOPC_LEVEL 2\n"
    "#elif defined(__AARCH64EL__) && defined(__ARM_NEON)\n#define UOPC_LEVEL 1\n"
    "#elif !defined(__AVX2__) || !defined(__FMA__) || !defined(__F16C__)\n"
    "#define UOPC_LEVEL 0\n"
    "#elif !defined(__AVX512BW__) || !defined(__AVX512DQ__) || !defined(__AVX512VL__)\n"
    "#define UOPC_LEVEL 3\n"
    "#elif !defined(__AVX512VNNI__)\n#define UOPC_LEVEL 4\n#else\n#define UOPC_LEVEL 5\n#endif\n\n";

// $0 is the bytes of a worker's scratch.
static const char support_form[] =
    "\ntypedef void uopc_group(void *const *, const void *, char *, const int *);\n"
    "#if defined(__clang__) && UOPC_LEVEL >= 4 /* it would halve vectors on some processors */\n"
    "#define UOPC_KERNEL static __attribute__((noinline, min_vector_width(512))) uopc_group\n"
    "#else\n#define UOPC_KERNEL static __attribute__((noinline)) uopc_group\n#endif\n\n"
    "typedef struct {\n  const uopc_parallel *parallel;\n  char *scratch;\n} uopc_machine;\n\n"
    "typedef struct {\n  uopc_group *kernel;\n  void *const *buffers;\n  const i64 *values;\n"
    "  const int *size;\n  char *scratch;\n} uopc_grid;\n\n"
    "static void uopc_work(void *context, int64_t index, int worker) {\n"
    "  const uopc_grid *grid = context;\n"
    "  const int *size = grid->size;\n"
    "  int group[3] = {index / size[2] / size[1], index / size[2] % size[1], index % size[2]};\n"
    "  grid->kernel(grid->buffers, grid->values, grid->scratch + (size_t)worker * $0, group);\n"
    "}\n\n"
    "static void uopc_launch(const uopc_machine *machine, uopc_group *kernel,\n"
    "    void *const *buffers, const i64 *values, const int *size) {\n"
    "  uopc_grid grid = {kernel, buffers, values, size, machine->scratch};\n"
    "  i64 count = (i64)size[0] * size[1] * size[2];\n"
    "  if (machine->parallel && count > 1)\n"
    "    machine->parallel->run(machine->parallel->pool, uopc_work, &grid, count);\n"
    "  else\n"
    "    for (i64 index = 0; index < count; index++) uopc_work(&grid, index, 0);\n"
    "}\n\n"
    "static inline i64 uopc_length(i64 size) { return size < 0 ? 0 : size; }\n\n"
    "static inline void uopc_copy(char *to, i64 room, const char *from, i64 bytes) {\n"
    "  if (room && bytes) memmove(to, from, room < bytes ? room : bytes);\n"
    "}\n\n"
    "static inline int uopc_has_failed(const char *witness, int bytes, int is_float) {\n"
    "  u64 bits = 0;\n"
    "  memcpy(&bits, witness, bytes);\n"
    "  return bits << (64 - 8 * bytes + is_float) != 0;\n"
    "}\n";

// $0 is the prefix, $1 the checksum, $2 and $3 the last two functions, $4 and $5 their bodies, and
// $6 the bytes of the arena.
static const char functions_form[] =
    "\nint $0_load($0_weights *weights, const void *bytes, size_t size) {\n"
    "  if (!weights) return UOPC_BAD_ARGUMENT;\n"
    "  *weights = ($0_weights){NULL, 0};\n"
    "  if (!bytes || (uintptr_t)bytes % 8) return UOPC_BAD_ARGUMENT;\n"
    "  if (size != $0_WEIGHTS_BYTES) return UOPC_BAD_WEIGHTS;\n"
    "  u64 sum = 0, word;\n"
    "  for (size_t at = 0; at < size; at += 8) {\n"
    "    memcpy(&word, (const char *)bytes + at, 8);\n"
    "    sum = (sum ^ word) * 0x9e3779b97f4a7c15u;\n"
    "    sum ^= sum >> 29;\n"
    "  }\n"
    "  if (sum != $1) return UOPC_BAD_WEIGHTS;\n"
    "  *weights = ($0_weights){bytes, sum};\n"
    "  return UOPC_OK;\n"
    "}\n\n"
    "$2 {\n  if (!shape) return UOPC_BAD_ARGUMENT;\n$4  return UOPC_BAD_ARGUMENT;\n}\n\n"
    "$3 {\n"
    "  if (!weights || !workspace || (parallel && (!parallel->run || parallel->workers < 1)))\n"
    "    return UOPC_BAD_ARGUMENT;\n"
    "  if (!weights->bytes || weights->checksum != $1) return UOPC_BAD_WEIGHTS;\n"
    "  if (workspace_bytes < $0_WORKSPACE_BYTES(parallel ? parallel->workers : 1))\n"
    "    return UOPC_BAD_WORKSPACE;\n"
    "  char *stored = (char *)weights->bytes;\n"
    "  char *arena = (char *)workspace + -(uintptr_t)workspace % 64;\n"
    "  uopc_machine machine = {parallel, arena + $6};\n"
    "$5  return UOPC_OK;\n}\n";

// Weights

static char *grow_weights(Writer *writer, size_t bytes) {
  Text *weights = &writer->weights;
  size_t room = export_aligned(bytes);
  if (weights->length + room >= weights->capacity) text_reserve(weights, room);
  weights->length += room;
  return memset(weights->chars + weights->length - room, 0, room);
}

void start_weights(Writer *writer) {
  static const char magic[] = "uopc weights 1\n";
  memcpy(grow_weights(writer, sizeof magic), magic, sizeof magic);
}

Operand add_weight(Writer *writer, const Buffer *buffer) {
  size_t offset = writer->weights.length, bytes = buffer_bytes(buffer);
  buffer_copy_out(buffer, grow_weights(writer, bytes), bytes);
  return (Operand){FORMAT("(stored + $0)", c_number(offset)), c_number(bytes)};
}

// As functions_form has it. Each round can be undone, so a change to one word always shows.
static const char *checksum_of(const Text *weights) {
  uint64_t sum = 0, word;
  for (size_t at = 0; at < weights->length; at += sizeof word) {
    memcpy(&word, weights->chars + at, sizeof word);
    sum = (sum ^ word) * 0x9e3779b97f4a7c15u;
    sum ^= sum >> 29;
  }
  return format_string("0x%016llxu", (unsigned long long)sum);
}

// Ports

// One that C lacks goes as its bits.
static const char *element_type(DType t) {
  if (t == DT_FLOAT32 || t == DT_FLOAT64) return t == DT_FLOAT32 ? "float" : "double";
  return format_string("%sint%d_t", dtype_is_int(t) && dtype_is_signed(t) ? "" : "u",
                       8 * dtype_bytes(t));
}

static const char *length_in_words(const Writer *writer, Size length) {
  if (size_is_known(length)) return c_number(length.integer);
  for (size_t i = 0; i < writer->sizes.count; i++)
    if (writer->sizes.items[i].node == length.uop) return writer->sizes.items[i].name;
  return "varies";
}

typedef struct {
  Text macros, parameters, checks;
} Interface;

static void declare_sizes(const Writer *writer, Interface *interface) {
  for (size_t i = 0; i < writer->sizes.count; i++) {
    Port size = writer->sizes.items[i];
    c_expand(&interface->macros, "#define $0_SIZE$1_LEAST $2\n#define $0_SIZE$1_MOST $3\n",
             STRINGS(writer->prefix, c_number(i), c_number(uop_min(size.node->src[0])),
                     c_number(uop_max(size.node->src[0]))));
    text_printf(&interface->parameters, ",\n    int64_t %s", size.name);
  }
}

static void declare_tensors(const Writer *writer, Interface *interface, bool are_inputs) {
  Ports ports = are_inputs ? writer->inputs : writer->outputs;
  for (size_t i = 0; i < ports.count; i++) {
    UOp *node = ports.items[i].node;
    View view = tensor_view(node);
    const char **lengths = SCRATCH(const char *, view.rank), *name = ports.items[i].name;
    for (int axis = 0; axis < view.rank; axis++)
      lengths[axis] = length_in_words(writer, view.shape[axis]);
    c_expand(&interface->macros, "#define $0_$1$2_COUNT $3 /* $4: $5 ($6) */\n",
             STRINGS(writer->prefix, are_inputs ? "IN" : "OUT", c_number(i),
                     c_number(tensor_size(node)), name, dtype_string(node->dtype),
                     c_joined(lengths, view.rank)));
    text_printf(&interface->parameters, ",\n    %s%s *%s", are_inputs ? "const " : "",
                element_type(node->dtype), name);
    if (tensor_size(node))
      c_expand(&interface->checks,
               "  if (!$0 || (uintptr_t)$0 % sizeof *$0) return UOPC_BAD_ARGUMENT;\n", &name);
  }
}

static const char *shapes_body(const Writer *writer) {
  CPrinter printer = checked_sizes(writer);
  for (size_t i = 0; i < writer->outputs.count; i++) {
    View view = tensor_view(writer->outputs.items[i].node);
    Text lengths = {0};
    for (int axis = 0; axis < view.rank; axis++)
      text_printf(&lengths, "shape[%d] = %s, ", axis, print_size(&printer, view.shape[axis]));
    LINE(&printer, "if (output == $0) return $1UOPC_OK;", c_number(i), text_string(&lengths));
  }
  return text_string(&printer.body);
}

ExportedFiles finish_files(Writer *writer) {
  ExportedFiles files = {.weights = writer->weights};
  Interface interface = {0};
  const char *prefix = writer->prefix, *scratch_bytes = c_number(writer->scratch_bytes);
  declare_sizes(writer, &interface);
  const char *shape = FORMAT("int $0_shape(int output, int64_t *shape$1)", prefix,
                             text_string(&interface.parameters));
  declare_tensors(writer, &interface, true);
  declare_tensors(writer, &interface, false);
  const char *run = FORMAT("int $0_run(const $0_weights *weights, void *workspace, size_t "
                           "workspace_bytes,\n    const uopc_parallel *parallel$1)",
                           prefix, text_string(&interface.parameters));
  c_expand(&files.header, header_form,
           STRINGS(prefix, shared_declarations, text_string(&interface.macros),
                   c_number(files.weights.length), c_number(writer->arena_bytes + EXPORT_ALIGNMENT),
                   scratch_bytes, shape, run));
  // It has a copy of the header, whose path is the user's text.
  text_put(&files.source, text_string(&files.header));
  text_put(&files.source, settings);
  c_define_once(&files.source, "prelude", c_dialect.prelude);
  c_expand(&files.source, support_form, &scratch_bytes);
  text_put(&files.source, text_string(&writer->kernels));
  c_expand(&files.source, functions_form,
           STRINGS(prefix, checksum_of(&files.weights), shape, run, shapes_body(writer),
                   FORMAT("$0$1$2", text_string(&interface.checks),
                          text_string(&writer->numbers.body), text_string(&writer->steps.body)),
                   c_number(writer->arena_bytes)));
  return files;
}
