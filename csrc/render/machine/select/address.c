// An offset is taken apart into a sum. Its constant becomes the displacement, what changes in the
// innermost loop becomes the index, and the rest joins the pointer outside that loop.
// Sums are modulo 2^64, as addresses are.
#include "ir/build.h"
#include "render/machine/select/select.h"

enum { MAX_SPLITS = 24, MAX_DISPLACEMENT = 1 << 30 };

typedef struct {
  Reg reg;
  uint32_t block;
  uint64_t factor;
} Addend;

typedef struct {
  Addend addends[MAX_SPLITS + 1]; // outermost first
  int count, splits;
  uint64_t constant, *lanes; // `lanes` is a constant for each lane, or NULL
  bool is_irregular;         // some vector in it is not a constant
} Sum;

static void add_addend(Selector *s, Sum *sum, Reg reg, uint64_t factor) {
  const Register *found = machine_register(&s->machine, reg);
  uint32_t block = found->kind == REG_VARIABLE ? machine_block(&s->machine) : found->block;
  int at = sum->count++;
  for (; at && (sum->addends[at - 1].block > block ||
                (sum->addends[at - 1].block == block && sum->addends[at - 1].reg > reg));
       at--)
    sum->addends[at] = sum->addends[at - 1];
  sum->addends[at] = (Addend){reg, block, factor};
}

static bool is_uniform_constant(const Value *v) {
  return is_constant(v) && (v->repeated || dtype_lanes(v->type) == 1);
}

static uint64_t lane_number(const Value *v, int lane) {
  return scalar_wrap(v->type, lane_bits(v, lane)).u;
}

static bool can_split(const Selector *s, const UOp *node) {
  switch (node->op) {
  case OP_MUL:
  case OP_SHL:
    if (!is_uniform_constant(value_of(s, node->src[1]))) return false;
    if (node->op == OP_SHL && lane_number(value_of(s, node->src[1]), 0) >= 64) return false;
    break;
  case OP_CAST:
    if (!dtype_is_int(node->src[0]->dtype)) return false;
    break;
  case OP_ADD:
  case OP_SUB:
  case OP_NEG: break;
  default: return false;
  }
  return (dtype_bytes(node->dtype) == 8 || bounds_prove_no_wrap(node)) && is_transparent(s, node);
}

// Its depth is at most MAX_SPLITS.
static void add_scaled(Selector *s, Sum *sum, const Value *v, uint64_t factor) {
  if (!factor) return;
  if (v->repeated) v = v->repeated;
  const UOp *node = v->node;
  int lanes = dtype_lanes(v->type);
  if (v->bits && lanes == 1) {
    sum->constant += factor * lane_number(v, 0);
  } else if (v->bits) {
    if (!sum->lanes) sum->lanes = SCRATCH(uint64_t, lanes);
    for (int lane = 0; lane < lanes; lane++) sum->lanes[lane] += factor * lane_number(v, lane);
  } else if (node && sum->splits < MAX_SPLITS && can_split(s, node)) {
    sum->splits++;
    const Value *second = value_of(s, node->src[node->source_count > 1]);
    uint64_t scale = node->op == OP_MUL   ? lane_number(second, 0)
                     : node->op == OP_SHL ? (uint64_t)1 << lane_number(second, 0)
                     : node->op == OP_NEG ? UINT64_MAX
                                          : 1;
    add_scaled(s, sum, value_of(s, node->src[0]), factor * scale);
    if (node->op == OP_ADD || node->op == OP_SUB)
      add_scaled(s, sum, second, node->op == OP_ADD ? factor : -factor);
  } else if (lanes == 1) {
    add_addend(s, sum, general_of(s, v), factor);
  } else {
    sum->is_irregular = true;
  }
}

static bool is_scale(uint64_t factor) { return factor <= 8 && is_power_of_two(factor); }

// `base` may be 0.
static Reg plus_scaled(Selector *s, Reg base, Reg reg, uint64_t factor) {
  if (base && is_scale(factor)) return plus_multiple(s, base, reg, (int)factor);
  Reg product = multiplied(s, reg, (int64_t)factor);
  return base ? general_op(s, GENERAL_ADD, product, base) : product;
}

static Stride *added_stride(Selector *s, Loop *loop, int32_t step, Reg origin) {
  Reg start = multiplied(s, loop->start, step);
  if (origin) start = general_op(s, GENERAL_ADD, origin, start);
  Stride *stride = &loop->strides[loop->stride_count++];
  *stride = (Stride){machine_counter(&s->machine, loop->block, start), step, origin};
  return stride;
}

// Finds or starts a multiple of the counter that the address can scale to `bytes` an iteration.
static bool index_by_stride(Selector *s, Loop *loop, int64_t bytes, int element, Address *address) {
  if (!bytes || bytes != (int32_t)bytes) return false;
  const Stride *found = NULL;
  int indices = 0;
  for (const Stride *each = loop->strides; each < loop->strides + loop->stride_count; each++) {
    indices += !each->origin;
    if (!each->origin && bytes % each->step == 0 && is_scale(bytes / each->step)) found = each;
  }
  if (!found && (indices == MAX_INDEX_STRIDES || loop->stride_count == MAX_STRIDES)) return false;
  if (!found) found = added_stride(s, loop, (int32_t)bytes / element, 0);
  address->index = found->reg;
  address->scale = (int)(bytes / found->step);
  return true;
}

// Returns 0 if the index is no stride, or there are too many.
static Reg advancing_pointer(Selector *s, Loop *loop, Address address) {
  const Register *base = machine_register(&s->machine, address.base);
  if (base->block >= loop->block || base->kind == REG_VARIABLE) return 0;
  int64_t step = 0;
  for (const Stride *each = loop->strides; each < loop->strides + loop->stride_count; each++) {
    if (each->reg == address.index) step = (int64_t)each->step * address.scale;
    if (each->origin == address.base && each->step == step) return each->reg;
  }
  if (!step || step != (int32_t)step || loop->stride_count == MAX_STRIDES) return 0;
  return added_stride(s, loop, (int32_t)step, address.base)->reg;
}

Address without_index(Selector *s, Address address) {
  if (!address.index) return address;
  Reg pointer = s->loops.count ? advancing_pointer(s, &LIST_LAST(s->loops), address) : 0;
  if (!pointer) pointer = plus_multiple(s, address.base, address.index, address.scale);
  return (Address){pointer, 0, 1, address.displacement};
}

static Address address_of(Selector *s, Reg pointer, const Sum *sum, int element) {
  Loop *loop = s->loops.count ? &LIST_LAST(s->loops) : NULL;
  Address address = {pointer, 0, element, 0};
  const Addend *next = sum->addends, *end = next + sum->count;
  for (; next < end && (!loop || next->block < loop->block); next++)
    address.base = plus_scaled(s, address.base, next->reg, next->factor * element);
  if (loop && end - next == 1 && next->reg == loop->strides[0].reg &&
      index_by_stride(s, loop, (int64_t)(next->factor * element), element, &address))
    return address;
  for (; next < end; next++) address.index = plus_scaled(s, address.index, next->reg, next->factor);
  return address;
}

Address displaced(Selector *s, Address address, int64_t bytes) {
  int64_t total = (int64_t)((uint64_t)bytes + (uint64_t)address.displacement);
  if (total > MAX_DISPLACEMENT || total < -MAX_DISPLACEMENT) {
    address.base = general_op(s, GENERAL_ADD, address.base, number(s, total));
    total = 0;
  }
  address.displacement = (int32_t)total;
  return address;
}

typedef enum { FALLING = -1, LEVEL, RISING, IRREGULAR } Trend; // by at most 1 from lane to lane

static Trend constant_trend(const Value *v) {
  bool rises = true, falls = true;
  for (int lane = 1; lane < dtype_lanes(v->type); lane++) {
    Wide step = (Wide)(int64_t)lane_number(v, lane) - (int64_t)lane_number(v, lane - 1);
    rises &= step == 0 || step == 1;
    falls &= step == 0 || step == -1;
  }
  return rises && falls ? LEVEL : rises ? RISING : falls ? FALLING : IRREGULAR;
}

static Trend reversed(Trend trend) { return trend == IRREGULAR ? trend : (Trend)-trend; }

// Each call takes one of `steps`, which so bounds the depth.
static Trend trend_of(const Selector *s, const UOp *node, int *steps) {
  const Value *v = value_of(s, node);
  if (v->repeated) return LEVEL;
  if (!dtype_is_signed(node->dtype) || --*steps < 0) return IRREGULAR;
  if (v->bits) return constant_trend(v);
  if (!op_is_elementwise(node->op) || !is_transparent(s, node)) return IRREGULAR;
  Trend first = trend_of(s, node->src[0], steps);
  if (first == IRREGULAR) return first;
  Trend second = node->source_count == 2 ? trend_of(s, node->src[1], steps) : LEVEL;
  if (node->op == OP_SUB) second = reversed(second);
  Trend either = first == LEVEL ? second : second == LEVEL ? first : IRREGULAR;
  switch (node->op) {
  case OP_MAX: return either;
  case OP_CAST:
  case OP_ADD:
  case OP_SUB: return bounds_prove_no_wrap(node) ? either : IRREGULAR;
  case OP_NEG: return bounds_prove_no_wrap(node) ? reversed(first) : IRREGULAR;
  case OP_SHR: return second == LEVEL ? first : IRREGULAR;
  case OP_XOR:
    return uop_min(node->src[1]) == -1 && uop_max(node->src[1]) == -1 ? reversed(first) : IRREGULAR;
  default: return IRREGULAR;
  }
}

bool leaves_no_gaps(const Selector *s, const UOp *offsets) {
  return trend_of(s, offsets, &(int){2 * MAX_SPLITS}) == RISING;
}

Place place_of(Selector *s, const UOp *index) {
  Value *offset = value_of(s, index->src[1]);
  Reg pointer = value_of(s, index->src[0])->general;
  int element = scalar_infos[dtype_scalar(index->dtype)].bytes, lanes = dtype_lanes(offset->type);
  Sum sum;
  sum.count = sum.splits = 0;
  sum.constant = 0;
  sum.lanes = NULL;
  sum.is_irregular = false;
  add_scaled(s, &sum, offset, 1);
  if (sum.is_irregular) return (Place){.address = {pointer, 0, element, 0}, .offsets = offset};
  Place place = {.address = displaced(s, address_of(s, pointer, &sum, element),
                                      (int64_t)(sum.constant * element))};
  if (lanes == 1) return place;
  int64_t *distance = SCRATCH(int64_t, lanes);
  for (int lane = 0; sum.lanes && lane < lanes; lane++)
    distance[lane] = (int64_t)(sum.lanes[lane] * element);
  place.distance = distance;
  return place;
}
