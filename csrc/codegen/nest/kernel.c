#include "codegen/nest/kernel.h"

#include "codegen/lower/scan.h"
#include "codegen/math/expand.h"
#include "codegen/nest/atomics.h"
#include "codegen/nest/chain.h"
#include "codegen/nest/compute_at.h"
#include "codegen/nest/dots.h"
#include "codegen/nest/index_width.h"
#include "codegen/nest/loopify.h"
#include "codegen/nest/masks.h"
#include "codegen/nest/tiles.h"
#include "codegen/nest/work_groups.h"
#include "ir/build.h"

const char *const opt_names[OPT_COUNT] = {
#define X(name) #name,
    FOR_ALL_OPTS(X)
#undef X
};

static void add_axes(Kernel *kernel, UOp *owner) {
  for (uint32_t i = 1; i < owner->source_count; i++) {
    UOp *range = owner->src[i];
    if (range->op == OP_RANGE)
      LIST_PUSH(kernel->axes, (Axis){.range = range,
                                     .owner = owner,
                                     .length = size_normalised(range->src[1]),
                                     .step = 1});
  }
}

static bool is_range(const UOp *node) { return node->op == OP_RANGE; }

// A loop is not ordered just because the length of an ordered one depends on it.
static void mark_ordered(Kernel *kernel, UOp *ordered) {
  Order order = {0};
  order_extend(&order, ordered, is_range);
  for (size_t a = 0; a < kernel->output_count; a++)
    kernel->axes.items[a].is_ordered |=
        map_get(&order.positions, kernel->axes.items[a].range) != NULL;
  kernel->has_order = true;
}

Stage producer_of(UOp *nest, const Target *target) {
  return (Stage){kernel_of_nest(nest, target), .memory = nest_store(nest)->src[0]->src[0]};
}

// Without the instructions, a product of matrices would take each word apart at every use.
static bool may_gain_from_dots(const Kernel *kernel) {
  const Target *target = kernel->target;
  Product product;
  if (!target->expansions || kernel->axes.count <= kernel->output_count) return false;
  return !is_expanded(OP_SDOT, target->expansions) || !product_of(kernel, &product) ||
         MIN(size_max(product.sides[0].length), size_max(product.sides[1].length)) < 2;
}

Kernel *kernel_new(UOp *ast, const Target *target) {
  UOpList nests = loopify(ast, target);
  if (nests.count == 1) nests.items[0] = with_atomic_scatter(ast, nests.items[0], target);
  Kernel *kernel = kernel_of_nest(LIST_LAST(nests), target);
  if (nests.count == 1 && may_gain_from_dots(kernel) &&
      (nests.items[0] = with_dot_products(ast, kernel->nest, &kernel->nodes, target)) !=
          kernel->nest)
    kernel = kernel_of_nest(nests.items[0], target);
  if (nests.count == 1 && kernel->axes.count && kernel->axes.items->range->dtype == DT_INT64 &&
      (target->is_gpu || has_masks(kernel))) {
    narrow_indices(nests.items, 1);
    kernel = kernel_of_nest(nests.items[0], target);
  }
  for (UOp **nest = nests.items; nest < &LIST_LAST(nests); nest++)
    LIST_PUSH(kernel->producers, producer_of(*nest, target));
  for (Stage *at = kernel->producers.items; at < kernel->producers.items + kernel->producers.count;
       at++)
    for (uint32_t i = 1; i < ast->source_count; i++)
      at->is_output |= ast->src[i]->src[0] == at->memory;
  return kernel;
}

Kernel *kernel_of_nest(UOp *nest, const Target *target) {
  Kernel *kernel = SCRATCH(Kernel, 1);
  kernel->target = target;
  kernel->nest = nest;
  for (int i = 0; i < 3; i++) kernel->threads[i] = 1, kernel->groups[i] = arg_int(1);
  kernel->nodes = toposort(kernel->nest);
  if (kernel->nest->op == OP_END) add_axes(kernel, kernel->nest);
  kernel->output_count = kernel->axes.count;
  for (size_t at = 0; at < kernel->nodes.count; at++) {
    UOp *node = kernel->nodes.items[at];
    if (node->op == OP_REDUCE) add_axes(kernel, node);
    if (asks_for_order(node)) mark_ordered(kernel, node);
  }
  return kernel;
}

Size axis_iterations(const Axis *axis) {
  Size length = axis->padding
                    ? size_mul(size_ceil_div(axis->length, axis->padding), arg_int(axis->padding))
                    : axis->length;
  return axis->step == 1 ? length : size_ceil_div(length, axis->step);
}

Wide axis_share(const Axis *axis) {
  Size count = axis_iterations(axis);
  if (!axis->group_iterations) return size_max(count);
  return MAX(axis->group_iterations,
             size_is_known(count) ? 1 : ceil_div(size_max(count), axis->most_groups));
}

const Part *axis_part(const Axis *axis, PartKind kind) {
  for (int i = 0; i < axis->part_count; i++)
    if (axis->parts[i].kind == kind) return &axis->parts[i];
  return NULL;
}

static void require(bool condition, Opt opt, const char *reason) {
  if (!condition)
    fail(ERROR_KERNEL_OPT, "cannot apply %s to axis %lld with amount %lld: %s", opt_names[opt.kind],
         (long long)opt.axis, (long long)opt.amount, reason);
}

typedef struct {
  int64_t count, product;
} PartTotals;

static PartTotals total_parts(const Kernel *kernel, PartKind kind, const Axis *near) {
  PartTotals totals = {0, 1};
  for (size_t a = 0; a < kernel->axes.count; a++) {
    const Axis *axis = &kernel->axes.items[a];
    // Separate reductions do not multiply one another's code.
    if (near && a >= kernel->output_count && near->owner != kernel->nest &&
        axis->owner != near->owner)
      continue;
    for (int i = 0; i < axis->part_count; i++) {
      totals.count += axis->parts[i].kind == kind;
      if (axis->parts[i].kind == kind)
        totals.product = MIN(totals.product * axis->parts[i].length, INT32_MAX);
    }
  }
  return totals;
}

bool axis_reads(const Kernel *kernel, const Axis *reader, const Axis *axis) {
  if (reader->owner == kernel->nest) return reader->owner == axis->owner;
  Order order = toposort(reader->owner);
  return map_get(&order.positions, axis->range) &&
         (axis->owner == reader->owner || !map_get(&order.positions, axis->owner));
}

bool kernel_can_vectorize(const Kernel *kernel, const Axis *axis) {
  for (size_t a = 0; a < kernel->axes.count; a++) {
    const Axis *other = &kernel->axes.items[a];
    if (axis_part(other, PART_VECTOR) && axes_meet(kernel, axis, other)) return false;
  }
  return kernel->target->vector_bytes && !axis->is_ordered;
}

bool kernel_packs(const Kernel *kernel) {
  for (size_t a = 0; a < kernel->output_count; a++)
    if (kernel->axes.items[a].is_packed) return true;
  return false;
}

static void split(Kernel *kernel, Axis *axis, Opt opt, PartKind kind) {
  Size iterations = axis_iterations(axis);
  require(opt.amount || size_is_known(iterations), opt, "the axis has no fixed length");
  int64_t length = opt.amount ? opt.amount : iterations.integer;
  require(length > 1 && length <= INT16_MAX, opt, "the amount must be between 2 and 32767");
  require(length <= size_max(iterations) || kind == PART_VECTOR, opt,
          "the axis is shorter than that");
  require(axis->part_count < MAX_PARTS && !axis->group_iterations, opt,
          "the axis cannot be split again");
  require(!kernel_packs(kernel), opt, "STAGE must come after all splits");
  PartTotals totals = total_parts(kernel, kind, kind == PART_UNROLL ? axis : NULL);
  if (kind == PART_UNROLL)
    require(totals.product * length <= MAX_UNROLL, opt, "the kernel would be unrolled too far");
  if (kind == PART_VECTOR) {
    require(is_power_of_two(length) && length <= MAX_VECTOR_LANES, opt,
            "lanes must be a power of two, at most 64");
    require(kernel_can_vectorize(kernel, axis), opt, "a value can have lanes along only one axis");
  }
  int dimension = NO_DIMENSION;
  if (kind == PART_LOCAL) {
    require(kernel->target->has_local, opt, "the device has no work groups");
    dimension = thread_dimension_for(kernel, axis, length);
    require(dimension != NO_DIMENSION, opt, "the work group would be too large");
    require(opt.kind != OPT_GROUP || kernel_can_group(kernel, axis), opt,
            "the reduction is inside another");
    kernel->threads[dimension] = length;
  }
  Part *part = &axis->parts[axis->part_count++];
  *part = (Part){kind, length, part->place, dimension};
  axis->step *= length;
}

static void place_in_launch(Kernel *kernel, Axis *axis, Opt opt, Size groups) {
  int dimension = group_dimension_for(kernel, axis, groups);
  require(dimension != NO_DIMENSION, opt, "there would be too many work groups");
  axis->most_groups = kernel->target->global_max[dimension];
  axis->group_dimension = dimension;
  axis->group_weight = kernel->groups[dimension].integer;
  kernel->groups[dimension] = size_mul(kernel->groups[dimension], groups);
}

static void bind_to_groups(Kernel *kernel, Axis *axis, Opt opt) {
  size_t bound = 0;
  for (size_t a = 0; a < kernel->output_count; a++)
    bound += kernel->axes.items[a].group_iterations != 0;
  require((bound < 3 || kernel->target->has_local) && !axis->group_iterations, opt,
          "each of at most three axes can be bound once");
  Wide most = MAX(size_max(axis_iterations(axis)), 1);
  int64_t iterations = (int64_t)(opt.amount ? MIN(opt.amount, most) : most);
  const int64_t *limits = kernel->target->global_max;
  axis->most_groups = MAX(MIN(MIN(limits[0], limits[1]), limits[2]), 1);
  if (kernel->target->has_local)
    place_in_launch(kernel, axis, opt, size_ceil_div(axis_iterations(axis), iterations));
  else
    require(ceil_div(most, iterations) <= limits[bound] || !size_is_known(axis->length), opt,
            "there would be too many work groups");
  axis->group_iterations = iterations;
}

bool kernel_can_pack(const Kernel *kernel) {
  size_t *enclosed = SCRATCH(size_t, kernel->nodes.count), reductions = 0;
  for (size_t at = 0; at < kernel->nodes.count; at++) {
    const UOp *node = kernel->nodes.items[at];
    for (uint32_t i = 0; i < node->source_count; i++)
      enclosed[at] |= enclosed[order_position(&kernel->nodes, node->src[i])];
    if (node->op != OP_REDUCE) continue;
    if (enclosed[at]) return false;
    enclosed[at] = ++reductions;
  }
  return reductions && !kernel->has_order;
}

bool kernel_pack_fits(const Kernel *kernel, const Axis *axis) {
  double outputs = 1, steps = 0, product = 1;
  for (const Axis *other = kernel->axes.items; other < kernel->axes.items + kernel->axes.count;
       other++) {
    double iterations = (double)axis_share(other);
    if (other->owner == kernel->nest) {
      if (other != axis) outputs *= (double)other->step * (other > axis ? iterations : 1);
      continue;
    }
    product = other > kernel->axes.items && other[-1].owner == other->owner ? product * iterations
                                                                            : iterations;
    steps = MAX(steps, product);
  }
  return outputs * steps <= MAX_PACKED_ELEMENTS;
}

static void pack(Kernel *kernel, Axis *axis, Opt opt) {
  require(!axis->is_packed && !total_parts(kernel, PART_LOCAL, NULL).count, opt,
          "the axis is already staged, or the kernel uses work groups");
  require(kernel_can_pack(kernel), opt,
          "the kernel must have a reduction, none inside another, and no axis that runs in order");
  require(opt.amount <= MAX_PACKED_AT_ONCE, opt, "the amount must be at most 16");
  for (size_t a = kernel->output_count; a < kernel->axes.count; a++)
    require(kernel->axes.items[a].step == 1 && !kernel->axes.items[a].padding, opt,
            "the reduced axes must be whole");
  require(kernel_pack_fits(kernel, axis), opt, "the copy would be too large");
  axis->is_packed = true;
  axis->packed_at_once = opt.amount;
}

// UPCAST means lanes where they come free, as users of that name expect.
static PartKind upcast_kind(const Kernel *kernel, const Axis *axis, Opt opt) {
  bool is_innermost =
      axis->range == kernel->nest->src[kernel->nest->source_count - 1] && !axis->part_count;
  bool fits =
      is_power_of_two(opt.amount) && opt.amount <= MIN(MAX_VECTOR_LANES, size_max(axis->length));
  return is_innermost && fits && kernel_can_vectorize(kernel, axis) ? PART_VECTOR : PART_UNROLL;
}

static void tile(Kernel *kernel, Opt opt) {
  const char *reason = why_not_tiled(kernel, opt);
  require(!reason, opt, reason);
  require(!kernel->applied.count, opt, "it must be the only transform");
  kernel->is_tiled = true;
}

UOp *kernel_tiles(const Kernel *kernel) {
  return kernel->chain ? build_chain_tiles(kernel->chain, kernel->tiling) : build_tiles(kernel);
}

static const char *fused_name(const Kernel *kernel) {
  return kernel->name
             ? kernel->name
             : format_string("%s_fused%zu", kernel_name(kernel), kernel->producers.count + 1);
}

// Returns false if the transform is no tiling, or the kernel no chain.
static bool tile_chain(Kernel *kernel, Opt opt) {
  const ProductChain *chain = opt.kind == OPT_TC || opt.kind == OPT_TILE ? chain_of(kernel) : NULL;
  if (!chain || opt.stage) return false;
  const char *reason = why_chain_not_tiled(chain, opt);
  require(!reason, opt, reason);
  kernel->name = fused_name(kernel);
  kernel->operations = kernel_operations(kernel);
  kernel->producers.count = 0;
  kernel->is_tiled = true;
  kernel->chain = chain;
  kernel->tiling = opt;
  return true;
}

static void place_producers(Kernel *kernel, Opt opt) {
  require(kernel->producers.count, opt, "the kernel has no producer that lacks a place");
  require(opt.axis >= -1 && opt.axis < (int64_t)kernel->output_count, opt, "there is no such axis");
  require(opt.amount >= 0, opt, "the amount is negative");
  const char *name = fused_name(kernel);
  const char *reason = compute_at(kernel, opt);
  require(!reason, opt, reason);
  if (kernel->stages.count) kernel->name = name;
}

void kernel_place_producers(Kernel *kernel) {
  if (!kernel->producers.count) return;
  Opt opt = default_placement(kernel);
  if (!tile_chain(kernel, opt)) place_producers(kernel, opt);
}

static void transform_axis(Kernel *kernel, Opt opt) {
  size_t first = counts_reduced_axes(opt.kind) ? kernel->output_count : 0;
  size_t end = counts_reduced_axes(opt.kind) || opt.kind == OPT_PADTO || opt.kind == OPT_VECTOR
                   ? kernel->axes.count
                   : kernel->output_count;
  require(opt.axis >= 0 && (size_t)opt.axis < end - first, opt, "there is no such axis");
  require(opt.amount >= 0, opt, "the amount is negative");
  Axis *axis = &kernel->axes.items[first + opt.axis];
  require(!axis->is_ordered || (opt.kind == OPT_LOCAL && kernel_can_share_scan(kernel, axis)), opt,
          "the axis must run in order");
  switch (opt.kind) {
  case OPT_UPCAST: split(kernel, axis, opt, upcast_kind(kernel, axis, opt)); break;
  case OPT_UNROLL: split(kernel, axis, opt, PART_UNROLL); break;
  case OPT_VECTOR: split(kernel, axis, opt, PART_VECTOR); break;
  case OPT_LOCAL:
  case OPT_GROUP: split(kernel, axis, opt, PART_LOCAL); break;
  case OPT_THREAD: bind_to_groups(kernel, axis, opt); break;
  case OPT_STAGE: pack(kernel, axis, opt); break;
  case OPT_PREFETCH:
    require(!kernel->target->is_gpu, opt, "it is for processors");
    require(opt.amount <= MAX_BYTES_AHEAD, opt, "the amount must be at most 1 MiB");
    axis->bytes_ahead = opt.amount;
    break;
  case OPT_PADTO:
    require(opt.amount > 1 && opt.amount <= INT16_MAX, opt,
            "the amount must be between 2 and 32767");
    require(!axis->padding && !axis->group_iterations && !kernel_packs(kernel), opt,
            "the axis is already padded, bound or staged");
    axis->padding = opt.amount;
    break;
  default: {
    require((size_t)opt.amount < kernel->output_count && opt.amount != opt.axis, opt,
            "the amount must be another output axis");
    Axis other = kernel->axes.items[opt.amount];
    require(!other.is_ordered, opt, "the other axis must run in order");
    require(!kernel_packs(kernel), opt, "STAGE must come after all swaps");
    kernel->axes.items[opt.amount] = *axis;
    *axis = other;
  }
  }
}

void kernel_apply(Kernel *kernel, Opt opt) {
  if (tile_chain(kernel, opt)) {
    LIST_PUSH(kernel->applied, opt);
    return;
  }
  if (opt.kind != OPT_COMPUTE_AT) kernel_place_producers(kernel);
  require(opt.stage >= 0 && (size_t)opt.stage <= kernel->stages.count, opt,
          "there is no such stage");
  Kernel *edited = opt.stage ? kernel->stages.items[opt.stage - 1].kernel : kernel;
  require(!edited->is_tiled, opt, "the kernel is tiled already");
  require(!edited->stages.count || opt.kind == OPT_THREAD || opt.kind == OPT_COMPUTE_AT, opt,
          "the loops around stages take only THREAD, so name a stage");
  if (opt.kind == OPT_COMPUTE_AT)
    place_producers(edited, opt);
  else
    (opt.kind == OPT_TC || opt.kind == OPT_TILE ? tile : transform_axis)(edited, opt);
  LIST_PUSH(kernel->applied, opt);
}

const char *kernel_name(const Kernel *kernel) {
  if (kernel->name) return kernel->name;
  Text name = {0};
  text_char(&name, kernel->axes.count > kernel->output_count ? 'r' : 'E');
  for (size_t a = 0; a < MIN(kernel->axes.count, 8); a++) {
    text_char(&name, '_');
    text_int(&name, size_max(kernel->axes.items[a].length));
  }
  return text_string(&name);
}

double kernel_operations(const Kernel *kernel) {
  if (kernel->stages.count || kernel->chain) return kernel->operations;
  // Walking from the stores, each node takes the most that any of its readers needs.
  double *times = SCRATCH(double, kernel->nodes.count), total = 0;
  times[kernel->nodes.count - 1] = 1;
  for (size_t at = kernel->nodes.count; at-- > 0;) {
    const UOp *node = kernel->nodes.items[at];
    double each = times[at];
    for (uint32_t i = 1; is_closer(node) && i < node->source_count; i++)
      each *= (double)(int64_t)(uop_max(node->src[i]) + 1);
    if (op_is_alu(node->op) || node->op == OP_REDUCE) total += each;
    for (uint32_t i = 0; node->op != OP_INDEX && i < node->source_count; i++) {
      double *source = &times[order_position(&kernel->nodes, node->src[i])];
      *source = MAX(*source, each);
    }
  }
  for (size_t i = 0; i < kernel->producers.count; i++)
    total += kernel_operations(kernel->producers.items[i].kernel);
  return total;
}
