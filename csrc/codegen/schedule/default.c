// The default schedule of any kernel: first a place for its producers, and then its loops.
#include "codegen/nest/work_groups.h"
#include "codegen/schedule/cpu/heuristics.h"

void kernel_share_outer_loops(Kernel *kernel) {
  const Target *target = kernel->target;
  if (!target->threads && !target->is_gpu) return;
  size_t count = target->has_local ? kernel->output_count : MIN(kernel->output_count, 3);
  for (size_t i = 0; i < count; i++) {
    size_t a = target->has_local ? count - 1 - i : i; // the first to be bound varies fastest there
    int64_t room = target->has_local ? room_for_groups(kernel) : target->global_max[i];
    Wide iterations = size_max(axis_iterations(&kernel->axes.items[a]));
    if (room > 1 && !kernel->axes.items[a].is_ordered)
      kernel_apply(kernel,
                   (Opt){.kind = OPT_THREAD, (int64_t)a, (int64_t)ceil_div(iterations, room)});
  }
}

// For a Func or a hand-made graph with more loops than a survey can describe. Tensors' kernels are
// cut before they have so many.
static void schedule_outputs_alone(Kernel *kernel) {
  const Target *target = kernel->target;
  if (!kernel->output_count || (!target->threads && !target->is_gpu)) return;
  const Processor *processor = target_processor(target);
  const Axis *last = &kernel->axes.items[kernel->output_count - 1];
  int64_t width = target->is_gpu ? processor->warp : target->vector_bytes / (int)sizeof(float);
  while (width > size_max(last->length)) width /= 2;
  if (width > 1 && !last->is_ordered &&
      (target->is_gpu ? target->has_local : kernel_can_vectorize(kernel, last)))
    kernel_apply(kernel, (Opt){.kind = target->is_gpu ? OPT_LOCAL : OPT_VECTOR,
                               (int64_t)kernel->output_count - 1,
                               width});
  if (!kernel->is_stage) kernel_share_outer_loops(kernel);
}

static void schedule_loops(Kernel *kernel) {
  if (kernel->axes.count > MAX_AXES) schedule_outputs_alone(kernel);
  if (!kernel->axes.count || kernel->axes.count > MAX_AXES) return;
  if (kernel->target->is_gpu) schedule_for_gpu(kernel);
  if (kernel->target->threads) schedule_for_cpu(kernel);
}

void kernel_optimize(Kernel *kernel) {
  if (kernel->applied.count) return;
  if (kernel->producers.count) kernel_apply(kernel, default_placement(kernel));
  if (kernel->is_tiled) return;
  (kernel->stages.count ? kernel_share_outer_loops : schedule_loops)(kernel);
  for (size_t s = 0; s < kernel->stages.count; s++) {
    Kernel *stage = kernel->stages.items[s].kernel;
    schedule_loops(stage);
    for (size_t i = 0; i < stage->applied.count; i++) {
      LIST_PUSH(kernel->applied, stage->applied.items[i]);
      LIST_LAST(kernel->applied).stage = (int64_t)s + 1;
    }
  }
}
