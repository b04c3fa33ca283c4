// Prints what the Kernel will do, so an automatic schedule shows too.
#include "ir/print.h"
#include "func/defaults.h"
#include "func/loops.h"

enum { DEEPEST_INDENT = 40 };

typedef struct {
  Text *out;
  const ScheduledFunc *func;
  const Kernel *kernel;
} Printer;

static void begin_line(const Printer *printer, int depth, const char *verb, const char *name) {
  text_printf(printer->out, "%*s%s %s", 2 * MIN(depth, DEEPEST_INDENT), "", verb, name);
}

static const char *name_of(const Piece *piece) {
  return piece->loop ? arg_chars(piece->loop->name) : "(inlined)";
}

// Returns the depth of what is inside it.
static int print_iteration(const Printer *printer, const Axis *axis, int depth) {
  const Piece *piece = piece_of(printer->func, axis->range);
  Size count = axis_iterations(axis);
  if (size_is(count, 1) && axis->part_count) return depth;
  const char *verb = axis->group_iterations ? "parallel" : "for";
  if (axis->group_place) verb = format_string("blockIdx.%c", 'x' + axis->group_place - 1);
  if (axis->owner->op == OP_REDUCE)
    verb = axis->owner->arg.bits == OP_ADD   ? "sum over"
           : axis->owner->arg.bits == OP_MUL ? "prod over"
                                             : "max over";
  begin_line(printer, depth, verb, name_of(piece));
  if (size_is_known(count)) text_printf(printer->out, " < %lld", (long long)count.integer);
  text_put(printer->out, ":\n");
  return depth + 1;
}

static int print_parts(const Printer *printer, const Axis *axis, int depth) {
  static const char *const verbs[] = {
      [PART_UNROLL] = "unrolled", [PART_VECTOR] = "vectorized", [PART_LOCAL] = "threads"};
  const Piece *piece = piece_of(printer->func, axis->range);
  for (int i = axis->part_count; i-- > 0;) {
    Part part = axis->parts[i];
    begin_line(printer, depth++,
               part.place ? format_string("threadIdx.%c", 'x' + part.place - 1) : verbs[part.kind],
               piece->parts[i] ? arg_chars(piece->parts[i]->name)
                               : format_string("%s.%d", name_of(piece), i + 1));
    text_printf(printer->out, " < %lld:\n", (long long)part.length);
  }
  return depth;
}

static int print_loops(const Printer *printer, const UOp *owner, int depth) {
  const Axis *first = printer->kernel->axes.items, *end = first + printer->kernel->axes.count;
  for (const Axis *axis = first; axis < end; axis++)
    if (axis->owner == owner) depth = print_iteration(printer, axis, depth);
  for (const Axis *axis = first; axis < end; axis++)
    if (axis->owner == owner) depth = print_parts(printer, axis, depth);
  return depth;
}

// The innermost reduction on whose loops this one depends, or else the nest.
static const UOp *enclosing(const Kernel *kernel, size_t first_axis) {
  UOp *reduce = kernel->axes.items[first_axis].owner;
  Order order = toposort(reduce);
  for (size_t a = first_axis; a < kernel->axes.count; a++) {
    const Axis *axis = &kernel->axes.items[a];
    if (map_get(&order.positions, axis->range) && !map_get(&order.positions, axis->owner))
      return axis->owner;
  }
  return kernel->nest;
}

typedef struct {
  const UOp *owner;
  int depth;
} Pending;

static int print_nest(const Printer *printer, int first_depth) {
  const Kernel *kernel = printer->kernel;
  const UOp **parents = SCRATCH(const UOp *, kernel->axes.count);
  for (size_t a = kernel->output_count; a < kernel->axes.count; a++)
    if (!a || kernel->axes.items[a].owner != kernel->axes.items[a - 1].owner)
      parents[a] = enclosing(kernel, a);
  LIST(Pending) pending = {0};
  LIST_PUSH(pending, (Pending){kernel->nest, first_depth});
  int store_depth = 0;
  while (pending.count) {
    Pending next = pending.items[--pending.count];
    int depth = print_loops(printer, next.owner, next.depth);
    if (!store_depth) store_depth = depth;
    for (size_t a = kernel->axes.count; a-- > 0;)
      if (parents[a] == next.owner)
        LIST_PUSH(pending, (Pending){kernel->axes.items[a].owner, depth});
  }
  return store_depth;
}

// Recursion is bounded by the limit on a kernel's producers.
static void print_func(Text *out, const ScheduledFunc *func, int depth) {
  const Kernel *kernel = func->kernel;
  Printer printer = {out, func, kernel};
  depth = print_nest(&printer, depth);
  for (size_t s = 0; s < kernel->stages.count; s++) {
    bool is_producer = kernel->stages.items[s].memory;
    if (is_producer &&
        !(s && kernel->stages.items[s - 1].memory == kernel->stages.items[s].memory)) {
      begin_line(&printer, depth, "compute", arg_chars(func->inside[s].details[DETAIL_NAME]));
      text_printf(out, " in local[%lld]:\n", (long long)kernel->stages.items[s].length);
    }
    print_func(out, &func->inside[s], depth + is_producer);
  }
  if (kernel->stages.count) return;
  if (func->schedule->is_update) {
    begin_line(&printer, depth, "update", arg_chars(func->details[DETAIL_NAME]));
    text_char(out, '\n');
    return;
  }
  begin_line(&printer, depth, "store", arg_chars(func->details[DETAIL_NAME]));
  text_char(out, '[');
  int64_t rank = func->details[DETAIL_RANK].integer;
  for (uint32_t axis = 0; axis < rank; axis++)
    text_printf(out, "%s%s", axis ? ", " : "",
                arg_chars(arg_item(func->details[DETAIL_VAR_NAMES], axis)));
  text_put(out, rank ? "]\n" : "()]\n");
}

void print_pipeline(Text *out, Pipeline *pipeline, const Target *target, bool optimizes) {
  pipeline_schedule(pipeline, target, optimizes ? 0 : UNTILED_STYLE);
  for (size_t slot = pipeline->count; slot-- > 0;) {
    if (!member_has_kernel(pipeline, slot)) continue;
    ScheduledFunc func = schedule_func(kernel_graph_of(pipeline, slot), target, optimizes);
    text_printf(out, "compute %s:\n", source_name(pipeline->members[slot].source));
    print_func(out, &func, 1);
  }
}
