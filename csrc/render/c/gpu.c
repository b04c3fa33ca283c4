// Kernels in the C family's dialects for GPUs. render/lanes.c drives this.
#include "render/c/printer.h"
#include "render/lanes.h"

typedef struct {
  Emitter emitter;
  CPrinter printer;
  Text locals; // OpenCL allows them only in the kernel's outermost block
  bool uses_vector[DT_SCALAR_COUNT][PIECE_UNITS + 1];
} GpuPrinter;

static CPrinter *printer_of(Emitter *self) { return &((GpuPrinter *)self)->printer; }

static const char *const member_names[PIECE_UNITS] = {"x", "y", "z", "w"};

static const char *constant(Emitter *self, DType t, Scalar value) {
  (void)self;
  return c_literal(t, value);
}

static const char *parameter_name(const CPrinter *printer, const UOp *node) {
  return node->op == OP_DEFINE_GLOBAL
             ? FORMAT("data$0", c_number(node->arg.integer))
             : FORMAT("value$0", c_number(map_get_index(&printer->signature->slots, node)));
}

static const char *leaf(Emitter *self, const UOp *node) {
  CPrinter *printer = printer_of(self);
  if (node->op == OP_SPECIAL) {
    LaunchAxis axis = launch_axis_of(node);
    return c_define(printer, DT_UINT32,
                    FORMAT(printer->dialect->indices[axis.is_local], c_number(axis.dimension),
                           member_names[axis.dimension]));
  }
  if (node->op != OP_DEFINE_LOCAL) return parameter_name(printer, node);
  const char *name = FORMAT("local$0", c_number(printer->next_variable++));
  text_printf(&((GpuPrinter *)self)->locals, "  %s\n",
              FORMAT(printer->dialect->local, c_type(printer, dtype_scalar(node->dtype)), name,
                     c_number(MAX(arg_item(node->arg, 1).integer, 1))));
  return name;
}

static const char *copy(Emitter *self, DType t, const char *value) {
  return c_define(printer_of(self), t, value);
}

static const char *compute(Emitter *self, const UOp *node, const char *const *operands) {
  return copy(self, dtype_scalar(node->dtype), c_scalar_op(printer_of(self), node, operands));
}

static void assign(Emitter *self, DType t, const char *name, const char *value) {
  (void)t;
  LINE(printer_of(self), "$0 = $1;", name, value);
}

static const char *open_block(Emitter *self, const UOp *opener, const char *const *operands) {
  return c_open_block(printer_of(self), opener, operands);
}

static void close_block(Emitter *self, const UOp *opener, const char *counter) {
  (void)opener, (void)counter;
  c_close_block(printer_of(self));
}

static void barrier(Emitter *self) {
  c_line(printer_of(self), printer_of(self)->dialect->barrier, NULL);
}

static const char *vector_name(CPrinter *printer, DType unit, int count) {
  return FORMAT("$0x$1", c_type(printer, unit), c_number(count));
}

static const char *piece_type(Emitter *self, const Piece *piece) {
  if (piece->count == 1) return c_type(printer_of(self), piece->unit);
  ((GpuPrinter *)self)->uses_vector[piece->unit][piece->count] = true;
  return vector_name(printer_of(self), piece->unit, piece->count);
}

static const char *place_of(Emitter *self, const Piece *piece) {
  const char *start = piece->skipped ? FORMAT("($0 + $1)", piece->pointer, c_number(piece->skipped))
                                     : piece->pointer;
  if (piece->count == 1 && dtype_bytes(piece->unit) == dtype_bytes(piece->memory->dtype))
    return FORMAT("$0[$1]", start, piece->offset);
  return FORMAT("*($0$1 *)($2 + $3)",
                printer_of(self)->dialect->spaces[piece->memory->op == OP_DEFINE_LOCAL],
                piece->count == 1 ? "word" : piece_type(self, piece), start, piece->offset);
}

static void load(Emitter *self, const Piece *piece, const char **units) {
  CPrinter *printer = printer_of(self);
  const char *place = place_of(self, piece);
  if (piece->count == 1) {
    *units =
        copy(self, piece->unit, piece->gate ? FORMAT("$0 ? $1 : 0", piece->gate, place) : place);
    return;
  }
  const char *name = FORMAT("v$0", c_number(printer->next_variable++)),
             *type = piece_type(self, piece);
  if (piece->gate)
    LINE(printer, "$0 $1 = $2; if ($3) $1 = $4;", type, name,
         FORMAT(printer->dialect->vector, type, "0"), piece->gate, place);
  else
    LINE(printer, "$0 $1 = $2;", type, name, place);
  for (int i = 0; i < piece->count; i++) units[i] = FORMAT("$0.$1", name, member_names[i]);
}

static void store(Emitter *self, const Piece *piece, const char *const *units) {
  CPrinter *printer = printer_of(self);
  const char *value = piece->count == 1 ? *units
                                        : FORMAT(printer->dialect->vector, piece_type(self, piece),
                                                 c_joined(units, piece->count));
  LINE(printer, piece->gate ? "if ($2) $0 = $1;" : "$0 = $1;", place_of(self, piece), value,
       piece->gate);
}

static const char *pack(Emitter *self, DType t, const char *const pair[2]) {
  (void)t;
  return copy(self, DT_UINT32, c_format("(u32)(u16)$0 | (u32)$1 << 16", pair));
}

static void unpack(Emitter *self, DType t, const char *word, const char *pair[2]) {
  pair[0] = copy(self, t, word);
  pair[1] = copy(self, t, FORMAT("$0 >> 16", word));
}

static const char *compute_packed(Emitter *self, Op op, const char *const words[2]) {
  Helper helper = op == OP_ADD   ? HELPER_ADD_HALVES
                  : op == OP_SUB ? HELPER_SUBTRACT_HALVES
                                 : HELPER_MULTIPLY_HALVES;
  return copy(self, DT_UINT32, c_call(printer_of(self), helper, c_joined(words, 2)));
}

static void multiply_tiles(Emitter *self, DType t, const char *const operands[10],
                           const char *results[4]) {
  for (int i = 0; i < 4; i++) results[i] = copy(self, DT_FLOAT32, operands[6 + i]);
  LINE(printer_of(self), "$0;",
       c_call(printer_of(self), t == DT_FLOAT16 ? HELPER_HALF_TILES : HELPER_BFLOAT_TILES,
              FORMAT("$0, $1", c_joined(operands, 6), c_joined(results, 4))));
}

// Of these dialects only CUDA has tensor cores, so the next three are in its assembly.
static const char *shared_address(Emitter *self, const Piece *piece) {
  return copy(self, DT_UINT32,
              FORMAT("(u32)__cvta_generic_to_shared($0 + $1) + (u32)$2 * $3", piece->pointer,
                     c_number(piece->skipped), piece->offset,
                     c_number(dtype_bytes(piece->memory->dtype))));
}

static void load_fragments(Emitter *self, const Piece *piece, bool is_transposed,
                           const char *words[4]) {
  for (int i = 0; i < 4; i++) words[i] = copy(self, DT_UINT32, "0");
  LINE(printer_of(self),
       "asm volatile(\"ldmatrix.sync.aligned.m8n8.x4$0.shared.b16 {%0, %1, %2, %3}, [%4];\" : "
       "\"=r\"($1), \"=r\"($2), \"=r\"($3), \"=r\"($4) : \"r\"($5) : \"memory\");",
       is_transposed ? ".trans" : "", words[0], words[1], words[2], words[3],
       shared_address(self, piece));
}

static void start_copy(Emitter *self, const Piece *to, const Piece *from, int bytes) {
  const char *size = c_number(bytes), *target = shared_address(self, to);
  const char *source = copy(self, DT_UINT64,
                            FORMAT("(u64)__cvta_generic_to_global($0) + ((u64)$2 + $1) * $3",
                                   from->pointer, c_number(from->skipped), from->offset,
                                   c_number(dtype_bytes(from->memory->dtype))));
  LINE(printer_of(self),
       "asm volatile(\"cp.async.$0.shared.global [%0], [%1], $1, %2;\" :: \"r\"($2), \"l\"($3), "
       "\"r\"($4) : \"memory\");",
       bytes == PIECE_BYTES ? "cg" : "ca", size, target, source,
       copy(self, DT_UINT32, from->gate ? FORMAT("$0 ? $1 : 0", from->gate, size) : size));
}

static void await_copies(Emitter *self, int groups_left) {
  c_line(printer_of(self), "asm volatile(\"cp.async.commit_group;\" ::: \"memory\");", NULL);
  LINE(printer_of(self), "asm volatile(\"cp.async.wait_group $0;\" ::: \"memory\");",
       c_number(groups_left));
}

static const char *shuffle(Emitter *self, const char *word, int mask) {
  return copy(self, DT_UINT32, FORMAT(printer_of(self)->dialect->shuffle, word, c_number(mask)));
}

static const char *thread_number(Emitter *self, int subgroup_threads) {
  return copy(self, DT_UINT32,
              FORMAT(printer_of(self)->dialect->thread_number, c_number(subgroup_threads)));
}

static const char *atomic(Emitter *self, Atomic kind, const Piece *piece, int word,
                          const char *value) {
  const Dialect *dialect = printer_of(self)->dialect;
  enum { ADD_NAME, MAX_NAME, MIN_NAME };
  int function = kind == ATOMIC_ADD ? ADD_NAME : kind == ATOMIC_UNSIGNED_MIN ? MIN_NAME : MAX_NAME;
  const char *type = kind == ATOMIC_SIGNED_MAX ? "i32" : "u32",
             *name = dialect->atomic_names[function],
             *pointer = FORMAT("&$0 + $1", place_of(self, piece), c_number(word)),
             *call = FORMAT(dialect->atomic, name, type, pointer, FORMAT("($0)$1", type, value));
  return copy(self, DT_UINT32, piece->gate ? FORMAT("$0 ? $1 : 0", piece->gate, call) : call);
}

static void define_vectors(GpuPrinter *gpu, Text *out) {
  CPrinter *printer = &gpu->printer;
  text_put(out, "typedef u32 word __attribute__((may_alias));\n");
  for (DType t = 0; t < DT_SCALAR_COUNT; t++) {
    for (int count = 2; count <= PIECE_UNITS; count *= 2) {
      if (!gpu->uses_vector[t][count]) continue;
      const char *name = vector_name(printer, t, count);
      c_define_once(out, name,
                    FORMAT(printer->dialect->vector_type, name, c_type(printer, t), c_number(count),
                           c_number(count * dtype_bytes(t)), c_joined(member_names, count)));
    }
  }
}

static const char *parameter_type(CPrinter *printer, const UOp *node, bool is_in_slot) {
  if (node->op == OP_DEFINE_VAR) return is_in_slot ? "constant u64 &" : "u64 ";
  return FORMAT("$0$1 *", printer->dialect->spaces[0], c_type(printer, dtype_scalar(node->dtype)));
}

static void declare_kernel(CPrinter *printer, Text *out) {
  const Signature *signature = printer->signature;
  const Dialect *dialect = printer->dialect;
  size_t buffers = signature->buffers.count, count = buffers + signature->variables.count;
  bool is_in_slot = count <= dialect->slots, is_in_struct = dialect->slots && !is_in_slot;
  LIST(const char *) parameters = {0};
  Text members = {0}, copies = {0};
  for (size_t i = 0; i < count; i++) {
    const UOp *node =
        i < buffers ? signature->buffers.items[i].node : signature->variables.items[i - buffers];
    const char *parts[] = {parameter_type(printer, node, is_in_slot), parameter_name(printer, node),
                           c_number(i)};
    if (!is_in_struct) {
      LIST_PUSH(parameters, c_format(is_in_slot ? "$0$1 [[buffer($2)]]" : "$0$1", parts));
      continue;
    }
    c_expand(&members, "  $0$1;\n", parts);
    c_expand(&copies, "  $0$1 = arguments.$1;\n", parts);
  }
  if (is_in_struct) {
    c_expand(out, "struct Arguments {\n$0};\n", STRINGS(text_string(&members)));
    LIST_PUSH(parameters, "constant Arguments &arguments [[buffer(0)]]");
  }
  if (dialect->index_parameters) LIST_PUSH(parameters, dialect->index_parameters);
  if (dialect->subgroup_parameters && signature->has_shuffles)
    LIST_PUSH(parameters, dialect->subgroup_parameters);
  int64_t threads = fixed_group_threads(signature);
  const char *sizes[4] = {c_number(threads)};
  for (int i = 0; threads && i < 3; i++) sizes[i + 1] = c_number(signature->local_size[i].integer);
  c_expand(out, dialect->kernel, STRINGS(threads ? c_format(dialect->group_size, sizes) : ""));
  c_expand(out, " " C_KERNEL_NAME "($0) {\n$1",
           STRINGS(c_joined(parameters.items, (int)parameters.count), text_string(&copies)));
}

static const char *render(const Dialect *dialect, const Renderer *renderer, const char *name,
                          UOp *const *nodes, size_t count) {
  Signature signature = signature_of(nodes, count);
  GpuPrinter gpu = {.emitter = {constant,
                                leaf,
                                compute,
                                copy,
                                assign,
                                open_block,
                                close_block,
                                barrier,
                                load,
                                store,
                                pack,
                                unpack,
                                compute_packed,
                                multiply_tiles,
                                load_fragments,
                                start_copy,
                                await_copies,
                                shuffle,
                                dialect->thread_number ? thread_number : NULL,
                                atomic},
                    .printer = {.dialect = dialect, .signature = &signature, .depth = 1}};
  emit_lanes(&gpu.emitter, renderer, nodes, count);
  Text out = c_begin_source(&gpu.printer, name);
  define_vectors(&gpu, &out);
  declare_kernel(&gpu.printer, &out);
  c_expand(&out, "$0$1}\n", STRINGS(text_string(&gpu.locals), text_string(&gpu.printer.body)));
  return text_string(&out);
}

const char *render_opencl(const Renderer *self, const char *name, UOp *const *nodes, size_t count) {
  return render(&opencl_dialect, self, name, nodes, count);
}

const char *render_cuda(const Renderer *self, const char *name, UOp *const *nodes, size_t count) {
  return render(&cuda_dialect, self, name, nodes, count);
}

const char *render_hip(const Renderer *self, const char *name, UOp *const *nodes, size_t count) {
  return render(&hip_dialect, self, name, nodes, count);
}

const char *render_metal(const Renderer *self, const char *name, UOp *const *nodes, size_t count) {
  return render(&metal_dialect, self, name, nodes, count);
}
