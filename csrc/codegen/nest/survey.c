#include "codegen/nest/survey.h"

#include "codegen/nest/loopify.h"
#include "ir/build.h"
#include "rewrite/linear.h"
#include "rewrite/polynomial.h"

AxisSet survey_depends(const Survey *survey, const UOp *node) {
  return survey->dependence[order_position(&survey->kernel->nodes, node)];
}

// The axes along which a product steps evenly: it is a sum of counters, times sizes.
static AxisSet scaled_axes(const Survey *survey, UOp *term) {
  Polynomial sum;
  AxisSet even = 0, uneven = 0;
  if (term->op != OP_MUL || !polynomial_from(&sum, term)) return 0;
  for (const Monomial *part = sum.terms; part < sum.terms + sum.count; part++) {
    AxisSet axes = 0;
    bool is_even = true;
    for (int i = 0; i < part->degree; i++) {
      UOp *atom = part->atoms[i];
      if (!map_get(&survey->kernel->nodes.positions, atom)) return 0;
      AxisSet own = survey_depends(survey, atom);
      is_even &= !own || (!axes && atom->op == OP_RANGE);
      axes |= own;
    }
    *(is_even ? &even : &uneven) |= axes;
  }
  return size_has_variable(arg_uop(term)) ? even & ~uneven : 0;
}

static void add_access(Survey *survey, UOp *index) {
  Access access = {.index = index,
                   .axes = survey_depends(survey, index),
                   .gated = index_gate(index) ? survey_depends(survey, index_gate(index)) : 0,
                   .bytes = scalar_infos[dtype_scalar(index->dtype)].bytes};
  AxisSet irregular = 0, uneven = 0;
  Linear sum;
  for (int i = linear_from(&sum, index->src[1]) ? sum.count : 0; i-- > 0;) {
    Term term = sum.terms[i];
    AxisSet axes = survey_depends(survey, term.node);
    *(term.node->op == OP_RANGE ? &access.regular : &irregular) |= axes;
    if (term.node->op != OP_RANGE) uneven |= axes & ~scaled_axes(survey, term.node);
    access.strided |= axes;
    if (term.factor == 1) access.contiguous |= axes;
    if (wide_abs(term.factor) <= NEAR_STRIDE) access.near |= axes;
  }
  access.strided &= ~uneven;
  access.regular &= ~irregular;
  access.contiguous &= access.regular;
  access.near &= access.regular;
  LIST_PUSH(survey->accesses, access);
  if (access.axes & survey->reduced) LIST_PUSH(survey->reads, access.axes & survey->outputs);
}

// Gates count as 32 bits at most, since wider ones are seldom in the innermost loop.
static int widest_lane(const Kernel *kernel) {
  int *most_bytes = SCRATCH(int, kernel->nodes.count), widest = 1;
  most_bytes[kernel->nodes.count - 1] = 8;
  for (size_t at = kernel->nodes.count; at-- > 0;) {
    const UOp *node = kernel->nodes.items[at];
    int most = node->op == OP_INDEX ? MIN(most_bytes[at], 4) : most_bytes[at];
    if (dtype_is_value(node->dtype))
      widest = MAX(
          widest,
          MIN(most, dtype_in(node->dtype, SCALARS_NARROW_FLOAT) ? 4 : dtype_bytes(node->dtype)));
    for (uint32_t i = node->op == OP_INDEX ? 2 : 0; i < (is_closer(node) ? 1 : node->source_count);
         i++) {
      int *source = &most_bytes[order_position(&kernel->nodes, node->src[i])];
      *source = MAX(*source, most);
    }
  }
  return widest;
}

Survey survey_of(Kernel *kernel) {
  Survey survey = {.kernel = kernel,
                   .processor = target_processor(kernel->target),
                   .dependence = SCRATCH(AxisSet, kernel->nodes.count),
                   .outputs = axis_bit(kernel->output_count) - 1,
                   .reduced = axis_bit(kernel->axes.count) - axis_bit(kernel->output_count),
                   .lanes =
                       MIN(kernel->target->vector_bytes / widest_lane(kernel), MAX_VECTOR_LANES)};
  survey.lengths[NO_AXIS] = 1;
  for (size_t a = 0; a < kernel->axes.count; a++) {
    survey.ranges[a] = kernel->axes.items[a].range;
    survey.lengths[a] = MAX((int64_t)size_max(kernel->axes.items[a].length), 1);
    survey.dependence[order_position(&kernel->nodes, survey.ranges[a])] = axis_bit(a);
  }
  for (size_t at = 0; at < kernel->nodes.count; at++) {
    const UOp *node = kernel->nodes.items[at];
    for (uint32_t i = 0; i < node->source_count; i++)
      survey.dependence[at] |= survey_depends(&survey, node->src[i]);
    if (node->op == OP_LOAD || node->op == OP_STORE) add_access(&survey, node->src[0]);
  }
  return survey;
}

AxisSet survey_siblings(const Survey *survey, size_t axis) {
  const Axis *axes = survey->kernel->axes.items;
  AxisSet siblings = 0;
  for (size_t a = 0; a < survey->kernel->axes.count; a++)
    siblings |= axes[a].owner == axes[axis].owner ? axis_bit(a) : 0;
  return siblings;
}

double survey_extent(const Survey *survey, AxisSet axes) {
  double extent = 1;
  for (; axes; axes &= axes - 1) extent *= (double)survey->lengths[__builtin_ctzll(axes)];
  return extent;
}

Wide survey_stride(const Survey *survey, const Access *access, size_t axis) {
  Linear sum;
  return access->regular & axis_bit(axis) && linear_from(&sum, access->index->src[1])
             ? linear_factor_of(&sum, survey->ranges[axis])
             : 0;
}

int64_t survey_lanes(const Survey *survey, size_t axis) {
  return MAX((int64_t)1 << ceil_log2(MIN(survey->lanes, survey->lengths[axis])), 1);
}

Axis *survey_axis(const Survey *survey, size_t axis) {
  Axis *found = survey->kernel->axes.items;
  while (found->range != survey->ranges[axis]) found++;
  return found;
}

void survey_apply(Survey *survey, OptKind kind, size_t axis, int64_t amount) {
  if (amount == 1 && kind != OPT_THREAD) return;
  Kernel *kernel = survey->kernel;
  int64_t position = survey_axis(survey, axis) - kernel->axes.items;
  if (counts_reduced_axes(kind)) position -= (int64_t)kernel->output_count;
  kernel_apply(kernel, (Opt){.kind = kind, position, amount});
}

void survey_move_innermost(Survey *survey, size_t axis) {
  Kernel *kernel = survey->kernel;
  for (int64_t at = survey_axis(survey, axis) - kernel->axes.items;
       at + 1 < (int64_t)kernel->output_count; at++)
    kernel_apply(kernel, (Opt){.kind = OPT_SWAP, at, at + 1});
}
