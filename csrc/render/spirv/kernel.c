// A kernel's arguments, memory and blocks. render/lanes.c drives this.
#include "render/spirv/module.h"

static const char *word(Spirv *spirv, Wide value) { return spirv_number(spirv, DT_UINT32, value); }

static const char *copy(Emitter *self, DType t, const char *value) {
  return spirv_variable((Spirv *)self, t, value);
}

static void assign(Emitter *self, DType t, const char *name, const char *value) {
  spirv_assign((Spirv *)self, t, name, value);
}

static const char *pushed(Spirv *spirv, size_t slot) {
  const char *type = spirv_type(spirv, DT_UINT64);
  if (!spirv_is_declared(spirv, "%pushed")) {
    spirv_declare(spirv, "%slots",
                  FORMAT("TypeArray $0 $1", type, word(spirv, PUSHED_ARGUMENTS + 1)));
    spirv_global(spirv, "%pushed", "PushConstant",
                 spirv_declare(spirv, "%block", "TypeStruct %slots"));
    text_put(&spirv->decorations, "OpDecorate %slots ArrayStride 8\nOpDecorate %block Block\n"
                                  "OpMemberDecorate %block 0 Offset 0\n");
  }
  return TYPED(spirv, type, "Load $0",
               TYPED(spirv, spirv_pointer_type(spirv, "PushConstant", type),
                     "AccessChain %pushed $0 $1", word(spirv, 0), word(spirv, slot)));
}

// An integer whose value no compiler can know, since it depends on the lowest bit of an address.
static const char *hidden(Spirv *spirv, DType t, const char *value) {
  const char *zero = DEFINE(spirv, DT_UINT64, "BitwiseAnd $0 $1", pushed(spirv, 0),
                            spirv_number(spirv, DT_UINT64, 1));
  zero = spirv_convert_integer(spirv, t, DT_UINT64, zero);
  return DEFINE(spirv, t, "BitwiseXor $0 $1", zero, spirv_value(spirv, t, value));
}

// lavapipe folds x + 0 to x and x * 0 to 0, whatever the float controls say.
static const char *constant(Emitter *self, DType t, Scalar value) {
  Spirv *spirv = (Spirv *)self;
  if (!dtype_is_float(t) || value.f != 0) return spirv_constant(spirv, t, value);
  DType bits = dtype_bytes(t) == 8 ? DT_UINT64 : DT_UINT32;
  const char *zero = hidden(spirv, bits, spirv_number(spirv, bits, scalar_to_bits(t, value)));
  return t >= DT_FLOAT32 ? DEFINE(spirv, t, "Bitcast $0", zero) : zero;
}

// A pointer and its alignment, as a load or a store of `t` takes them.
typedef struct {
  const char *pointer, *alignment;
} Place;

static Place place_at(Spirv *spirv, DType t, const char *address, size_t skipped_bytes) {
  if (skipped_bytes)
    address = DEFINE(spirv, DT_UINT64, "IAdd $0 $1", address,
                     spirv_number(spirv, DT_UINT64, skipped_bytes));
  return (Place){
      TYPED(spirv, spirv_pointer_type(spirv, "PhysicalStorageBuffer", spirv_memory_type(spirv, t)),
            "ConvertUToPtr $0", address),
      FORMAT(" Aligned $0", c_number(dtype_bytes(t) * dtype_lanes(t)))};
}

static const char *read_place(Spirv *spirv, DType t, Place place) {
  const char *value =
      TYPED(spirv, spirv_memory_type(spirv, t), "Load $0$1", place.pointer, place.alignment);
  if (dtype_bytes(t) >= 4) return value;
  return DEFINE(spirv, t, dtype_is_signed(t) ? "SConvert $0" : "UConvert $0", value);
}

static void write_place(Spirv *spirv, DType t, Place place, const char *value) {
  if (dtype_bytes(t) < 4) value = TYPED(spirv, spirv_memory_type(spirv, t), "UConvert $0", value);
  EMIT(spirv, "OpStore $0 $1$2", place.pointer, value, place.alignment);
}

static const char *argument(Spirv *spirv, size_t number) {
  if (number < PUSHED_ARGUMENTS) return pushed(spirv, number + 1);
  return read_place(spirv, DT_UINT64,
                    place_at(spirv, DT_UINT64, pushed(spirv, 0),
                             sizeof(Control) + (number - PUSHED_ARGUMENTS) * sizeof(uint64_t)));
}

static const char *built_in(Spirv *spirv, const char *name, DType t) {
  const char *type = spirv_type(spirv, t);
  if (!spirv_is_declared(spirv, name))
    c_expand(&spirv->decorations, "OpDecorate $0 BuiltIn $1\n",
             STRINGS(spirv_global(spirv, name, "Input", type), name + 1));
  return TYPED(spirv, type, "Load $0", name);
}

static const char *launch_index(Spirv *spirv, LaunchAxis axis) {
  const char *name = axis.is_local ? "%LocalInvocationId" : "%WorkgroupId";
  return DEFINE(spirv, DT_UINT32, "CompositeExtract $0 $1",
                built_in(spirv, name, dtype_vector(DT_UINT32, 3)), c_number(axis.dimension));
}

static const char *leaf(Emitter *self, const UOp *node) {
  Spirv *spirv = (Spirv *)self;
  if (node->op == OP_SPECIAL) return launch_index(spirv, launch_axis_of(node));
  if (node->op != OP_DEFINE_LOCAL)
    return argument(spirv, (size_t)map_get_index(&spirv->signature->slots, node) +
                               (node->op == OP_DEFINE_VAR ? spirv->signature->buffers.count : 0));
  const char *name = FORMAT("%local$0", c_number(spirv->next_id++));
  return spirv_global(
      spirv, name, "Workgroup",
      spirv_declare(spirv, FORMAT("$0_type", name),
                    FORMAT("TypeArray $0 $1", spirv_memory_type(spirv, dtype_scalar(node->dtype)),
                           word(spirv, MAX(arg_item(node->arg, 1).integer, 1)))));
}

static const char *open_block(Emitter *self, const UOp *opener, const char *const *operands) {
  Spirv *spirv = (Spirv *)self;
  const char *first = operands[0];
  if (opener->op == OP_IF) {
    spirv_open_if(spirv, first);
    return first;
  }
  // If it unrolled the loop it could find zeros of its own.
  if (spirv->renderer->features & SPIRV_ON_LAVAPIPE) first = hidden(spirv, opener->dtype, first);
  return spirv_open_loop(spirv, opener->dtype, first, operands[1], most_trips(opener));
}

static void close_block(Emitter *self, const UOp *opener, const char *counter) {
  (void)opener, (void)counter;
  spirv_close_block((Spirv *)self);
}

static void barrier(Emitter *self) {
  enum { WORKGROUP = 2, ACQUIRE_RELEASE = 0x8, GLOBAL_MEMORY = 0x40, LOCAL_MEMORY = 0x100 };
  Spirv *spirv = (Spirv *)self;
  EMIT(spirv, "OpControlBarrier $0 $0 $1", word(spirv, WORKGROUP),
       word(spirv, ACQUIRE_RELEASE | GLOBAL_MEMORY | LOCAL_MEMORY));
}

static const char *pack(Emitter *self, DType t, const char *const pair[2]) {
  Spirv *spirv = (Spirv *)self;
  return DEFINE(spirv, DT_UINT32, "BitFieldInsert $0 $1 $2 $2", spirv_value(spirv, t, pair[0]),
                spirv_value(spirv, t, pair[1]), word(spirv, 16));
}

static void unpack(Emitter *self, DType t, const char *both, const char *pair[2]) {
  Spirv *spirv = (Spirv *)self;
  for (int i = 0; i < 2; i++)
    pair[i] = DEFINE(spirv, t,
                     dtype_is_signed(t) ? "BitFieldSExtract $0 $1 $2" : "BitFieldUExtract $0 $1 $2",
                     both, word(spirv, 16 * i), word(spirv, 16));
}

static const char *if_open(Spirv *spirv, const Piece *piece, DType t, const char *value) {
  if (!piece->gate) return value;
  return DEFINE(spirv, t, "Select $0 $1 $2", spirv_value(spirv, DT_BOOL, piece->gate), value,
                spirv_constant(spirv, t, (Scalar){0}));
}

static const char *offset_of(Spirv *spirv, const Piece *piece, DType t) {
  return spirv_convert_integer(spirv, t, piece->offset_type,
                               spirv_value(spirv, piece->offset_type, piece->offset));
}

static const char *global_address(Spirv *spirv, const Piece *piece) {
  int bytes = dtype_bytes(piece->memory->dtype);
  const char *distance = DEFINE(spirv, DT_UINT64, "IMul $0 $1", offset_of(spirv, piece, DT_UINT64),
                                spirv_number(spirv, DT_UINT64, bytes));
  if (piece->skipped)
    distance = DEFINE(spirv, DT_UINT64, "IAdd $0 $1", distance,
                      spirv_number(spirv, DT_UINT64, piece->skipped * bytes));
  return DEFINE(spirv, DT_UINT64, "IAdd $0 $1", piece->pointer,
                if_open(spirv, piece, DT_UINT64, distance));
}

static Place global_place(Spirv *spirv, const Piece *piece) {
  return place_at(spirv, dtype_vector(piece->unit, piece->count), global_address(spirv, piece), 0);
}

// Local memory has one type, so it is moved an element at a time. Drivers join those up again.
static Place local_place(Spirv *spirv, const Piece *piece, int element) {
  const char *offset = offset_of(spirv, piece, DT_UINT32),
             *type = spirv_memory_type(spirv, dtype_scalar(piece->memory->dtype));
  if (piece->skipped + element)
    offset = DEFINE(spirv, DT_UINT32, "IAdd $0 $1", offset, word(spirv, piece->skipped + element));
  return (Place){TYPED(spirv, spirv_pointer_type(spirv, "Workgroup", type), "AccessChain $0 $1",
                       piece->pointer, if_open(spirv, piece, DT_UINT32, offset)),
                 ""};
}

static bool has_pairs(const Piece *piece) {
  return dtype_bytes(piece->unit) != dtype_bytes(piece->memory->dtype);
}

static const char *local_unit(Spirv *spirv, const Piece *piece, int unit) {
  if (!has_pairs(piece)) return read_place(spirv, piece->unit, local_place(spirv, piece, unit));
  const char *pair[2];
  for (int i = 0; i < 2; i++)
    pair[i] = read_place(spirv, DT_UINT16, local_place(spirv, piece, 2 * unit + i));
  return pack(&spirv->emitter, DT_UINT16, pair);
}

// Where it is gated off it reads the start of the memory, which is always there, with no branch.
static void load(Emitter *self, const Piece *piece, const char **units) {
  Spirv *spirv = (Spirv *)self;
  const char *whole =
      piece->memory->op == OP_DEFINE_LOCAL
          ? NULL
          : read_place(spirv, dtype_vector(piece->unit, piece->count), global_place(spirv, piece));
  for (int i = 0; i < piece->count; i++)
    units[i] = if_open(spirv, piece, piece->unit,
                       !whole              ? local_unit(spirv, piece, i)
                       : piece->count == 1 ? whole
                                           : DEFINE(spirv, piece->unit, "CompositeExtract $0 $1",
                                                    whole, c_number(i)));
}

static void store_local_unit(Spirv *spirv, const Piece *piece, int unit, const char *value) {
  const char *parts[2] = {value};
  int count = has_pairs(piece) ? 2 : 1;
  if (count == 2) unpack(&spirv->emitter, DT_UINT16, value, parts);
  for (int i = 0; i < count; i++)
    write_place(spirv, count == 2 ? DT_UINT16 : piece->unit,
                local_place(spirv, piece, count * unit + i), parts[i]);
}

static void store(Emitter *self, const Piece *gated, const char *const *units) {
  Spirv *spirv = (Spirv *)self;
  Piece piece = *gated;
  piece.gate = NULL;
  if (gated->gate) spirv_open_if(spirv, gated->gate);
  Text values = {0};
  for (int i = 0; i < piece.count; i++) {
    const char *value = spirv_value(spirv, piece.unit, units[i]);
    c_expand(&values, i ? " $0" : "$0", &value);
    if (piece.memory->op == OP_DEFINE_LOCAL) store_local_unit(spirv, &piece, i, value);
  }
  DType t = dtype_vector(piece.unit, piece.count);
  if (piece.memory->op != OP_DEFINE_LOCAL) {
    const char *value = text_string(&values);
    if (piece.count > 1) value = DEFINE(spirv, t, "CompositeConstruct $0", value);
    write_place(spirv, t, global_place(spirv, &piece), value);
  }
  if (gated->gate) spirv_close_block(spirv);
}

static const char *shuffle(Emitter *self, const char *value, int mask) {
  enum { SUBGROUP = 3 };
  Spirv *spirv = (Spirv *)self;
  spirv_need(spirv, "GroupNonUniformShuffle");
  return DEFINE(spirv, DT_UINT32, "GroupNonUniformShuffleXor $0 $1 $2", word(spirv, SUBGROUP),
                spirv_value(spirv, DT_UINT32, value), word(spirv, mask));
}

static const char *thread_number(Emitter *self, int subgroup_threads) {
  Spirv *spirv = (Spirv *)self;
  const char *first =
      DEFINE(spirv, DT_UINT32, "IMul $0 $1", built_in(spirv, "%SubgroupId", DT_UINT32),
             word(spirv, subgroup_threads));
  return DEFINE(spirv, DT_UINT32, "IAdd $0 $1", first,
                built_in(spirv, "%SubgroupLocalInvocationId", DT_UINT32));
}

static const char *atomic(Emitter *self, Atomic kind, const Piece *gated, int skipped_words,
                          const char *value) {
  enum { DEVICE = 1, RELAXED = 0 };
  Spirv *spirv = (Spirv *)self;
  Piece piece = *gated;
  piece.gate = NULL;
  const char *before = spirv_variable(spirv, DT_UINT32, word(spirv, 0));
  if (gated->gate) spirv_open_if(spirv, gated->gate);
  Place place =
      place_at(spirv, DT_UINT32, global_address(spirv, &piece), skipped_words * sizeof(uint32_t));
  value = spirv_value(spirv, DT_UINT32, value);
  spirv_assign(
      spirv, DT_UINT32, before,
      DEFINE(spirv, DT_UINT32,
             FORMAT("Atomic$0 $1", STRINGS("IAdd", "SMax", "UMax", "UMin")[kind], "$0 $1 $2 $3"),
             place.pointer, word(spirv, DEVICE), word(spirv, RELAXED), value));
  if (gated->gate) spirv_close_block(spirv);
  return before;
}

// Once the cap is reached every later loop ends after one trip, so one more shows whether it was.
static const char *watch_loops(Spirv *spirv) {
  if (!(spirv->renderer->features & SPIRV_ON_LAVAPIPE) || spirv->trips < LOOP_CAP / 2.0) return "";
  const char *control = pushed(spirv, 0);
  spirv_open_loop(
      spirv, DT_UINT32, word(spirv, 0),
      read_place(spirv, DT_UINT32, place_at(spirv, DT_UINT32, control, offsetof(Control, two))), 0);
  const char *counter = LIST_LAST(spirv->blocks).counter;
  spirv_close_block(spirv);
  spirv_open_if(spirv, DEFINE(spirv, DT_BOOL, "INotEqual $0 $1",
                              spirv_value(spirv, DT_UINT32, counter), word(spirv, 2)));
  write_place(spirv, DT_UINT32, place_at(spirv, DT_UINT32, control, offsetof(Control, was_stopped)),
              word(spirv, 1));
  spirv_close_block(spirv);
  return "OpSourceExtension \"" SPIRV_WATCHES_LOOPS "\"\n";
}

const char *render_spirv(const Renderer *self, const char *name, UOp *const *nodes, size_t count) {
  Signature signature = signature_of(nodes, count);
  Spirv spirv = {.emitter = {constant, leaf, spirv_compute, copy, assign, open_block, close_block,
                             barrier, load, store, pack, unpack, spirv_compute_packed,
                             .shuffle = shuffle, thread_number, atomic},
                 .renderer = self,
                 .signature = &signature};
  emit_lanes(&spirv.emitter, self, nodes, count);
  const char *note = signature.has_shuffles ? "OpSourceExtension \"" SPIRV_SHUFFLES "\"\n" : "";
  return spirv_source(&spirv, name, FORMAT("$0$1", note, watch_loops(&spirv)));
}

const char *spirv_fusion_probe(const Renderer *renderer) {
  Signature signature = signature_of(NULL, 0);
  Spirv spirv = {.renderer = renderer, .signature = &signature};
  for (DType t = DT_FLOAT32; t <= DT_FLOAT64 && dtype_in(t, renderer->scalars); t++) {
    const char *address = argument(&spirv, t - DT_FLOAT32), *x[3];
    for (int i = 0; i < 3; i++)
      x[i] = read_place(&spirv, t, place_at(&spirv, t, address, i * dtype_bytes(t)));
    write_place(&spirv, t, place_at(&spirv, t, address, 0), spirv_multiply_add(&spirv, t, x));
  }
  return spirv_source(&spirv, "fusion_probe", "");
}
