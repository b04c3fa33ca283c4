#include "codegen/nest/work_groups.h"

#include "codegen/lower/linearize.h"
#include "codegen/lower/scan.h"
#include "codegen/nest/loopify.h"
#include "codegen/nest/nest_builder.h"
#include "rewrite/linear.h"

enum { ONE_STEP_THREADS = 16, RADIX = 8 };

static bool has_threads_along(const Axis *axis, int dimension) {
  for (int i = 0; i < axis->part_count; i++)
    if (axis->parts[i].kind == PART_LOCAL && axis->parts[i].dimension == dimension) return true;
  return false;
}

static bool is_idle(const Kernel *kernel, int dimension, const Axis *axis) {
  for (size_t a = 0; a < kernel->axes.count; a++)
    if (has_threads_along(&kernel->axes.items[a], dimension) &&
        axes_meet(kernel, axis, &kernel->axes.items[a]))
      return false;
  return true;
}

int thread_dimension_for(const Kernel *kernel, const Axis *axis, int64_t length) {
  const int64_t *threads = kernel->threads;
  int place = axis->parts[axis->part_count].place, unused = NO_DIMENSION;
  for (int dimension = 3; dimension-- > 0;) {
    if (place && dimension != place - 1) continue;
    if (threads[dimension] == length && is_idle(kernel, dimension, axis)) return dimension;
    if (threads[dimension] == 1 && length <= kernel->target->local_max[dimension])
      unused = dimension;
  }
  bool fits = threads[0] * threads[1] * threads[2] * length <= kernel->target->group_threads;
  return fits ? unused : NO_DIMENSION;
}

bool kernel_can_group(const Kernel *kernel, const Axis *reduced) {
  if (kernel_is_scan(kernel)) return false;
  for (size_t a = kernel->output_count; a < kernel->axes.count; a++) {
    const Axis *other = &kernel->axes.items[a];
    if (other->owner != reduced->owner && axis_reads(kernel, reduced, other)) return false;
  }
  return true;
}

static int64_t room_along(const Kernel *kernel, int dimension) {
  Size taken = kernel->groups[dimension];
  return size_is_known(taken) ? kernel->target->global_max[dimension] / MAX(taken.integer, 1) : 0;
}

int group_dimension_for(const Kernel *kernel, const Axis *axis, Size groups) {
  for (int may_share = 0; may_share < 2; may_share++) {
    for (int dimension = 0; dimension < 3; dimension++) {
      bool is_unused = size_is(kernel->groups[dimension], 1);
      if ((axis->group_place && dimension != axis->group_place - 1) || !(is_unused || may_share))
        continue;
      if (MAX(size_max(groups), 1) <= room_along(kernel, dimension) ||
          (is_unused && !size_is_known(groups)))
        return dimension;
    }
  }
  return NO_DIMENSION;
}

int64_t room_for_groups(const Kernel *kernel) {
  return MAX(MAX(room_along(kernel, 0), room_along(kernel, 1)), room_along(kernel, 2));
}

int64_t aligned_lanes(const Target *target, UOp *root, const UOp *range, int64_t most) {
  Order order = toposort(root);
  bool is_walked = false;
  for (size_t at = 0; at < order.count; at++) {
    const UOp *node = order.items[at];
    Linear sum;
    if (node->op != OP_INDEX || !linear_from(&sum, node->src[1]) ||
        linear_factor_of(&sum, range) != 1)
      continue;
    is_walked = true;
    most = (int64_t)gcd(MIN(most, MAX(target->vector_bytes / dtype_bytes(node->dtype), 1)),
                        sum.constant);
    for (int i = 0; i < sum.count; i++)
      if (sum.terms[i].node != range)
        most = (int64_t)gcd(most, gcd(most, sum.terms[i].factor) *
                                      gcd(most, const_factor(sum.terms[i].node)));
  }
  return is_walked ? most : 1;
}

UOp *launch_index(const char *prefix, int dimension, Size length, DType t) {
  Arg name = arg_string(format_string("%s%d", prefix, dimension));
  return uop_cast(uop_new(OP_SPECIAL, DT_INT32, NULL, 0, TUPLE(name, length)), t);
}

UOp *thread_index(const Builder *builder, int dimension) {
  int64_t threads = builder->kernel->threads[dimension];
  return threads == 1 ? constant(builder, 0)
                      : launch_index("lidx", dimension, arg_int(threads), builder->index_type);
}

UOp *group_index(const Builder *builder, const Axis *axis, Size count) {
  Size all = builder->kernel->groups[axis->group_dimension];
  UOp *index = launch_index("gidx", axis->group_dimension, all, builder->index_type);
  if (axis->group_weight > 1) index = uop_by(OP_IDIV, index, axis->group_weight);
  bool is_last =
      !size_is_known(count) || arg_same(size_mul(count, arg_int(axis->group_weight)), all);
  return is_last ? index : uop_by(OP_MOD, index, count.integer);
}

int64_t thread_stride(const Kernel *kernel, int dimension) {
  int64_t stride = 1;
  while (dimension-- > 0) stride *= kernel->threads[dimension];
  return stride;
}

int64_t threads_in_subgroup(const Kernel *kernel, int dimension) {
  int64_t width = shuffle_width(kernel->target, thread_stride(kernel, 3)),
          stride = thread_stride(kernel, dimension);
  return width % stride ? 1 : (int64_t)gcd(width / stride, kernel->threads[dimension]);
}

int64_t threads_in_exchange(int64_t left) {
  int64_t count = RADIX;
  while (left % count) count--;
  return count == 1 || left <= ONE_STEP_THREADS ? left : count;
}

// Each thread leaves its value in shared memory, and then combines those of the `count` threads,
// `stride` apart in `dimension`, that it is one of.
static UOp *exchange(Builder *builder, const UOp *reduce, UOp *value, int dimension, int64_t stride,
                     int64_t count) {
  const Kernel *kernel = builder->kernel;
  Layout own = {constant(builder, 0), 1};
  for (size_t a = 0; a < kernel->output_count; a++) {
    const Axis *axis = &kernel->axes.items[a];
    for (int i = axis->part_count; i-- > 0;)
      if (axis->parts[i].kind == PART_UNROLL && cone_of(value, builder->loops[a].digits[i]).count)
        layout_add(&own, builder->loops[a].digits[i], axis->parts[i].length);
  }
  UOp *thread = thread_index(builder, dimension), *other = new_counter(builder, count);
  UOp *step = uop_subtract(other, uop_by(OP_MOD, uop_by(OP_IDIV, thread, stride), count));
  Layout peer = own;
  for (int d = 3; d-- > 0;) {
    layout_add(&own, thread_index(builder, d), kernel->threads[d]);
    layout_add(&peer,
               d == dimension ? uop_add(thread, uop_by(OP_MUL, step, stride))
                              : thread_index(builder, d),
               kernel->threads[d]);
  }
  for (size_t a = 0; a < kernel->output_count; a++) {
    const Axis *axis = &kernel->axes.items[a];
    const Part *lanes = axis_part(axis, PART_VECTOR);
    UOp *digit = lanes ? builder->loops[a].digits[lanes - axis->parts] : NULL;
    if (!lanes || !cone_of(value, digit).count) continue;
    layout_add(&own, digit, lanes->length);
    layout_add(&peer, digit, lanes->length);
  }
  UOp *memory = new_scratch(builder, value->dtype, own.length);
  UOp *written =
      UOP(OP_BARRIER, DT_VOID, UOP(OP_STORE, DT_VOID, uop_index(memory, own.offset, NULL), value));
  return close_loops(
      reduce, UOP(OP_LOAD, value->dtype, uop_index(memory, peer.offset, NULL), written), &other, 1);
}

UOp *combine_threads(Builder *builder, const UOp *reduce, UOp *partial) {
  const Kernel *kernel = builder->kernel;
  UOp *value = partial;
  for (size_t a = kernel->output_count; a < kernel->axes.count; a++) {
    const Axis *axis = &kernel->axes.items[a];
    for (int i = 0; axis->owner == reduce && i < axis->part_count; i++) {
      Part part = axis->parts[i];
      if (part.kind != PART_LOCAL) continue;
      int64_t near = threads_in_subgroup(kernel, part.dimension);
      // Both threads of a pair get the same result, since the op commutes.
      for (int64_t half = 1; half < near; half *= 2)
        value = uop_binary((Op)reduce->arg.bits, value,
                           uop_shuffle(value, half * thread_stride(kernel, part.dimension)));
      for (int64_t left = part.length / near, count; left > 1; left /= count) {
        count = threads_in_exchange(left);
        value = exchange(builder, reduce, value, part.dimension, near * left / count, count);
      }
    }
  }
  return value;
}

UOp *first_thread_gate(const Builder *builder) {
  const Kernel *kernel = builder->kernel;
  UOp *gate = NULL;
  for (int dimension = 0; dimension < 3; dimension++) {
    bool has_outputs = kernel->threads[dimension] == 1;
    for (size_t a = 0; a < kernel->output_count; a++)
      has_outputs |= has_threads_along(&kernel->axes.items[a], dimension);
    if (!has_outputs) gate = gate_and(gate, uop_by(OP_CMPLT, thread_index(builder, dimension), 1));
  }
  return gate;
}

static bool spans_subgroups(const Kernel *kernel, const Axis *axis) {
  for (const Part *part = axis->parts; part < axis->parts + axis->part_count; part++)
    if (part->kind == PART_LOCAL && threads_in_subgroup(kernel, part->dimension) < part->length)
      return true;
  return false;
}

bool reuses_shared_memory(const Kernel *kernel) {
  for (size_t r = kernel->output_count; r < kernel->axes.count; r++) {
    for (size_t a = 0; spans_subgroups(kernel, &kernel->axes.items[r]) && a < kernel->output_count;
         a++) {
      const Axis *axis = &kernel->axes.items[a];
      if (axis->group_iterations != 1 && size_max(axis_iterations(axis)) > 1 &&
          axis_reads(kernel, &kernel->axes.items[r], axis))
        return true;
    }
  }
  return false;
}
