// PTX, which NVIDIA's driver compiles with no toolkit. render/lanes.c drives this.
#include "render/ptx/ptx.h"

static const char *const bank_prefixes[BANK_COUNT] = {"%p", "%h", "%r", "%d"};
static const char *const bank_types[BANK_COUNT] = {"pred", "b16", "b32", "b64"};

static Bank bank_of(DType t) {
  if (t == DT_BOOL) return BANK_PREDICATE;
  return dtype_in(t, SCALARS_SHORT_FLOAT) ? BANK_16 : dtype_bytes(t) == 8 ? BANK_64 : BANK_32;
}

static const char *ptx_register(Ptx *ptx, DType t) {
  return FORMAT("$0$1", bank_prefixes[bank_of(t)], c_number(ptx->registers[bank_of(t)]++));
}

const char *ptx_label(Ptx *ptx) { return FORMAT("L$0", c_number(ptx->labels++)); }
const char *ptx_bits(DType t) { return bank_types[bank_of(t)]; }

const char *ptx_type(DType t) {
  if (bank_of(t) < BANK_32) return ptx_bits(t);
  return FORMAT("$0$1", dtype_is_float(t) ? "f" : dtype_is_signed(t) ? "s" : "u", ptx_bits(t) + 1);
}

const char *ptx_literal(DType t, Scalar value) {
  unsigned long long bits = scalar_to_bits(t, value);
  if (t == DT_FLOAT32 || t == DT_FLOAT64)
    return format_string(t == DT_FLOAT32 ? "0f%08llX" : "0d%016llX", bits);
  if (dtype_is_float(t) || (dtype_bytes(t) == 8 && value.i < 0))
    return format_string("0x%llX", bits);
  return c_number(value.i);
}

void ptx_line(Ptx *ptx, const char *pattern, const char *const *arguments) {
  text_put(&ptx->body, "  ");
  c_expand(&ptx->body, pattern, arguments);
  text_char(&ptx->body, '\n');
}

const char *ptx_define(Ptx *ptx, DType t, const char *pattern, const char *const *arguments) {
  char *opcode = (char *)c_format(pattern, arguments), *operands = strchr(opcode, ' ');
  const char *name = ptx_register(ptx, t);
  *operands++ = '\0';
  EMIT(ptx, "$0 $1, $2;", opcode, name, operands);
  return name;
}

static const char *copy(Emitter *self, DType t, const char *value) {
  return DEFINE((Ptx *)self, t, "mov.$0 $1", ptx_type(t), value);
}

static const char *constant(Emitter *self, DType t, Scalar value) {
  return copy(self, t, ptx_literal(t, value));
}

static void assign(Emitter *self, DType t, const char *name, const char *value) {
  EMIT((Ptx *)self, "mov.$0 $1, $2;", ptx_type(t), name, value);
}

static const char *leaf(Emitter *self, const UOp *node) {
  Ptx *ptx = (Ptx *)self;
  if (node->op == OP_SPECIAL) {
    LaunchAxis axis = launch_axis_of(node);
    return DEFINE(ptx, DT_UINT32, "mov.u32 %$0.$1", axis.is_local ? "tid" : "ctaid",
                  STRINGS("x", "y", "z")[axis.dimension]);
  }
  if (node->op == OP_DEFINE_LOCAL) {
    const char *name = FORMAT("local$0", c_number(ptx->labels++));
    Wide bytes = (Wide)MAX(arg_item(node->arg, 1).integer, 1) * dtype_bytes(node->dtype);
    c_expand(&ptx->locals, "  .shared .align 16 .b8 $0[$1];\n", STRINGS(name, c_number(bytes)));
    return DEFINE(ptx, DT_UINT32, "mov.u32 $0", name);
  }
  size_t slot = (size_t)map_get_index(&ptx->signature->slots, node) +
                (node->op == OP_DEFINE_VAR ? ptx->signature->buffers.count : 0);
  const char *value = DEFINE(ptx, DT_UINT64, "ld.param.u64 [parameter$0]", c_number(slot));
  return node->op == OP_DEFINE_VAR ? value : DEFINE(ptx, DT_UINT64, "cvta.to.global.u64 $0", value);
}

// A block's labels are named after its counter, or for an IF after a label of its own.
static const char *open_block(Emitter *self, const UOp *opener, const char *const *operands) {
  Ptx *ptx = (Ptx *)self;
  if (opener->op == OP_IF) {
    const char *end = ptx_label(ptx);
    EMIT(ptx, "@!$0 bra $1;", operands[0], end);
    return end;
  }
  const char *counter = copy(self, opener->dtype, operands[0]);
  EMIT(ptx, "LOOP_$0:", counter + 1);
  EMIT(ptx, "@$0 bra END_$1;",
       DEFINE(ptx, DT_BOOL, "setp.ge.$0 $1, $2", ptx_type(opener->dtype), counter, operands[1]),
       counter + 1);
  return counter;
}

static void close_block(Emitter *self, const UOp *opener, const char *name) {
  if (opener->op == OP_IF)
    EMIT((Ptx *)self, "$0:", name);
  else
    EMIT((Ptx *)self, "add.$0 $1, $1, 1;\n  bra LOOP_$2;\n  END_$2:", ptx_type(opener->dtype), name,
         name + 1);
}

static void barrier(Emitter *self) { ptx_line((Ptx *)self, "bar.sync 0;", NULL); }

// Shared memory has 32-bit addresses.
static const char *address_of(Ptx *ptx, const Piece *piece, int word) {
  DType t = piece->memory->op == OP_DEFINE_LOCAL ? DT_UINT32 : DT_UINT64;
  int bytes = dtype_bytes(piece->memory->dtype);
  const char *address = t == DT_UINT64 && dtype_bytes(piece->offset_type) < 8
                            ? DEFINE(ptx, t, "mad.wide.$0 $1, $2, $3", ptx_type(piece->offset_type),
                                     piece->offset, c_number(bytes), piece->pointer)
                            : DEFINE(ptx, t, "mad.lo.$0 $1, $2, $3", ptx_type(t),
                                     ptx_convert_integer(ptx, t, piece->offset_type, piece->offset),
                                     c_number(bytes), piece->pointer);
  return FORMAT("[$0+$1]", address, c_number(piece->skipped * bytes + 4 * word));
}

static const char *listed(const char *const *names, int count) {
  return count == 1 ? *names : FORMAT("{$0}", c_joined(names, count));
}

static const char *access_opcode(const Piece *piece, const char *verb) {
  return FORMAT("$0$1.$2$3.$4$5", piece->gate ? FORMAT("@$0 ", piece->gate) : "", verb,
                piece->memory->op == OP_DEFINE_LOCAL ? "shared" : "global",
                piece->count > 1 ? FORMAT(".v$0", c_number(piece->count)) : "",
                dtype_is_float(piece->unit)    ? "b"
                : dtype_is_signed(piece->unit) ? "s"
                                               : "u",
                c_number(dtype_bits(piece->unit)));
}

static void load(Emitter *self, const Piece *piece, const char **units) {
  Ptx *ptx = (Ptx *)self;
  for (int i = 0; i < piece->count; i++)
    units[i] =
        piece->gate ? constant(self, piece->unit, (Scalar){0}) : ptx_register(ptx, piece->unit);
  EMIT(ptx, "$0 $1, $2;", access_opcode(piece, "ld"), listed(units, piece->count),
       address_of(ptx, piece, 0));
}

static void store(Emitter *self, const Piece *piece, const char *const *units) {
  EMIT((Ptx *)self, "$0 $1, $2;", access_opcode(piece, "st"), address_of((Ptx *)self, piece, 0),
       listed(units, piece->count));
}

static const char *pack(Emitter *self, DType t, const char *const pair[2]) {
  return ptx_define((Ptx *)self, DT_UINT32,
                    dtype_is_float(t) ? "mov.b32 {$0, $1}" : "bfi.b32 $1, $0, 16, 16", pair);
}

static void unpack(Emitter *self, DType t, const char *word, const char *pair[2]) {
  Ptx *ptx = (Ptx *)self;
  for (int i = 0; i < 2; i++)
    pair[i] = dtype_is_float(t)
                  ? ptx_register(ptx, t)
                  : DEFINE(ptx, t, "bfe.$0 $1, $2, 16", ptx_type(t), word, c_number(16 * i));
  if (dtype_is_float(t)) EMIT(ptx, "mov.b32 $0, $1;", listed(pair, 2), word);
}

static const char *compute_packed(Emitter *self, Op op, const char *const words[2]) {
  return DEFINE((Ptx *)self, DT_UINT32, "$0.rn.f16x2 $1, $2",
                op == OP_ADD   ? "add"
                : op == OP_SUB ? "sub"
                               : "mul",
                words[0], words[1]);
}

static void multiply_tiles(Emitter *self, DType t, const char *const operands[10],
                           const char *results[4]) {
  for (int i = 0; i < 4; i++) results[i] = ptx_register((Ptx *)self, DT_FLOAT32);
  EMIT((Ptx *)self, "mma.sync.aligned.m16n8k16.row.col.f32.$0.$0.f32 $1, $2, $3, $4;",
       t == DT_FLOAT16 ? "f16" : "bf16", listed(results, 4), listed(operands, 4),
       listed(operands + 4, 2), listed(operands + 6, 4));
}

static void load_fragments(Emitter *self, const Piece *piece, bool is_transposed,
                           const char *words[4]) {
  Ptx *ptx = (Ptx *)self;
  for (int i = 0; i < 4; i++) words[i] = ptx_register(ptx, DT_UINT32);
  EMIT(ptx, "ldmatrix.sync.aligned.m8n8.x4$0.shared.b16 $1, $2;", is_transposed ? ".trans" : "",
       listed(words, 4), address_of(ptx, piece, 0));
}

static void start_copy(Emitter *self, const Piece *to, const Piece *from, int bytes) {
  Ptx *ptx = (Ptx *)self;
  const char *size = c_number(bytes), *target = address_of(ptx, to, 0),
             *source = address_of(ptx, from, 0);
  EMIT(ptx, "cp.async.$0.shared.global $1, $2, $3, $4;", bytes == PIECE_BYTES ? "cg" : "ca", target,
       source, size,
       from->gate ? DEFINE(ptx, DT_UINT32, "selp.u32 $0, 0, $1", size, from->gate) : size);
}

static void await_copies(Emitter *self, int groups_left) {
  EMIT((Ptx *)self, "cp.async.commit_group;\n  cp.async.wait_group $0;", c_number(groups_left));
}

static const char *shuffle(Emitter *self, const char *word, int mask) {
  return DEFINE((Ptx *)self, DT_UINT32, "shfl.sync.bfly.b32 $0, $1, 31, 0xFFFFFFFF", word,
                c_number(mask));
}

static const char *atomic(Emitter *self, Atomic kind, const Piece *piece, int word,
                          const char *value) {
  const char *before = constant(self, DT_UINT32, (Scalar){0});
  EMIT((Ptx *)self, "$0atom.global.$1 $2, $3, $4;", piece->gate ? FORMAT("@$0 ", piece->gate) : "",
       STRINGS("add.u32", "max.s32", "max.u32", "min.u32")[kind], before,
       address_of((Ptx *)self, piece, word), value);
  return before;
}

const char *render_ptx(const Renderer *self, const char *name, UOp *const *nodes, size_t count) {
  Signature signature = signature_of(nodes, count);
  Ptx ptx = {.emitter = {constant,   leaf,         ptx_compute,    copy,           assign,
                         open_block, close_block,  barrier,        load,           store,
                         pack,       unpack,       compute_packed, multiply_tiles, load_fragments,
                         start_copy, await_copies, shuffle,        NULL,           atomic},
             .signature = &signature};
  emit_lanes(&ptx.emitter, self, nodes, count);
  Text out = {0};
  text_put(&out, "// ");
  text_identifier(&out, name);
  // The oldest targets that have these instructions, so that any later GPU can run it.
  text_printf(&out,
              "\n.version 7.0\n.target sm_%d\n.address_size 64\n.visible .entry " C_KERNEL_NAME "(",
              self->target.tensor_cores            ? 80
              : self->native_ops & op_bit(OP_SDOT) ? 61
                                                   : 53);
  for (size_t i = 0; i < signature.buffers.count + signature.variables.count; i++)
    text_printf(&out, "%s.param .u64 parameter%zu", i ? ", " : "", i);
  text_put(&out, ")\n");
  if (fixed_group_threads(&signature))
    text_printf(&out, ".maxntid %lld\n", (long long)fixed_group_threads(&signature));
  text_put(&out, "{\n");
  for (Bank bank = 0; bank < BANK_COUNT; bank++)
    if (ptx.registers[bank])
      text_printf(&out, "  .reg .%s %s<%zu>;\n", bank_types[bank], bank_prefixes[bank],
                  ptx.registers[bank]);
  c_expand(&out, "$0$1  ret;\n}\n", STRINGS(text_string(&ptx.locals), text_string(&ptx.body)));
  return text_string(&out);
}
