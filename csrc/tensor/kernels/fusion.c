// Fusion inlines a node into its readers unless that would repeat too much work.
//
// A use is one way of reading a node: from one kernel, through one chain of views. Uses are pushed
// from the outputs towards the inputs, and a node that gets a kernel starts again with one.
// All is decided once more if some choices rested on the cost of sums that are stored anyway, and
// again if a kernel is too bulky and has been cut into pieces.
#include <math.h>

#include "tensor/kernels/bulk.h"
#include "tensor/kernels/contraction.h"
#include "tensor/kernels/schedule.h"

enum { MAX_USES = 4, MOST_MASK_STEPS = 12 };
// Rough costs in simple operations, which rank ops alike everywhere. What a processor decides is
// how many of those it has to spare.
enum { GATHER_COST = 2, DIVISION_COST = 4, FUNCTION_COST = 16, REDUCTION_COST = 1 << 20 };

enum { LEAST_PACKING = 3, MOST_UNPACKING_COST = 24 };

// How a node's elements correspond to its kernel's outputs.
typedef enum { SAME_SHAPE, RESHAPED, UNRELATED } Correspondence;

typedef struct {
  uint64_t path;
  double times; // that each element is computed, on average
  size_t kernel;
  bool is_enclosed;  // inside a reduction or a mask
  bool is_terms;     // of a reduction, but for casts
  bool is_summed;    // inside a reduction of floats, and no other
  bool is_unpacking; // part of a product's operand that is far larger than what it is made from
  bool is_repeated;  // by a broadcast, since the nearest reduction
  Correspondence places;
} Use;

typedef struct {
  double cost;         // of an element, with all that could be inlined into it
  double stored_bytes; // that all of it is made from by simple ops; infinite if it is not
  Bulk bulk;           // of a kernel, whose reads include the nodes that are still undecided
  size_t last_reader;  // of a BUFFER: the position of a kernel, which comes after it
  int use_count;
  int mask_steps; // if it is a few simple ops on positions alone, how many
  Use uses[MAX_USES];
  const Processor *processor; // of a kernel
  bool is_kernel, is_held, is_temporary;
} Choice;

static bool is_free(UOp *base) { return base->op == OP_BUFFER || tensor_is_implicit(base); }

static double own_cost(UOp *node) {
  if (node->op == OP_REDUCE_AXIS) return REDUCTION_COST;
  if (op_is_transcendental(node->op) || node->op == OP_THREEFRY) return FUNCTION_COST;
  if (node->op == OP_FDIV || node->op == OP_IDIV || node->op == OP_MOD || node->op == OP_SQRT ||
      node->op == OP_RECIP)
    return DIVISION_COST;
  return node->op == OP_GATHER ? GATHER_COST : op_is_alu(node->op);
}

static double reads_per_element(UOp *source) {
  return (double)tensor_size(source) / (double)MAX(tensor_size(source->tensor->base), 1);
}

// Such a mask is never stored, since loops can skip what it hides only if they see how it is made.
static int steps_from_positions(const Order *order, const Choice *choices, UOp *node) {
  if (!op_is_elementwise(node->op) || !dtype_is_exact(node->dtype) || own_cost(node) > 1) return 0;
  int steps = 1;
  for (uint32_t i = 0; i < node->source_count; i++) {
    int more = choices[order_position(order, node->src[i]->tensor->base)].mask_steps;
    if (!more && !tensor_is_implicit(node->src[i])) return 0;
    steps += more;
  }
  return steps <= MOST_MASK_STEPS ? steps : 0;
}

// Of a base, the share that a view reads, but for broadcasts. Windows that overlap make it over 1.
static double share_read(UOp *source) {
  View view = tensor_view(source);
  double count = 1;
  for (int axis = 0; axis < view.rank; axis++)
    count *= size_is(view.strides[axis], 0) ? 1 : (double)size_max(view.shape[axis]);
  return count / (double)MAX(tensor_size(source->tensor->base), 1);
}

static double own_bytes(UOp *base) { return (double)tensor_size(base) * dtype_bytes(base->dtype); }

static double stored_bytes_of(const Order *order, const Choice *choices, UOp *node) {
  bool is_lookup = node->op == OP_GATHER || node->op == OP_AFTER; // of its indices' check
  if (!is_lookup && (!op_is_elementwise(node->op) || own_cost(node) > DIVISION_COST))
    return node->op == OP_REDUCE_AXIS ? own_bytes(node) : INFINITY;
  double pieces = 0, most = 0;
  for (uint32_t i = 0; i < node->source_count; i++) {
    UOp *base = node->src[i]->tensor->base;
    const Choice *source = &choices[order_position(order, base)];
    if (tensor_is_implicit(base)) continue;
    // Comparing one value with many, as one_hot() does, unpacks nothing.
    if (op_is_comparison(node->op) && reads_per_element(node->src[i]) >= 2) return INFINITY;
    bool is_stored = base->op == OP_BUFFER || op_is_stored(base->op) || source->is_kernel;
    double bytes =
        MIN(share_read(node->src[i]), 1) * (is_stored ? own_bytes(base) : source->stored_bytes);
    // The pieces of a cat add up. Other operands are often made from the same bytes.
    if (tracker_has_mask(node->src[i]->tensor->tracker))
      pieces += bytes;
    else
      most = MAX(most, bytes);
  }
  return pieces + most;
}

// Storing such an operand would cost more memory, and more time, than the product itself takes.
// Not so one that windows would unpack again for each tap.
static bool is_packed_operand(const Choice *choice, UOp *operand) {
  UOp *base = operand->tensor->base;
  int packing = choice->cost ? LEAST_PACKING : 2; // a cast alone costs nothing
  return !is_table(choice->stored_bytes, base) &&
         choice->stored_bytes * packing <= own_bytes(base) && choice->cost <= MOST_UNPACKING_COST &&
         share_read(operand) <= 1;
}

static void estimate_costs(const Order *order, Choice *choices) {
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    if (node != node->tensor->base || op_is_stored(node->op) || is_free(node)) continue;
    choices[at].mask_steps = steps_from_positions(order, choices, node);
    choices[at].stored_bytes = stored_bytes_of(order, choices, node);
    double cost = own_cost(node);
    for (uint32_t i = 0; i < node->source_count; i++) {
      // What is broadcast will be either stored or cheap.
      bool is_counted =
          reads_per_element(node->src[i]) < 2 && (i == 0 || node->src[i] != node->src[0]);
      if (is_counted) cost += choices[order_position(order, node->src[i]->tensor->base)].cost;
    }
    // Loops are cut where a mask of positions changes, so little of it is left to compute.
    bool is_spared = choices[at].is_kernel || choices[at].mask_steps;
    choices[at].cost = is_spared ? 0 : MIN(cost, REDUCTION_COST);
  }
}

static bool is_inside_sum(UOp *node, Use use) { return use.is_summed && is_inner_sum(node); }

// Returns whether it is new.
static bool add_use(Choice *choice, Use use) {
  for (int i = 0; i < choice->use_count; i++)
    if (choice->uses[i].path == use.path) return false;
  if (choice->use_count == MAX_USES)
    choice->is_kernel |= !use.is_unpacking && choice->cost;
  else
    choice->uses[choice->use_count++] = use;
  return true;
}

static bool has_sums(Bulk bulk) { return bulk.loops || bulk.products; }

static Bulk bulk_in_use(UOp *node, Use use, const Choice *choices) {
  return is_inside_sum(node, use) ? (Bulk){.nodes = 1}
                                  : own_bulk(node, choices[use.kernel].processor);
}

// For what cutting into pieces has left too bulky, as it may where pieces share their nodes.
static bool would_overfill(UOp *node, const Choice *choice, const Choice *choices) {
  for (int i = 0; i < choice->use_count; i++) {
    const Choice *kernel = &choices[choice->uses[i].kernel];
    Bulk with = kernel->bulk;
    add_bulk(&with, bulk_in_use(node, choice->uses[i], choices), choice->use_count);
    if (with.nodes > MOST_KERNEL_NODES ||
        with.reads + node->source_count > kernel->processor->most_operands ||
        (node->op == OP_REDUCE_AXIS && has_sums(kernel->bulk) && has_too_many_sums(with)))
      return true;
  }
  return false;
}

static bool needs_kernel(UOp *node, const Choice *choice, const Choice *choices) {
  double times = 0;
  for (int i = 0; i < choice->use_count; i++) {
    const Use *use = &choice->uses[i];
    const Choice *kernel = &choices[use->kernel];
    if (node->op == OP_REDUCE_AXIS && !is_inside_sum(node, *use) &&
        (use->is_enclosed || (use->is_repeated && kernel->processor->is_gpu)))
      return true;
    times += use->is_unpacking ? 0 : use->times;
  }
  // The bytes are stored instead, which products can then take four at a time.
  if (node->op == OP_CAST && dtype_is_int(node->dtype) && dtype_is_int(node->src[0]->dtype) &&
      dtype_bytes(node->src[0]->dtype) == 1)
    return false;
  // Each copy could take its terms in another order, and the node would have two values.
  if (tensor_is_order_dependent(node) && choice->use_count > 1) return true;
  // One value is hoisted out of the loops, however often it is read.
  if (tensor_size(node) == 1 && choice->cost < REDUCTION_COST) return false;
  return (times - 1) * choice->cost > choices[choice->uses[0].kernel].processor->spare_operations;
}

static Correspondence places_of_source(const UOp *node, Correspondence own, UOp *source) {
  bool keeps_places = op_is_elementwise(node->op) || node->op == OP_CONTIGUOUS;
  if (own != SAME_SHAPE || !keeps_places || !tensor_is_whole(source)) return UNRELATED;
  return source->tensor->tracker == source->tensor->base->tensor->tracker ? SAME_SHAPE : RESHAPED;
}

// Whether a scatter's values are some elementwise ops on inputs that cannot be its target's
// memory.
static bool has_foreign_values(UOp *scatter) {
  enum { MOST_NODES = 192 };
  UOp *target = scatter->src[0]->tensor->base, *found[MOST_NODES];
  found[0] = scatter->src[1]->tensor->base;
  for (uint32_t at = 0, count = 1; at < count; at++) {
    UOp *node = found[at];
    if (tensor_is_implicit(node)) continue;
    if (node->op == OP_BUFFER) {
      if (node == target || (target->op != OP_BUFFER && tensor_size(node) == tensor_size(target)))
        return false;
      continue;
    }
    if (!op_is_elementwise(node->op) || count + node->source_count > MOST_NODES) return false;
    for (uint32_t i = 0, seen; i < node->source_count; i++) {
      found[count] = node->src[i]->tensor->base;
      for (seen = 0; found[seen] != found[count];) seen++;
      count += seen == count;
    }
  }
  return true;
}

static void push_uses(const Order *order, Choice *choices, UOp *node, Use use) {
  Bulk *bulk = &choices[use.kernel].bulk;
  add_bulk(bulk, bulk_in_use(node, use, choices), 1);
  if (node->op == OP_REDUCE_AXIS || node->op == OP_SCAN || node->op == OP_SCATTER) {
    use.path = hash_mix(use.path, node->object.hash);
    use.is_summed = !use.is_enclosed && node->op == OP_REDUCE_AXIS && dtype_is_float(node->dtype);
    use.is_enclosed = true;
    use.is_repeated = false;
  }
  for (uint32_t i = 0; i < node->source_count; i++) {
    const TensorInfo *source = node->src[i]->tensor;
    if (source->base->op == OP_BUFFER) {
      Choice *buffer = &choices[order_position(order, source->base)];
      bulk->reads += buffer->last_reader != use.kernel;
      buffer->last_reader = use.kernel;
    }
    if (is_free(source->base) || choices[order_position(order, source->base)].mask_steps) continue;
    Use inner = use;
    inner.places = places_of_source(node, use.places, node->src[i]);
    if (source->tracker != source->base->tensor->tracker) {
      inner.path = hash_mix(use.path, source->tracker->object.hash);
      inner.times *= reads_per_element(node->src[i]);
      inner.is_enclosed |= tracker_has_mask(source->tracker);
      inner.is_repeated |= reads_per_element(node->src[i]) >= 2;
    }
    if (node->op == OP_GATHER && i == 0) {
      inner.path = hash_mix(inner.path, node->object.hash);
      inner.times *= (double)tensor_size(node) / (double)MAX(tensor_size(node->src[0]), 1);
      inner.is_enclosed = true;
    }
    Choice *choice = &choices[order_position(order, source->base)];
    inner.is_unpacking = source->base->op != OP_REDUCE_AXIS &&
                         (use.is_unpacking || (use.is_terms && node->op == OP_MUL &&
                                               is_packed_operand(choice, node->src[i])));
    inner.is_terms = node->op == OP_REDUCE_AXIS || (use.is_terms && op_is_cast(node->op));
    bulk->reads += add_use(choice, inner);
    // Values that were computed from the target as it is written would force a copy of it.
    choice->is_kernel |=
        node->op == OP_SCATTER && i < 2 &&
        (i == 0 || (tensor_size(node->src[1]) < tensor_size(node) && !has_foreign_values(node)));
  }
}

typedef struct {
  const Order *order;
  Choice *choices;
  bool *is_stored; // for each node: whatever else is decided
  UOp *const *held;
  size_t held_count;
  ProcessorOf *processor_of;
} Fusion;

static void start_afresh(const Fusion *fusion) {
  for (size_t at = 0; at < fusion->order->count; at++)
    fusion->choices[at] = (Choice){.is_kernel = fusion->is_stored[at]};
  for (size_t i = 0; i < fusion->held_count; i++)
    fusion->choices[order_position(fusion->order, fusion->held[i])].is_held = true;
  estimate_costs(fusion->order, fusion->choices);
}

// Returns what choose_kernels() does.
static Map decide(const Fusion *fusion, bool is_last) {
  const Order *order = fusion->order;
  Choice *choices = fusion->choices;
  start_afresh(fusion);
  Map kernels = {0};
  for (size_t at = order->count; at-- > 0;) {
    UOp *node = order->items[at];
    Choice *choice = &choices[at];
    choice->is_kernel |=
        choice->is_held && (choice->use_count != 1 || choice->uses[0].places == UNRELATED);
    if (!choice->is_kernel && !choice->use_count) continue;
    if (choice->is_kernel || op_is_stored(node->op) || needs_kernel(node, choice, choices) ||
        (is_last && would_overfill(node, choice, choices))) {
      map_set(&kernels, node, node);
      choice->is_temporary = choice->use_count == 1 && !choice->is_held && is_large_temporary(node);
      if (choice->is_temporary) choices[choice->uses[0].kernel].bulk.temporaries++;
      choice->use_count = 1;
      choice->processor = fusion->processor_of(arg_box(node->tensor->device));
      choice->uses[0] = (Use){.path = hash_mix(at, 0), 1, at};
    } else if (choice->is_held) {
      map_set(&kernels, node, order->items[choice->uses[0].kernel]);
    } else {
      for (int i = 0; i < choice->use_count; i++) choices[choice->uses[i].kernel].bulk.reads--;
    }
    for (int i = 0; !tensor_is_generated(node) && i < choice->use_count; i++)
      push_uses(order, choices, node, choice->uses[i]);
  }
  return kernels;
}

// A kernel with a sum in it has a place of its own, whatever becomes of the values made from it.
// Returns whether any of those was stored for the sum's cost.
static bool keep_sums_stored(const Order *order, const Choice *choices, bool *is_stored) {
  bool was_misled = false;
  for (size_t at = 0; at < order->count; at++) {
    const Choice *choice = &choices[at];
    is_stored[at] |= has_sums(choice->bulk);
    was_misled |= choice->processor && !is_stored[at] && choice->cost >= REDUCTION_COST;
  }
  return was_misled;
}

// Returns whether any kernel was too bulky.
static bool keep_pieces_stored(const Order *order, const Choice *choices, bool *is_stored) {
  size_t at = 0;
  while (at < order->count && !(choices[at].processor && is_too_bulky(choices[at].bulk))) at++;
  if (at == order->count) return false;
  Piece *pieces = SCRATCH(Piece, order->count);
  for (at = 0; at < order->count; at++) {
    const Choice *choice = &choices[at];
    pieces[at].is_stored = choice->processor || order->items[at]->op == OP_BUFFER;
    pieces[at].is_temporary = choice->is_temporary;
    for (int i = 0; !tensor_is_generated(order->items[at]) && i < choice->use_count; i++) {
      const Choice *kernel = &choices[choice->uses[i].kernel];
      if (!is_too_bulky(kernel->bulk)) continue;
      pieces[at].processor = kernel->processor;
      pieces[at].copies++;
    }
  }
  cut_into_pieces(order, pieces);
  for (at = 0; at < order->count; at++) is_stored[at] |= pieces[at].is_cut;
  return true;
}

Map choose_kernels(const Order *order, UOp *const *roots, size_t count, size_t held,
                   ProcessorOf *processor_of) {
  Fusion fusion = {order,
                   SCRATCH(Choice, order->count),
                   SCRATCH(bool, order->count),
                   roots + count - held,
                   held,
                   processor_of};
  for (size_t i = 0; i < count - held; i++)
    fusion.is_stored[order_position(order, roots[i])] = true;
  Map kernels = decide(&fusion, false);
  if (keep_sums_stored(order, fusion.choices, fusion.is_stored)) kernels = decide(&fusion, false);
  if (keep_pieces_stored(order, fusion.choices, fusion.is_stored)) kernels = decide(&fusion, true);
  return kernels;
}
