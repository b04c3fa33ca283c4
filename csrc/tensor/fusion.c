// Fusion inlines a node into its readers unless that would repeat too much work.
//
// A use is one way of reading a node: from one kernel, through one chain of views. Uses are pushed
// from the outputs towards the inputs, and a node that gets a kernel starts again with one.
//
// On a GPU, what is computed once for each row of a kernel's output stays in that kernel, although
// the whole row reads it: a work group takes the row, so a softmax or a norm is one kernel.
#include "tensor/schedule.h"

enum {
  MAX_USES = 4,
  MAX_KERNEL_NODES = 1024,
  GPU_MOST_OPERANDS = 112, // OpenCL promises room for 128 arguments, and some are variables
  SPARE_COST = 8,          // repeated simple ops for each element that are cheaper than storing it
  GPU_SPARE_COST = 48,
  REDUCTION_COST = 1 << 20,
  SHORT_FOLD = 8,
  PRODUCT_REUSE = 16,
  SHORTEST_ROW = 32,
  LONGEST_ROW = 1 << 15,
};

// How a node's elements correspond to its kernel's outputs.
typedef enum { SAME_SHAPE, RESHAPED, UNRELATED } Correspondence;

typedef struct {
  uint64_t path;
  double times; // that each element is computed, on average
  size_t kernel;
  bool is_enclosed; // inside a reduction or a mask
  bool is_repeated; // by a broadcast, since the nearest reduction
  // Cut into this many equal runs, the node and the kernel's output have each run read only its
  // counterpart. 0 if that is not known, or not of use.
  int64_t rows;
  Correspondence places;
} Use;

typedef struct {
  double cost; // of an element, with all that could be inlined into it
  size_t kernel_nodes;
  size_t operands;    // of a kernel: at least its buffers and the nodes that are still undecided
  size_t last_reader; // of a BUFFER: the position of a kernel, which comes after it
  int use_count;
  Use uses[MAX_USES];
  bool is_kernel, is_held, is_on_gpu, has_reduction, has_product;
} Plan;

static bool is_free(UOp *base) { return base->op == OP_BUFFER || tensor_is_implicit(base); }

// A sum of a few gathered values, as the gradient of windows is along each axis. It costs no more
// than a few adds, so it can go inside another.
static bool is_short_fold(UOp *node) {
  return node->op == OP_REDUCE_AXIS && node->src[0]->tensor->base->op == OP_GATHER &&
         tensor_size(node->src[0]) <= SHORT_FOLD * tensor_size(node);
}

static double own_cost(UOp *node) {
  if (node->op == OP_REDUCE_AXIS) return is_short_fold(node) ? SHORT_FOLD : REDUCTION_COST;
  if (op_is_transcendental(node->op) || node->op == OP_THREEFRY) return 16;
  if (node->op == OP_FDIV || node->op == OP_IDIV || node->op == OP_MOD || node->op == OP_SQRT ||
      node->op == OP_RECIP)
    return 4;
  return node->op == OP_GATHER ? 2 : op_is_alu(node->op);
}

static double reads_per_element(UOp *source) {
  return (double)tensor_size(source) / (double)MAX(tensor_size(source->tensor->base), 1);
}

static void estimate_costs(const Order *order, Plan *plans) {
  for (size_t at = 0; at < order->count; at++) {
    UOp *node = order->items[at];
    if (node != node->tensor->base || op_is_stored(node->op) || is_free(node)) continue;
    double cost = own_cost(node);
    for (uint32_t i = 0; i < node->source_count; i++) {
      // What is broadcast will be either stored or cheap.
      bool is_counted = !is_short_fold(node) && reads_per_element(node->src[i]) < 2 &&
                        (i == 0 || node->src[i] != node->src[0]);
      if (is_counted) cost += plans[order_position(order, node->src[i]->tensor->base)].cost;
    }
    plans[at].cost = MIN(cost, REDUCTION_COST);
  }
}

// Returns whether it is new.
static bool add_use(Plan *plan, Use use) {
  for (int i = 0; i < plan->use_count; i++)
    if (plan->uses[i].path == use.path) return false;
  if (plan->use_count == MAX_USES)
    plan->is_kernel = true;
  else
    plan->uses[plan->use_count++] = use;
  return true;
}

static int64_t rows_through_view(const TensorInfo *source, int64_t rows) {
  View view = tracker_view(source->tracker);
  if (source->tracker->count > 1 || view.mask || !tracker_is_known(source->tracker)) return 0;
  int64_t run = 1;
  for (int axis = view.rank; axis-- > 0;) {
    if (size_is(view.shape[axis], 1) || (run == 1 && size_is(view.strides[axis], 0))) continue;
    if (!size_is(view.strides[axis], run)) return 0;
    run *= view.shape[axis].integer;
  }
  return run == tensor_size(source->base) ? (int64_t)gcd(rows, run) : 0;
}

static bool reduces_last_axes(UOp *node) {
  if (node->op != OP_REDUCE_AXIS) return false;
  View view = tensor_view(node->src[0]);
  uint32_t axes = reduced_axes(node, view.rank);
  for (int axis = 0; axis < view.rank; axis++)
    if (!(axes >> axis & 1) && axes & ((1u << axis) - 1) && !size_is(view.shape[axis], 1))
      return false;
  return true;
}

static bool is_once_a_row(const Order *order, UOp *node, const Plan *plan) {
  int64_t rows = tensor_size(node);
  bool is_repeated = false;
  for (int i = 0; i < plan->use_count; i++) {
    if (!rows || plan->uses[i].rows != rows || plan->uses[i].kernel != plan->uses[0].kernel)
      return false;
    is_repeated |= plan->uses[i].is_repeated;
  }
  if (!is_repeated || plan->cost < REDUCTION_COST) return false;
  if (node->op != OP_REDUCE_AXIS) return true;
  int64_t terms = tensor_size(node->src[0]);
  return reduces_last_axes(node) && terms / rows >= SHORTEST_ROW && terms / rows <= LONGEST_ROW &&
         tensor_size(order->items[plan->uses[0].kernel]) <= terms;
}

// A sum of products in which each factor serves many outputs, as in a matrix product.
static bool is_product(UOp *node) {
  UOp *terms = node->op == OP_REDUCE_AXIS ? node->src[0]->tensor->base : NULL;
  return terms && terms->op == OP_MUL && reads_per_element(terms->src[0]) >= PRODUCT_REUSE &&
         reads_per_element(terms->src[1]) >= PRODUCT_REUSE;
}

// A GPU can tile a product only if that is its kernel's one reduction.
static bool would_spoil_tiles(UOp *node, const Plan *kernel) {
  return kernel->is_on_gpu && node->op == OP_REDUCE_AXIS &&
         (kernel->has_product || (kernel->has_reduction && is_product(node)));
}

static bool needs_kernel(UOp *node, const Plan *plan, const Plan *plans, bool is_hoisted) {
  double times = 0;
  for (int i = 0; i < plan->use_count; i++) {
    const Use *use = &plan->uses[i];
    const Plan *kernel = &plans[use->kernel];
    if (kernel->kernel_nodes >= MAX_KERNEL_NODES ||
        (kernel->is_on_gpu && kernel->operands + node->source_count > GPU_MOST_OPERANDS))
      return true;
    if (would_spoil_tiles(node, &plans[use->kernel])) return true;
    if (is_hoisted) return false;
    if (node->op == OP_REDUCE_AXIS && !is_short_fold(node) &&
        (use->is_enclosed || (use->is_repeated && plans[use->kernel].is_on_gpu)))
      return true;
    times += use->times;
  }
  // Each copy could take its terms in another order, and the node would have two values.
  if (tensor_is_order_dependent(node) && plan->use_count > 1) return true;
  // One value is hoisted out of the loops, however often it is read.
  if (tensor_size(node) == 1 && plan->cost < REDUCTION_COST) return false;
  return (times - 1) * plan->cost >
         (plans[plan->uses[0].kernel].is_on_gpu ? GPU_SPARE_COST : SPARE_COST);
}

static Correspondence places_of_source(const UOp *node, Correspondence own, UOp *source) {
  bool keeps_places = op_is_elementwise(node->op) || node->op == OP_CONTIGUOUS;
  if (own != SAME_SHAPE || !keeps_places || !tensor_is_whole(source)) return UNRELATED;
  return source->tensor->tracker == source->tensor->base->tensor->tracker ? SAME_SHAPE : RESHAPED;
}

static void push_uses(const Order *order, Plan *plans, UOp *node, Use use) {
  plans[use.kernel].kernel_nodes++;
  plans[use.kernel].has_reduction |= node->op == OP_REDUCE_AXIS;
  plans[use.kernel].has_product |= plans[use.kernel].is_on_gpu && is_product(node);
  if (node->op == OP_REDUCE_AXIS || node->op == OP_SCAN || node->op == OP_SCATTER) {
    use.path = hash_mix(use.path, node->object.hash);
    use.is_enclosed = true;
    use.is_repeated = false;
    use.rows = use.rows && reduces_last_axes(node) ? use.rows : 0;
  }
  for (uint32_t i = 0; i < node->source_count; i++) {
    const TensorInfo *source = node->src[i]->tensor;
    if (source->base->op == OP_BUFFER) {
      Plan *buffer = &plans[order_position(order, source->base)];
      plans[use.kernel].operands += buffer->last_reader != use.kernel;
      buffer->last_reader = use.kernel;
    }
    if (is_free(source->base)) continue;
    Use inner = use;
    inner.places = places_of_source(node, use.places, node->src[i]);
    if (source->tracker != source->base->tensor->tracker) {
      inner.path = hash_mix(use.path, source->tracker->object.hash);
      inner.times *= reads_per_element(node->src[i]);
      inner.is_enclosed |= tracker_has_mask(source->tracker);
      inner.is_repeated |= reads_per_element(node->src[i]) >= 2;
      inner.rows = use.rows ? rows_through_view(source, use.rows) : 0;
    }
    if (node->op == OP_GATHER && i == 0) {
      inner.path = hash_mix(inner.path, node->object.hash);
      inner.times *= (double)tensor_size(node) / (double)MAX(tensor_size(node->src[0]), 1);
      inner.is_enclosed = true;
      inner.rows = 0;
    }
    Plan *plan = &plans[order_position(order, source->base)];
    plans[use.kernel].operands += add_use(plan, inner);
    // Values that were computed from the target as it is written would force a copy of it.
    plan->is_kernel |= node->op == OP_SCATTER && i < 2 &&
                       (i == 0 || tensor_size(node->src[1]) < tensor_size(node));
  }
}

Map choose_kernels(const Order *order, UOp *const *roots, size_t count, size_t held,
                   IsGpu *is_gpu) {
  Plan *plans = SCRATCH(Plan, order->count);
  Map kernels = {0};
  estimate_costs(order, plans);
  for (size_t i = 0; i < count; i++) {
    Plan *plan = &plans[order_position(order, roots[i])];
    *(i < count - held ? &plan->is_kernel : &plan->is_held) = true;
  }
  for (size_t at = order->count; at-- > 0;) {
    UOp *node = order->items[at];
    Plan *plan = &plans[at];
    plan->is_kernel |= plan->is_held && (plan->use_count != 1 || plan->uses[0].places == UNRELATED);
    if (!plan->is_kernel && !plan->use_count) continue;
    bool is_hoisted = is_once_a_row(order, node, plan);
    if (plan->is_kernel || op_is_stored(node->op) || needs_kernel(node, plan, plans, is_hoisted)) {
      map_set(&kernels, node, node);
      plan->use_count = 1;
      plan->is_on_gpu = is_gpu(arg_box(node->tensor->device));
      plan->uses[0] =
          (Use){hash_mix(at, 0), 1, at, .rows = plan->is_on_gpu ? tensor_size(node) : 0};
    } else if (plan->is_held) {
      map_set(&kernels, node, order->items[plan->uses[0].kernel]);
    } else {
      for (int i = 0; i < plan->use_count; i++) plans[plan->uses[i].kernel].operands--;
      if (is_hoisted) {
        plan->use_count = 1;
        plan->uses[0].times = 1;
        plan->uses[0].is_repeated = true;
      }
    }
    for (int i = 0; !tensor_is_generated(node) && i < plan->use_count; i++)
      push_uses(order, plans, node, plan->uses[i]);
  }
  return kernels;
}
