#include "codegen/lower/linearize.h"
#include "ir/build.h"
#include "render/lanes_walk.h"

enum { ANY_ALIGNMENT = 16, MOST_SKIPPED = 1 << 20 };

// Kept for the low lane that came out of a word, so that the pair need not be packed again.
typedef struct {
  const char *word, *high;
} Origin;

const char *lane_name(const Walk *walk, const UOp *node, int lane) {
  const char *name = value_of(walk, node)->lanes[dtype_lanes(node->dtype) > 1 ? lane : 0];
  if (!name) fail(ERROR_RUNTIME, "an Ops.%s is used where it has no value", op_name(node->op));
  return name;
}

static UOp *unknown(DType t) { return uop_new(OP_DEFINE_VAR, t, NULL, 0, NO_ARG); }

const char *extra_op(const Walk *walk, Op op, DType to, DType from, const char *const *operands) {
  if (op_is_cast(op) && to == from) return operands[0];
  UOp *sources[] = {unknown(op == OP_WHERE ? DT_BOOL : from), unknown(from), unknown(from)};
  return walk->emitter->compute(
      walk->emitter, uop_new(op, to, sources, op_infos[op].most_sources, NO_ARG), operands);
}
static const char *packed(const Walk *walk, DType t, const char *const pair[2]) {
  const Origin *origin = map_get(&walk->origins, pair[0]);
  return origin && origin->high == pair[1] ? origin->word
                                           : walk->emitter->pack(walk->emitter, t, pair);
}

static void unpack(Walk *walk, DType t, const char *word, const char *pair[2]) {
  walk->emitter->unpack(walk->emitter, t, word, pair);
  Origin *origin = SCRATCH(Origin, 1);
  *origin = (Origin){word, pair[1]};
  map_set(&walk->origins, pair[0], origin);
}

static int low_zeros(const Walk *walk, const UOp *node) {
  if (!dtype_is_int(node->dtype) || dtype_lanes(node->dtype) > 1) return 0;
  if (node->op == OP_CONST) return __builtin_ctzll(node->low.u | 1 << ANY_ALIGNMENT);
  if (!op_is_elementwise(node->op)) return 0;
  const UOp *right = node->src[node->source_count - 1];
  int a = value_of(walk, node->src[node->op == OP_WHERE])->low_zeros,
      b = value_of(walk, right)->low_zeros;
  switch (node->op) {
  case OP_CAST:
  case OP_NEG:
  case OP_ADD:
  case OP_SUB:
  case OP_MAX:
  case OP_MOD:
  case OP_WHERE: return MIN(a, b);
  case OP_AND: return MAX(a, b);
  case OP_MUL: return MIN(a + b, ANY_ALIGNMENT);
  case OP_SHL: return (int)MIN(a + MAX(uop_min(right), 0), ANY_ALIGNMENT);
  default: return 0;
  }
}

typedef struct {
  const UOp *index;
  DType stored;
  bool is_store;
  int count;
  const char **lanes, **gates;
} Access;

// A constant term then costs no instruction, and accesses that differ only in it share an address.
static Piece with_constant_skipped(const Walk *walk, Piece piece, const UOp *offset) {
  if (offset->op == OP_ADD && dtype_lanes(offset->dtype) == 1 && offset->src[1]->op == OP_CONST &&
      !is_accumulator(offset->src[0]) && uop_min(offset->src[0]) >= 0 &&
      uop_min(offset) > uop_min(offset->src[0]) && uop_min(offset->src[1]) <= MOST_SKIPPED) {
    piece.offset = lane_name(walk, offset->src[0], 0);
    piece.skipped += (int)uop_min(offset->src[1]);
  }
  return piece;
}

static Piece piece_of(const Walk *walk, const Access *access, int first, int count,
                      const char *gate) {
  const UOp *memory = access->index->src[0], *offset = access->index->src[1];
  bool has_words = count > 1 && dtype_bytes(access->stored) == 2;
  Piece piece = (Piece){.memory = memory,
                        .pointer = lane_name(walk, memory, 0),
                        .offset = lane_name(walk, offset, first),
                        .gate = gate,
                        .offset_type = dtype_scalar(offset->dtype),
                        .skipped = dtype_lanes(offset->dtype) > 1 ? 0 : first,
                        .unit = has_words ? DT_UINT32 : access->stored,
                        .count = has_words ? count / 2 : count};
  return with_constant_skipped(walk, piece, offset);
}

static void move_piece(Walk *walk, const Access *access, int first, int count, const char *gate,
                       const char **lanes) {
  Piece piece = piece_of(walk, access, first, count, gate);
  bool has_words = piece.count < count;
  const char *words[PIECE_UNITS], **units = has_words ? words : lanes;
  for (int i = 0; has_words && access->is_store && i < piece.count; i++)
    words[i] = packed(walk, access->stored, lanes + 2 * i);
  if (access->is_store) {
    walk->emitter->store(walk->emitter, &piece, units);
    return;
  }
  walk->emitter->load(walk->emitter, &piece, units);
  for (int i = 0; has_words && i < piece.count; i++)
    unpack(walk, access->stored, words[i], lanes + 2 * i);
}

// Lanes with gates of their own are mostly all open, so the whole piece is tried first.
static void move_gated_piece(Walk *walk, const Access *access, int first, int count) {
  const char **lanes = access->lanes + first, **gates = access->gates + first, *all = gates[0];
  for (int i = 1; i < count; i++)
    if (gates[i] != gates[i - 1]) all = EXTRA(walk, OP_AND, DT_BOOL, DT_BOOL, all, gates[i]);
  move_piece(walk, access, first, count, all, lanes);
  for (int i = 0; all != gates[0] && i < count; i++) {
    const char *alone = EXTRA(walk, OP_CMPLT, DT_BOOL, DT_BOOL, all, gates[i]), *lane = lanes[i];
    move_piece(walk, access, first + i, 1, alone, &lane);
    if (!access->is_store)
      lanes[i] = EXTRA(walk, OP_WHERE, access->stored, access->stored, all, lanes[i], lane);
  }
}

static void move(Walk *walk, const UOp *node) {
  const UOp *index = node->src[0], *value = node->op == OP_STORE ? node->src[1] : node;
  bool is_bool = dtype_is_bool(value->dtype);
  Access access = {.index = index,
                   .stored = is_bool ? DT_UINT8 : dtype_scalar(value->dtype),
                   .is_store = node->op == OP_STORE,
                   .count = dtype_lanes(value->dtype)};
  access.lanes = SCRATCH(const char *, access.count);
  access.gates = SCRATCH(const char *, access.count);
  for (int i = 0; i < access.count; i++) {
    if (index_gate(index)) access.gates[i] = lane_name(walk, index_gate(index), i);
    if (access.is_store)
      access.lanes[i] = EXTRA(walk, OP_CAST, access.stored, dtype_scalar(value->dtype),
                              lane_name(walk, value, i));
  }
  if (is_atomic(node)) {
    for (int i = 0; i < access.count; i++)
      combine_atomically(walk, (Op)node->arg.bits, piece_of(walk, &access, i, 1, access.gates[i]),
                         access.lanes[i]);
    return;
  }
  int bytes = dtype_bytes(access.stored),
      width = MIN(bytes == 1 ? PIECE_UNITS : PIECE_BYTES / bytes,
                  1 << value_of(walk, index->src[1])->low_zeros);
  for (int first = 0; first < access.count; first += width) {
    while (first + width > access.count) width /= 2;
    move_gated_piece(walk, &access, first, width);
  }
  for (int i = 0; !access.is_store && i < access.count; i++)
    value_of(walk, node)->lanes[i] =
        EXTRA(walk, OP_CAST, dtype_scalar(node->dtype), access.stored, access.lanes[i]);
}

static Piece whole_piece(const Walk *walk, const UOp *index) {
  Piece piece = (Piece){.memory = index->src[0],
                        .pointer = lane_name(walk, index->src[0], 0),
                        .offset = lane_name(walk, index->src[1], 0),
                        .gate = index_gate(index) ? lane_name(walk, index_gate(index), 0) : NULL,
                        .offset_type = index->src[1]->dtype};
  return with_constant_skipped(walk, piece, index->src[1]);
}

static bool is_whole_piece(const Walk *walk, const UOp *index, DType t) {
  return dtype_lanes(t) <= 1 << value_of(walk, index->src[1])->low_zeros &&
         dtype_lanes(index->src[1]->dtype) == 1 &&
         (!index_gate(index) || dtype_lanes(index_gate(index)->dtype) == 1);
}

static void load_fragments(Walk *walk, const UOp *node) {
  if (!is_whole_piece(walk, node->src[0], node->dtype))
    fail(ERROR_VALUE, "a LOAD of fragments needs an offset that is a multiple of 8");
  Piece piece = whole_piece(walk, node->src[0]);
  const char *words[4];
  walk->emitter->load_fragments(walk->emitter, &piece, arg_item(node->arg, 1).integer, words);
  for (int i = 0; i < 4; i++)
    unpack(walk, dtype_scalar(node->dtype), words[i], value_of(walk, node)->lanes + 2 * i);
}

// The bytes of a STORE that the device copies by itself, or 0.
static int copied_bytes(const Walk *walk, const UOp *store) {
  if (!is_asynchronous(store) || !walk->renderer->target.tensor_cores) return 0;
  const UOp *to = store->src[0], *load = store->src[1];
  int bytes = dtype_lanes(load->dtype) * dtype_bytes(dtype_scalar(load->dtype));
  bool is_copy = load->op == OP_LOAD && !dtype_is_bool(load->dtype) && !index_gate(to) &&
                 load->src[0]->src[0]->op == OP_DEFINE_GLOBAL &&
                 to->src[0]->op == OP_DEFINE_LOCAL && (bytes == 4 || bytes == 8 || bytes == 16) &&
                 is_whole_piece(walk, to, load->dtype) &&
                 is_whole_piece(walk, load->src[0], load->dtype);
  return is_copy ? bytes : 0;
}

static bool is_only_copied(const Walk *walk, const UOp *load) {
  return value_of(walk, load)->is_copied && !value_of(walk, load)->is_read;
}

// It takes a pass of its own, since a LOAD and a BARRIER depend on the copies that follow them.
static void find_copies(Walk *walk, UOp *const *nodes, size_t count) {
  for (size_t at = 0; at < count; at++) {
    const UOp *node = nodes[at];
    value_of(walk, node)->low_zeros = low_zeros(walk, node);
    bool is_copy = copied_bytes(walk, node);
    walk->has_copies |= is_copy;
    for (uint32_t i = 0; i < node->source_count; i++) {
      Value *loaded = node->src[i]->op == OP_LOAD ? value_of(walk, node->src[i]) : NULL;
      if (loaded) *(is_copy ? &loaded->is_copied : &loaded->is_read) = true;
    }
  }
}

static void access_memory(Walk *walk, const UOp *node) {
  int bytes = copied_bytes(walk, node);
  if (bytes) {
    Piece to = whole_piece(walk, node->src[0]), from = whole_piece(walk, node->src[1]->src[0]);
    walk->emitter->start_copy(walk->emitter, &to, &from, bytes);
  } else if (node->op == OP_STORE || !is_only_copied(walk, node)) {
    (loads_fragments(node) ? load_fragments : move)(walk, node);
  }
}

static const char *computed_lane(const Walk *walk, const UOp *node, int lane) {
  const char *operands[3] = {0};
  for (uint32_t i = 0; i < node->source_count; i++)
    operands[i] = lane_name(walk, node->src[i], lane);
  return walk->emitter->compute(walk->emitter, node, operands);
}

static void compute(Walk *walk, const UOp *node, const char **lanes) {
  require_expanded(node, walk->renderer->target.expansions);
  int count = dtype_lanes(node->dtype), lane = 0;
  bool is_packed = walk->renderer->has_packed_half && dtype_scalar(node->dtype) == DT_FLOAT16 &&
                   (node->op == OP_ADD || node->op == OP_SUB || node->op == OP_MUL);
  for (; is_packed && lane + 1 < count; lane += 2) {
    const char *words[2];
    for (int i = 0; i < 2; i++)
      words[i] = packed(walk, DT_FLOAT16, value_of(walk, node->src[i])->lanes + lane);
    unpack(walk, DT_FLOAT16, walk->emitter->compute_packed(walk->emitter, node->op, words),
           lanes + lane);
  }
  for (; lane < count; lane++) lanes[lane] = computed_lane(walk, node, lane);
}

static void multiply_tiles(const Walk *walk, const UOp *node, const char **lanes) {
  const char *operands[10], **next = operands;
  DType t = dtype_scalar(node->src[0]->dtype);
  for (int i = 0; i < 2; i++)
    for (int lane = 0; lane < dtype_lanes(node->src[i]->dtype); lane += 2)
      *next++ = packed(walk, t, value_of(walk, node->src[i])->lanes + lane);
  for (int lane = 0; lane < 4; lane++) *next++ = lane_name(walk, node->src[2], lane);
  walk->emitter->multiply_tiles(walk->emitter, t, operands, lanes);
}

static const char *chosen_lane(const Walk *walk, const UOp *source, int lane) {
  const char *name = lane_name(walk, source, lane);
  return is_accumulator(source)
             ? walk->emitter->copy(walk->emitter, dtype_scalar(source->dtype), name)
             : name;
}

static const char *variable(const Walk *walk, const UOp *node) {
  DType t = node->dtype, bits = t == DT_BOOL ? t : dtype_integer(t, dtype_bytes(t), false);
  return EXTRA(walk, OP_BITCAST, t, bits,
               EXTRA(walk, OP_CAST, bits, DT_UINT64, walk->emitter->leaf(walk->emitter, node)));
}

// Of the nodes whose lanes are made one at a time, with no arithmetic.
static const char *plain_lane(const Walk *walk, const UOp *node, int lane) {
  Emitter *emitter = walk->emitter;
  DType t = dtype_scalar(node->dtype);
  switch (node->op) {
  case OP_CONST:
  case OP_VCONST: return emitter->constant(emitter, t, uop_const_lane(node, lane));
  case OP_VECTORIZE: return chosen_lane(walk, node->src[lane], 0);
  case OP_GEP: return chosen_lane(walk, node->src[0], (int)arg_item(node->arg, lane).integer);
  case OP_DEFINE_GLOBAL:
  case OP_DEFINE_LOCAL: return emitter->leaf(emitter, node);
  case OP_DEFINE_VAR: return variable(walk, node);
  case OP_SPECIAL: return EXTRA(walk, OP_CAST, t, DT_UINT32, launch_position(walk, node));
  case OP_SHUFFLE: return shuffled_lane(walk, node, lane);
  case OP_DEFINE_ACC: return emitter->copy(emitter, t, lane_name(walk, node->src[0], lane));
  case OP_ASSIGN:
    emitter->assign(emitter, t, lane_name(walk, node->src[0], lane),
                    lane_name(walk, node->src[1], lane));
    return lane_name(walk, node->src[0], lane);
  default: return NULL;
  }
}

static void emit_node(Walk *walk, const UOp *node) {
  Emitter *emitter = walk->emitter;
  Value *value = value_of(walk, node);
  const char *operands[2] = {0};
  switch (node->op) {
  case OP_RANGE: operands[1] = lane_name(walk, node->src[1], 0); // fall through
  case OP_IF:
    operands[0] = lane_name(walk, node->src[0], 0);
    value->lanes[0] = emitter->open(emitter, node, operands);
    break;
  case OP_ENDRANGE:
  case OP_ENDIF:
    if (loop_gate(node)) fail(ERROR_VALUE, "only on the host can an Ops.ENDRANGE have a gate");
    emitter->close(emitter, node->src[0], lane_name(walk, node->src[0], 0));
    break;
  case OP_BARRIER:
    if (walk->has_copies)
      emitter->await_copies(emitter,
                            node->arg.kind == ARG_INT ? (int)MAX(node->arg.integer, 0) : 0);
    emitter->barrier(emitter);
    break;
  case OP_LOAD:
  case OP_STORE: access_memory(walk, node); break;
  case OP_WMMA: multiply_tiles(walk, node, value->lanes); break;
  default:
    if (!op_is_elementwise(node->op))
      for (int lane = 0; lane < dtype_lanes(node->dtype); lane++)
        value->lanes[lane] = plain_lane(walk, node, lane);
    else
      compute(walk, node, value->lanes);
  }
}

void emit_lanes(Emitter *emitter, const Renderer *renderer, UOp *const *nodes, size_t count) {
  Walk walk = {.emitter = emitter, .renderer = renderer, .signature = signature_of(nodes, count)};
  Value *values = SCRATCH(Value, count);
  require_supported(renderer, nodes, count);
  map_reserve(&walk.values, count);
  for (size_t at = 0; at < count; at++) {
    values[at].lanes = SCRATCH(const char *, dtype_lanes(nodes[at]->dtype));
    map_set(&walk.values, nodes[at], &values[at]);
  }
  find_copies(&walk, nodes, count);
  for (size_t at = 0; at < count; at++) emit_node(&walk, nodes[at]);
  // Another work group gets this one's local memory next.
  if (walk.has_copies) emitter->await_copies(emitter, 0);
}

int64_t fixed_group_threads(const Signature *signature) {
  Size threads = size_product(signature->local_size, 3);
  return sizes_known(signature->local_size, 3) ? threads.integer : 0;
}
