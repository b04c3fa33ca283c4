// The default schedule of a GPU. Neighbouring threads take neighbouring elements of memory, whether
// those are outputs or terms of a reduction, and each work group has one tile of the outputs.
#include "codegen/lower/scan.h"
#include "codegen/nest/dots.h"
#include "codegen/nest/survey.h"
#include "codegen/nest/work_groups.h"
#include "codegen/schedule/gpu/products.h"

enum { MOST_LANES = 8, MOST_ROWS = 8 };

static int64_t power_of_two_below(const Processor *gpu, double x) {
  int64_t power = 1;
  while (power < gpu->group_threads && (double)(power * 2) <= x) power *= 2;
  return power;
}

static int64_t iterations_left(const Survey *survey, size_t axis) {
  return (int64_t)size_max(axis_iterations(survey_axis(survey, axis)));
}

static int64_t free_threads(const Kernel *kernel) {
  int64_t threads =
      MIN(target_processor(kernel->target)->group_threads, kernel->target->group_threads);
  for (int i = 0; i < 3; i++) threads /= kernel->threads[i];
  return threads;
}

// Up to `most` threads, in whole warps, that leave little of the last iteration empty.
static int64_t even_share(const Processor *gpu, int64_t length, int64_t most) {
  if (length <= most || most < 1) return MIN(length, most);
  int64_t each = (int64_t)ceil_div(length, ceil_div(length, most));
  return most >= gpu->warp ? MIN((int64_t)ceil_div(each, gpu->warp) * gpu->warp, most) : each;
}

static void spread(Survey *survey, size_t axis, int64_t threads) {
  const Kernel *kernel = survey->kernel;
  const Axis *spread_axis = survey_axis(survey, axis);
  threads = MIN(threads, iterations_left(survey, axis));
  while (threads > 1 && thread_dimension_for(kernel, spread_axis, threads) == NO_DIMENSION)
    threads /= 2;
  if (threads > 1)
    survey_apply(survey, axis < kernel->output_count ? OPT_LOCAL : OPT_GROUP, axis, threads);
}

static void fill_group(Survey *survey, AxisSet axes) {
  for (size_t axis; (axis = innermost_of(axes)) != NO_AXIS; axes ^= axis_bit(axis))
    spread(
        survey, axis,
        even_share(survey->processor, iterations_left(survey, axis), free_threads(survey->kernel)));
}

static int64_t use_lanes(Survey *survey, size_t axis, double most) {
  const Axis *along = survey_axis(survey, axis);
  most = MIN(MIN(most, MOST_LANES), (double)survey->lengths[axis]);
  if (most < 2 || !kernel_can_vectorize(survey->kernel, along)) return 1;
  int64_t lanes =
      aligned_lanes(survey->kernel->target,
                    axis < survey->kernel->output_count ? survey->kernel->nest : along->owner,
                    along->range, power_of_two_below(survey->processor, most));
  survey_apply(survey, OPT_VECTOR, axis, lanes);
  return lanes;
}

static void bind_to_groups(Survey *survey, AxisSet axes) {
  for (size_t axis; (axis = innermost_of(axes)) != NO_AXIS; axes ^= axis_bit(axis)) {
    int64_t count = iterations_left(survey, axis), room = room_for_groups(survey->kernel);
    if (count > 1 && room > 1)
      survey_apply(survey, OPT_THREAD, axis, (int64_t)ceil_div(count, room));
  }
}

// Of the candidates, the axis along which most is read element by element; or NO_AXIS.
static size_t most_streamed(const Survey *survey, AxisSet candidates) {
  size_t best = NO_AXIS;
  double most = 0;
  for (size_t axis; (axis = innermost_of(candidates)) != NO_AXIS; candidates ^= axis_bit(axis)) {
    double bytes = 0;
    for (size_t i = 0; i < survey->accesses.count; i++) {
      Access access = survey->accesses.items[i];
      if (access.contiguous & axis_bit(axis))
        bytes += survey_extent(survey, access.axes) * access.bytes;
    }
    bytes *= (double)MIN(survey->lengths[axis], survey->processor->warp);
    if (bytes > most) best = axis, most = bytes;
  }
  return best;
}

// An axis that some large access walks, although it crosses the column in strides.
static size_t transposed_axis(const Survey *survey, AxisSet outputs, size_t column) {
  for (size_t i = 0; i < survey->accesses.count; i++) {
    Access access = survey->accesses.items[i];
    if (access.axes & ~access.contiguous & axis_bit(column) && access.contiguous & outputs)
      return innermost_of(access.contiguous & outputs);
  }
  return NO_AXIS;
}

// A product of blocks has no tiles, so a thread uses each word that it loads for several rows.
static void share_words(Survey *survey, AxisSet outputs, size_t column, double most) {
  AxisSet rows = outputs;
  for (size_t i = 0; i < survey->accesses.count; i++) {
    AxisSet axes = survey->accesses.items[i].axes;
    if (axes & survey->reduced && axes & axis_bit(column)) rows &= ~axes;
  }
  size_t row = innermost_of(rows & ~axis_bit(column));
  if (row == NO_AXIS) return;
  most = MIN(MIN(most, MOST_ROWS), (double)survey->lengths[row]);
  if (most >= 2) survey_apply(survey, OPT_UPCAST, row, power_of_two_below(survey->processor, most));
}

static void thread_per_output(Survey *survey, AxisSet outputs) {
  const Processor *gpu = survey->processor;
  size_t column = innermost_of(outputs);
  if (column == NO_AXIS) return;
  double each =
      survey_extent(survey, outputs) / (survey->reduced ? gpu->busy_threads : gpu->fewest_threads);
  int64_t lanes = use_lanes(survey, column, each);
  if (survey->reduced && has_dot_products(&survey->kernel->nodes)) {
    share_words(survey, outputs, column, each / (double)lanes);
    fill_group(survey, outputs);
    return;
  }
  size_t row = transposed_axis(survey, outputs, column);
  if (row != NO_AXIS && survey->lengths[row] >= gpu->warp && survey->lengths[column] >= gpu->warp) {
    // A warp then covers a block, which has whole sectors of memory in both directions.
    if (each >= (double)(lanes * gpu->chains)) survey_apply(survey, OPT_UPCAST, row, gpu->chains);
    spread(survey, column, gpu->warp / gpu->chains);
    fill_group(survey, axis_bit(row));
    return;
  }
  fill_group(survey, outputs);
  if (lanes == 1 && survey_extent(survey, outputs) >= gpu->busy_threads * gpu->chains)
    survey_apply(survey, OPT_UPCAST, column, MIN(iterations_left(survey, column), gpu->chains));
}

static void keep_loads_in_flight(Survey *survey, size_t axis) {
  const Processor *gpu = survey->processor;
  if (iterations_left(survey, axis) >= gpu->chains &&
      survey_extent(survey, survey->outputs | survey->reduced) >= gpu->busy_threads)
    survey_apply(survey, OPT_UNROLL, axis, gpu->chains);
}

// A thread has several terms, unless that would leave the GPU idle.
static int64_t threads_for_terms(const Processor *gpu, double terms, double outputs) {
  double each = outputs * terms >= gpu->busy_threads * gpu->chains ? gpu->chains : 1;
  return power_of_two_below(gpu, MAX(terms / each, MIN(terms, (double)gpu->warp / gpu->chains)));
}

// Shares every reduction between threads. Returns how many each has along its main axis.
static int64_t share_reductions(Survey *survey, double outputs, bool has_column_threads) {
  const Processor *gpu = survey->processor;
  int64_t threads = 0;
  for (AxisSet left = survey->reduced, own; left; left &= ~own) {
    own = survey_siblings(survey, innermost_of(left));
    size_t axis = has_column_threads ? NO_AXIS : most_streamed(survey, own);
    if (axis == NO_AXIS) axis = innermost_of(own);
    if (!kernel_can_group(survey->kernel, survey_axis(survey, axis))) continue;
    double terms = survey_extent(survey, own);
    if (!has_column_threads) terms /= (double)use_lanes(survey, axis, terms / gpu->warp);
    int64_t wanted = MIN(threads_for_terms(gpu, terms, outputs), free_threads(survey->kernel));
    if (!threads) threads = MIN(wanted, iterations_left(survey, axis));
    if (threads <= iterations_left(survey, axis)) spread(survey, axis, threads);
    AxisSet others = own == survey->reduced ? own ^ axis_bit(axis) : 0;
    for (int64_t made = MAX(threads, 1); others && made * 2 <= wanted;) {
      axis = innermost_of(others);
      others ^= axis_bit(axis);
      int64_t more = MIN(wanted / made, iterations_left(survey, axis));
      spread(survey, axis, more);
      made *= MAX(more, 1);
    }
    keep_loads_in_flight(survey, axis);
  }
  return threads;
}

// The outputs that no reduction depends on, if they come last: the rest of a softmax's row.
static AxisSet outputs_after_reductions(const Survey *survey) {
  AxisSet read = 0;
  for (size_t a = survey->kernel->output_count; a < survey->kernel->axes.count; a++)
    read |= survey_depends(survey, survey_axis(survey, a)->owner) & survey->outputs;
  return read ? survey->outputs & ~(axis_bit(innermost_of(read) + 1) - 1) : survey->outputs;
}

// Returns the outputs that work groups are to divide between them.
static AxisSet schedule_reductions(Survey *survey) {
  const Processor *gpu = survey->processor;
  AxisSet after = outputs_after_reductions(survey), rows = survey->outputs & ~after;
  double outputs = survey_extent(survey, rows), terms = 0;
  for (size_t a = survey->kernel->output_count; a < survey->kernel->axes.count; a++)
    terms = MAX(terms, survey_extent(survey, survey_siblings(survey, a)));
  size_t streamed = most_streamed(survey, rows | survey->reduced);
  bool is_down_columns = !after && axis_bit(streamed) & rows;
  if (terms < gpu->warp || survey_extent(survey, after) > terms * gpu->warp ||
      (outputs >= gpu->busy_threads && (is_down_columns || streamed == NO_AXIS))) {
    thread_per_output(survey, survey->outputs);
    return survey->outputs;
  }
  if (is_down_columns) {
    int64_t width = outputs > gpu->busy_groups * gpu->warp ? gpu->warp : gpu->warp / 2;
    width /= use_lanes(survey, streamed, outputs / gpu->busy_groups);
    spread(survey, streamed, even_share(gpu, iterations_left(survey, streamed), MAX(width, 4)));
  }
  int64_t threads = share_reductions(survey, outputs, is_down_columns);
  size_t column = after ? most_streamed(survey, after) : NO_AXIS;
  if (column != NO_AXIS && threads > 1 && threads <= survey->lengths[column]) {
    use_lanes(survey, column, (double)survey->lengths[column] / (double)threads);
    spread(survey, column, threads);
  }
  if (outputs >= gpu->busy_groups * gpu->chains) fill_group(survey, rows);
  return rows;
}

// Gives each row several threads. Returns false if there are columns enough to give each one.
static bool share_scan(Survey *survey, AxisSet rows) {
  const Processor *gpu = survey->processor;
  size_t axis = innermost_of(survey->outputs & ~rows);
  if (axis == NO_AXIS || !kernel_can_share_scan(survey->kernel, survey_axis(survey, axis)))
    return false;
  double count = survey_extent(survey, rows);
  size_t streamed = most_streamed(survey, survey->outputs);
  if (axis_bit(streamed) & rows) {
    if (count >= gpu->busy_threads) return false;
    spread(survey, streamed, even_share(gpu, iterations_left(survey, streamed), gpu->warp / 2));
  }
  // A warp to a row needs no barrier, so rows get more only while the GPU would be idle.
  int64_t threads = (int64_t)1 << ceil_log2(ceil_div(survey->lengths[axis], gpu->chains));
  double most =
      MIN(MAX(gpu->busy_threads / count, gpu->warp), (double)free_threads(survey->kernel));
  spread(survey, axis, MIN(threads, power_of_two_below(gpu, most)));
  if (count >= gpu->busy_groups * gpu->chains) fill_group(survey, rows & ~axis_bit(streamed));
  return true;
}

void schedule_for_gpu(Kernel *kernel) {
  if (schedule_gpu_product(kernel)) return;
  Survey survey = survey_of(kernel);
  AxisSet parallel = survey.outputs;
  for (size_t a = 0; a < kernel->output_count; a++)
    if (kernel->axes.items[a].is_ordered) parallel ^= axis_bit(a);
  if (survey.reduced && !kernel->has_order)
    parallel = schedule_reductions(&survey);
  else if (!share_scan(&survey, parallel))
    thread_per_output(&survey, parallel);
  bind_to_groups(&survey, parallel);
}
