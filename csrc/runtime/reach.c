// How far a launch will reach into its memory, found before it runs.
//
// A kernel that came from a graph of views is checked in full. Of any other, only the accesses that
// are certain to happen and whose offsets are made of counters and variables can be.
#include "ir/alu.h"
#include "ir/bounds.h"
#include "ir/build.h"
#include "runtime/program.h"

enum { MOST_OFFSET_NODES = 256 };

typedef struct {
  const Program *program;
  const int64_t *sizes;
  const Map *values;
} Check;

static ptrdiff_t slot_of(const Program *program, const UOp *pointer) {
  for (size_t i = 0; pointer->op == OP_DEFINE_GLOBAL && i < program->buffer_count; i++)
    if (program->buffers[i].node->arg.integer == pointer->arg.integer) return (ptrdiff_t)i;
  return -1;
}

static void require_size(const Check *check, ptrdiff_t slot, Wide needed) {
  if (needed > check->sizes[slot])
    fail(ERROR_VALUE, "buffer %lld of %s has %lld elements, but needs %lld",
         (long long)check->program->buffers[slot].node->arg.integer, check->program->name,
         (long long)check->sizes[slot], (long long)MIN(needed, INT64_MAX));
}

// The slot of the buffer that a LOAD or STORE reaches through a VIEW, or -1.
static ptrdiff_t viewed_slot(const Program *program, const UOp *node) {
  bool is_viewed = (node->op == OP_LOAD || node->op == OP_STORE) && node->source_count > 1 &&
                   node->src[1]->op == OP_VIEW;
  return is_viewed ? slot_of(program, node->src[0]) : -1;
}

void program_note_sizes(Program *program, UOp *ast) {
  program->ast = retain(ast);
  for (size_t i = 0; i < program->buffer_count; i++) program->buffers[i].safe_size = 0;
  Order order = toposort(ast);
  for (size_t at = 0; at < order.count; at++) {
    ptrdiff_t slot = viewed_slot(program, order.items[at]);
    if (slot < 0) continue;
    DType held = dtype_scalar(order.items[at]->src[0]->dtype);
    if (dtype_bytes(held) == 1) program->buffers[slot].held = held;
    Wide needed = MIN(tracker_real_size(order.items[at]->src[1]->arg.box), INT64_MAX);
    program->buffers[slot].safe_size = (int64_t)MAX(program->buffers[slot].safe_size, needed);
  }
}

static void check_views(const Check *check) {
  Order order = toposort(check->program->ast);
  for (size_t at = 0; at < order.count; at++) {
    ptrdiff_t slot = viewed_slot(check->program, order.items[at]);
    if (slot < 0) continue;
    Box *tracker = order.items[at]->src[1]->arg.box;
    require_size(check, slot,
                 tracker_real_size(tracker_map(tracker, with_given_value, (void *)check->values)));
  }
}

typedef struct {
  const Map *values;
  const UOp *counters[MOST_OFFSET_NODES];
  int counter_count, visits;
} Walk;

static bool find_extremes(Walk *walk, const UOp *node, Interval *found);

static bool find_value(Walk *walk, const UOp *node, Wide *value) {
  Interval range = {0};
  bool is_known = find_extremes(walk, node, &range) && range.low == range.high;
  *value = range.low;
  return is_known;
}

// False too if the counter takes no value at all.
static bool find_span(Walk *walk, const UOp *counter, Interval *span) {
  Size end = counter->op == OP_RANGE ? arg_uop(counter->src[1]) : arg_item(counter->arg, 1);
  *span = (Interval){0, end.integer};
  if (counter->op == OP_RANGE && !find_value(walk, counter->src[0], &span->low)) return false;
  if (!size_is_known(end) && !find_value(walk, end.uop, &span->high)) return false;
  return span->low <= --span->high;
}

static bool is_first_use(Walk *walk, const UOp *counter) {
  for (int i = 0; i < walk->counter_count; i++)
    if (walk->counters[i] == counter) return false;
  walk->counters[walk->counter_count++] = counter;
  return true;
}

// The operands share no counter and the op is monotonic in each, so the extremes are at corners.
static bool find_at_corners(Walk *walk, const UOp *node, Interval *found) {
  Interval a, b;
  *found = (Interval){0, 0};
  // This only keeps an access inside a loop, and is no use of its counter.
  if (node->op == OP_MUL && uop_equals(node->src[1], 0)) return true;
  if (!find_extremes(walk, node->src[0], &a) || !find_extremes(walk, node->src[1], &b))
    return false;
  if (b.low != b.high && (node->op == OP_IDIV || node->op == OP_SHL || node->op == OP_SHR))
    return false;
  for (int corner = 0; corner < 4; corner++) {
    Wide operands[3] = {corner & 1 ? a.high : a.low, corner & 2 ? b.high : b.low};
    Wide value = alu_exact(node->op, node->dtype, operands);
    *found = corner ? (Interval){MIN(found->low, value), MAX(found->high, value)}
                    : (Interval){value, value};
  }
  return true;
}

// The lowest and highest values, if the node is certain to take both. `visits` bounds recursion.
static bool find_extremes(Walk *walk, const UOp *node, Interval *found) {
  if (++walk->visits > MOST_OFFSET_NODES || !dtype_is_int(node->dtype) ||
      dtype_lanes(node->dtype) > 1)
    return false;
  bool is_found = true;
  switch (node->op) {
  case OP_CONST: *found = uop_interval(node); break;
  case OP_DEFINE_VAR: *found = uop_interval(given_value(node, walk->values)); break;
  case OP_RANGE:
  case OP_SPECIAL: is_found = is_first_use(walk, node) && find_span(walk, node, found); break;
  case OP_CAST: is_found = find_extremes(walk, node->src[0], found); break;
  case OP_ADD:
  case OP_SUB:
  case OP_MUL:
  case OP_MAX:
  case OP_IDIV:
  case OP_SHL:
  case OP_SHR: is_found = find_at_corners(walk, node, found); break;
  default: return false;
  }
  return is_found && found->high <= INT64_MAX && dtype_holds(node->dtype, found->low, found->high);
}

static void check_access(const Check *check, const UOp *access) {
  const UOp *index = access->src[0], *memory = index->src[0];
  Interval reach;
  if (index_gate(index) || !find_extremes(&(Walk){.values = check->values}, index->src[1], &reach))
    return;
  reach.high += dtype_lanes((access->op == OP_STORE ? access->src[1] : access)->dtype) - 1;
  ptrdiff_t slot = slot_of(check->program, memory);
  if (slot >= 0) require_size(check, slot, (reach.high + 1) * elements_per_offset(memory));
  int64_t size = slot >= 0 ? check->sizes[slot] : arg_item(memory->arg, 1).integer;
  if (reach.low < 0 || reach.high >= size)
    fail(ERROR_INDEX, "%s %s element %lld of %s, which has %lld", check->program->name,
         access->op == OP_STORE ? "writes" : "reads",
         (long long)(reach.low < 0 ? reach.low : reach.high),
         slot >= 0 ? format_string("buffer %lld", (long long)memory->arg.integer)
                   : uop_name(memory),
         (long long)size);
}

static bool is_entered(const Check *check, const UOp *opener) {
  if (opener->op == OP_IF) return opener->src[0] == uop_bool(true);
  return range_is_entered(opener) ||
         find_span(&(Walk){.values = check->values}, opener, &(Interval){0});
}

static void check_listing(const Check *check) {
  const UOp *listing = check->program->listing, *doubtful = NULL;
  for (size_t at = 0; at < listing->source_count; at++) {
    const UOp *node = listing->src[at];
    if (doubtful) {
      if ((node->op == OP_ENDIF || node->op == OP_ENDRANGE) && node->src[0] == doubtful)
        doubtful = NULL;
    } else if (node->op == OP_IF || node->op == OP_RANGE) {
      doubtful = is_entered(check, node) ? NULL : node;
    } else if (node->op == OP_LOAD || node->op == OP_STORE) {
      check_access(check, node);
    }
  }
}

void program_check_reach(const Program *program, const int64_t *sizes, const Map *values) {
  bool is_safe = program->ast || program->buffer_count;
  for (size_t i = 0; i < program->buffer_count; i++)
    is_safe &= sizes[i] >= program->buffers[i].safe_size;
  if (is_safe || !program->listing) return;
  (program->ast ? check_views : check_listing)(&(Check){program, sizes, values});
  for (size_t i = 0; !program->ast && !program->variable_count && i < program->buffer_count; i++)
    program->buffers[i].safe_size = MIN(program->buffers[i].safe_size, sizes[i]);
}
