// Indices are evaluated at one arbitrary point, at which those that differ all but surely do. That
// counts what inlining would share, without making a node.
#include <math.h>

#include "base/hash.h"
#include "func/defaults.h"

enum { DIVISION_OPERATIONS = 4 };

static double reduced_trips(const Usage *usage, const Source *func, size_t at) {
  double trips = 1;
  for (uint32_t i = (uint32_t)func->loop_count; i < func->vars->source_count; i++)
    if (usage->var_sets[at] >> i & 1) trips *= usage->extents[i];
  return trips;
}

static double operations_of(const UOp *node, const Target *target) {
  if (op_is_transcendental(node->op))
    return target->is_gpu ? DIVISION_OPERATIONS : target_processor(target)->function_operations;
  bool divides = node->op == OP_IDIV || node->op == OP_MOD || node->op == OP_FDIV;
  return divides ? DIVISION_OPERATIONS : node->op != OP_CONST && node->op != OP_RANGE;
}

// Indices are nearly free, unless they come from what was read.
static double cost_of(const Usage *usages, const Pipeline *pipeline, size_t slot,
                      const Target *target) {
  const Usage *usage = &usages[slot];
  const Source *func = pipeline->members[slot].source;
  const Order *order = &usage->order;
  bool *is_data = SCRATCH(bool, order->count);
  for (size_t at = 0; at < order->count; at++) {
    const UOp *node = order->items[at];
    is_data[at] = at + 1 == order->count || (node->op == OP_READ && !reads_size(node));
    for (uint32_t i = 0; i < node->source_count; i++)
      is_data[at] |= is_data[order_position(order, node->src[i])];
  }
  double cost = 0;
  for (size_t at = order->count; at-- > 0;) {
    const UOp *node = order->items[at];
    if (!is_data[at]) continue;
    double own = operations_of(node, target);
    if (node->op == OP_READ) {
      size_t read = slot_read_by(pipeline, node);
      if (usages[read].reads == 1 && !member_is_stored(pipeline, read) &&
          pipeline->members[read].source->rank >= func->rank)
        own = MAX(own, usages[read].cost);
    } else {
      for (uint32_t i = 0; node->op != OP_RANGE && i < node->source_count; i++)
        is_data[order_position(order, node->src[i])] = true;
    }
    cost += own * reduced_trips(usage, func,
                                node->op == OP_REDUCE ? order_position(order, node->src[0]) : at);
  }
  return cost;
}

Usage *usages_new(Pipeline *pipeline, const Target *target) {
  Usage *usages = SCRATCH(Usage, pipeline->count);
  for (size_t slot = 0; slot < pipeline->count; slot++) {
    const Member *member = &pipeline->members[slot];
    if (!member->value || !member->is_needed) continue;
    const Source *func = member->source;
    Usage *usage = &usages[slot];
    usage->order = toposort(member->value);
    usage->var_sets = free_vars(&usage->order, func->vars);
    for (int i = 0; i < (int)func->vars->source_count; i++) {
      int axis = axis_of_loop(func, i);
      usage->extents[i] = (double)interval_length(
          axis < 0 ? span_of_var(pipeline, func->vars->src[i]) : member->region[axis]);
    }
    for (size_t at = 0; at < usage->order.count; at++) {
      const UOp *node = usage->order.items[at];
      if (node->op != OP_READ || reads_size(node)) continue;
      usages[slot_read_by(pipeline, node)].reads++;
      usage->loads = true;
    }
  }
  for (size_t slot = pipeline->count; slot-- > 0;)
    if (usages[slot].order.count) usages[slot].cost = cost_of(usages, pipeline, slot, target);
  return usages;
}

static Probe constant(Wide value) {
  return (Probe){(uint64_t)value, 1, (double)value, (double)value, false};
}

static void set_span(Probe *probe, double a, double b) {
  if (isnan(a) || isnan(b)) return;
  probe->low = MIN(a, b);
  probe->high = MAX(a, b);
}

// It finds a span only where codegen/nest/region.c would.
static Probe combined(const UOp *node, const Order *order, const Probe *probes) {
  Probe result = {hash_mix(node->op, node->dtype), 1, -INFINITY, INFINITY, node->op == OP_READ},
        of[2] = {{0}, {0}};
  if (node->op == OP_READ) result.hash = (uint64_t)source_read_by(node)->serial;
  for (uint32_t i = 0; i < node->source_count; i++) {
    Probe source = probes[order_position(order, node->src[i])];
    if (i < 2) of[i] = source;
    result.hash = hash_mix(result.hash, source.hash);
    result.runs = MAX(result.runs, source.runs);
    result.is_gathered |= source.is_gathered;
  }
  if (!dtype_is_int(node->dtype)) return result;
  Probe a = of[0], b = of[1];
  bool is_by_number = node->source_count == 2 && b.low == b.high;
  if (node->op == OP_CAST && dtype_is_int(node->src[0]->dtype)) return a;
  if (node->op == OP_ADD) {
    result.hash = a.hash + b.hash;
    set_span(&result, a.low + b.low, a.high + b.high);
  } else if (node->op == OP_MUL) {
    result.hash = a.hash * b.hash;
    if (is_by_number || a.low == a.high) set_span(&result, a.low * b.low, a.high * b.high);
  } else if (node->op == OP_MAX) {
    set_span(&result, MAX(a.low, b.low), MAX(a.high, b.high));
  } else if (node->op == OP_XOR && is_by_number && b.low == -1) {
    set_span(&result, -1 - a.low, -1 - a.high);
  } else if ((node->op == OP_IDIV || node->op == OP_SHR) && is_by_number && b.low > 0) {
    double divisor = node->op == OP_SHR ? (double)((uint64_t)1 << (int)MIN(b.low, 63)) : b.low;
    set_span(&result, a.low / divisor - 1, a.high / divisor);
  }
  return result;
}

static void add_use(Usage *read, const UOp *node, const Order *order, const Probe *probes,
                    Use use) {
  uintptr_t hash = hash_mix(probes[order_position(order, node)].hash, use.kernel) | 1;
  void *key = (void *)hash; // NOLINT(performance-no-int-to-ptr): nothing is read through it
  if (map_get(&read->hashes, key)) return;
  map_set(&read->hashes, key, read);
  use.indices = SCRATCH(Probe, node->source_count);
  for (uint32_t axis = 0; axis < node->source_count; axis++)
    use.indices[axis] = probes[order_position(order, node->src[axis])];
  LIST_PUSH(read->uses, use);
}

void usages_spread(Usage *usages, const Pipeline *pipeline, size_t slot, Use use) {
  const Usage *usage = &usages[slot];
  const Source *func = pipeline->members[slot].source;
  const Order *order = &usage->order;
  Probe *probes = SCRATCH(Probe, order->count);
  uint64_t hash = 0;
  for (int i = 0; i < func->loop_count; i++) hash = hash_mix(hash, use.indices[i].hash);
  for (size_t at = 0; at < order->count; at++) {
    const UOp *node = order->items[at];
    if (node->op == OP_RANGE) {
      int i = __builtin_ctzll(usage->var_sets[at]);
      probes[at] = i < func->loop_count
                       ? use.indices[i]
                       : (Probe){hash_mix(hash_mix(hash, slot), i), use.runs * usage->extents[i], 0,
                                 usage->extents[i] - 1, false};
    } else if (node->op == OP_CONST && dtype_is_int(node->dtype)) {
      probes[at] = constant(uop_min(node));
    } else if (node->op == OP_READ && reads_size(node)) {
      const Member *input = &pipeline->members[slot_read_by(pipeline, node)];
      probes[at] = constant(interval_length(input->region[arg_item(node->arg, 1).integer]));
    } else {
      probes[at] = combined(node, order, probes);
      if (node->op != OP_READ || !source_read_by(node)->value) continue;
      double trips = reduced_trips(usage, func, at);
      if (trips > 1) probes[at].runs = use.runs * trips;
      add_use(&usages[slot_read_by(pipeline, node)], node, order, probes,
              (Use){use.kernel, probes[at].runs, NULL});
    }
  }
}
