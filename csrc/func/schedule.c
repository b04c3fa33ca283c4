#include "func/schedule.h"

#include "base/text.h"
#include "codegen/nest/kernel.h"

enum { MAX_NAMED_LOOPS = 128 };

static const struct {
  const char *verb;
  LoopKind kind;
  int dimension;
} markings[] = {
    {"parallel", LOOP_PARALLEL, 0},  {"unroll", LOOP_UNROLLED, 0},
    {"vectorize", LOOP_VECTOR, 0},   {"blockIdx.x", LOOP_BLOCK, 0},
    {"blockIdx.y", LOOP_BLOCK, 1},   {"blockIdx.z", LOOP_BLOCK, 2},
    {"threadIdx.x", LOOP_THREAD, 0}, {"threadIdx.y", LOOP_THREAD, 1},
    {"threadIdx.z", LOOP_THREAD, 2},
};

const char *loop_verb(const NamedLoop *loop) {
  for (size_t i = 0; i < COUNT_OF(markings); i++)
    if (markings[i].kind == loop->kind && markings[i].dimension == loop->dimension)
      return markings[i].verb;
  return "for";
}

void refuse_schedule(const LoopSchedule *schedule, const char *verb, Arg name, const char *reason) {
  fail(ERROR_KERNEL_OPT, "cannot apply %.20s to '%.100s' of the Func '%.100s': %s", verb,
       arg_chars(name), arg_chars(schedule->func_name), reason);
}

void refuse_site(const LoopSchedule *producer, const char *reason) {
  fail(ERROR_KERNEL_OPT, "cannot compute the Func '%.100s' at '%.100s' of the Func '%.100s': %s",
       arg_chars(producer->func_name), arg_chars(producer->computed.loop),
       arg_chars(producer->computed.func_name), reason);
}

void refuse_storage(const LoopSchedule *producer, const char *reason) {
  const Level *level = &producer->stored;
  fail(ERROR_KERNEL_OPT, "cannot store the Func '%.100s' at %s: %s", arg_chars(producer->func_name),
       producer->storage == STORED_AT_ROOT
           ? "the root"
           : format_string("'%.100s' of the Func '%.100s'", arg_chars(level->loop),
                           arg_chars(level->func_name)),
       reason);
}

typedef struct {
  LoopSchedule *schedule;
  const char *verb;
  const Box *names, *numbers;
} Directive;

static void require(const Directive *directive, bool condition, const char *reason) {
  if (!condition)
    refuse_schedule(directive->schedule, directive->verb, directive->names->items[0], reason);
}

NamedLoop *schedule_root(const LoopSchedule *schedule, Arg name) {
  for (size_t i = 0; i < schedule->roots.count; i++)
    if (arg_same(schedule->roots.items[i]->name, name)) return schedule->roots.items[i];
  return NULL;
}

NamedLoop *schedule_loop(const LoopSchedule *schedule, Arg name) {
  for (size_t i = 0; i < schedule->running.count; i++)
    if (arg_same(schedule->running.items[i]->name, name)) return schedule->running.items[i];
  return NULL;
}

const char *no_such_loop(const LoopSchedule *schedule) {
  Text reason = {0};
  text_put(&reason, "it has no such loop, only (");
  for (size_t i = 0; i < schedule->running.count; i++)
    text_printf(&reason, "%s%.20s", i ? ", " : "", arg_chars(schedule->running.items[i]->name));
  text_char(&reason, ')');
  return text_string(&reason);
}

static NamedLoop *loop_named(const Directive *directive, uint32_t which) {
  const LoopSchedule *schedule = directive->schedule;
  Arg name = directive->names->items[which];
  NamedLoop *loop = schedule_loop(schedule, name);
  if (!loop) refuse_schedule(schedule, directive->verb, name, no_such_loop(schedule));
  return loop;
}

// A stage runs within one work group, so no loop of one can be shared out between groups.
static void require_no_groups(const LoopSchedule *producer, const LoopSchedule *of, size_t first) {
  for (NamedLoop **loop = of->running.items + first; loop < of->running.items + of->running.count;
       loop++)
    if (loop_has_groups((*loop)->kind))
      refuse_site(producer,
                  format_string("'%.100s' of '%.100s' would be inside it, and has had %s applied",
                                arg_chars((*loop)->name), arg_chars(of->func_name),
                                loop_verb(*loop)));
}

const NamedLoop *schedule_site(const LoopSchedule *producer, const LoopSchedule *consumer) {
  const NamedLoop *loop = schedule_loop(consumer, producer->computed.loop);
  if (!loop) refuse_site(producer, no_such_loop(consumer));
  if (loop->is_reduced) refuse_site(producer, "that loop is part of a reduction");
  if (loop->kind == LOOP_UNROLLED || loop->kind == LOOP_VECTOR)
    refuse_site(producer, format_string("that loop has had %s applied", loop_verb(loop)));
  require_no_groups(producer, consumer, loop->place + 1);
  require_no_groups(producer, producer, 0);
  return loop;
}

Arg directives_with_consumer(const Box *directives, int64_t old, int64_t consumer) {
  Arg *items = SCRATCH(Arg, directives->count);
  for (uint32_t i = 0; i < directives->count; i++) {
    items[i] = directives->items[i];
    Arg verb = arg_item(items[i], 0);
    if (strcmp(arg_chars(verb), "compute_at") != 0 && strcmp(arg_chars(verb), "store_at") != 0)
      continue;
    bool is_consumer = arg_item(arg_item(items[i], 2), 0).integer == old;
    items[i] = TUPLE(verb, arg_item(items[i], 1), TUPLE(arg_int(is_consumer ? consumer : -1)));
  }
  return arg_tuple(items, directives->count);
}

Box *directives_placed_like(const Box *directives, const Box *definition) {
  LIST(Arg) all = {0};
  for (uint32_t i = 0; i < directives->count; i++) LIST_PUSH(all, directives->items[i]);
  for (uint32_t i = 0; i < definition->count; i++) {
    const char *verb = arg_chars(arg_item(definition->items[i], 0));
    if (strstr(verb, "compute_") || strstr(verb, "store_")) LIST_PUSH(all, definition->items[i]);
  }
  return box_new(ARG_TUPLE, all.items, all.count);
}

static NamedLoop *new_loop(NamedLoop loop) {
  return memcpy(scratch(sizeof loop), &loop, sizeof loop);
}

static void require_kind(const Directive *directive, const NamedLoop *loop, bool condition) {
  if (!condition)
    require(directive, false, format_string("it has had %s applied", loop_verb(loop)));
}

// The outer loop stays parallel if this one was.
static NamedLoop *split(const Directive *directive, NamedLoop *loop, Arg outer, Arg inner) {
  LoopSchedule *schedule = directive->schedule;
  int64_t factor = directive->numbers->items[0].integer;
  if (factor < 1 || factor > LONGEST_STEP)
    require(directive, false,
            format_string("the factor must be from 1 to 2**28, not %lld", (long long)factor));
  require_kind(directive, loop, !loop_is_fixed(loop->kind));
  require(directive, schedule->running.count + 2 * schedule->fusions.count < MAX_NAMED_LOOPS,
          "there would be over 128 loops");
  const NamedLoop *taken[] = {schedule_loop(schedule, outer), schedule_loop(schedule, inner)};
  require(directive,
          !arg_same(outer, inner) && (!taken[0] || taken[0] == loop) &&
              (!taken[1] || taken[1] == loop),
          "the two new loops need names that no other loop has");
  schedule->split_count++;
  loop->factor = factor;
  loop->outer =
      new_loop((NamedLoop){outer, .kind = loop->kind, .dimension = loop->dimension,
                           .is_reduced = loop->is_reduced, .is_ordered = loop->is_ordered});
  loop->inner =
      new_loop((NamedLoop){inner, .is_reduced = loop->is_reduced, .is_ordered = loop->is_ordered});
  LIST_PUSH(schedule->running, NULL);
  NamedLoop **at = &LIST_LAST(schedule->running);
  for (; at[-1] != loop; at--) *at = at[-1];
  at[-1] = loop->outer;
  return *at = loop->inner;
}

// The fused loop takes the place of the inner one.
static void fuse(const Directive *directive) {
  LoopSchedule *schedule = directive->schedule;
  NamedLoop *inner = loop_named(directive, 0), *outer = loop_named(directive, 1);
  Arg name = directive->names->items[2];
  const NamedLoop *taken = schedule_loop(schedule, name);
  require(directive, inner != outer, "it is named twice");
  require(directive, !taken || taken == inner || taken == outer,
          "the new loop needs a name that no other loop has");
  require_kind(directive, inner, inner->kind == LOOP_SERIAL);
  if (outer->kind != LOOP_SERIAL)
    refuse_schedule(schedule, "fuse", outer->name,
                    format_string("it has had %s applied", loop_verb(outer)));
  require(directive, inner->is_reduced == outer->is_reduced,
          "only one of the two loops is part of a reduction");
  require(directive, !inner->is_ordered && !outer->is_ordered, "one of the two must run in order");
  inner->fused = outer->fused = new_loop((NamedLoop){name, .is_reduced = inner->is_reduced});
  LIST_PUSH(schedule->fusions, (Fusion){inner, outer});
  size_t count = 0;
  for (size_t at = 0; at < schedule->running.count; at++) {
    NamedLoop *loop = schedule->running.items[at];
    if (loop != outer) schedule->running.items[count++] = loop == inner ? inner->fused : loop;
  }
  schedule->running.count = count;
}

static Arg unused_name(const LoopSchedule *schedule, Arg like) {
  for (int number = 1;; number++) {
    Arg name = arg_string(format_string("%s.%d", arg_chars(like), number));
    if (!schedule_loop(schedule, name)) return name;
  }
}

// With a number, the loop is split first: the outer one is parallel, or else the inner is marked.
static void mark(const Directive *directive, LoopKind kind, int dimension) {
  const LoopSchedule *schedule = directive->schedule;
  NamedLoop *loop = loop_named(directive, 0);
  if (directive->numbers->count) {
    NamedLoop *inner = split(directive, loop, loop->name, unused_name(schedule, loop->name));
    if (kind == LOOP_VECTOR && (!is_power_of_two(loop->factor) || loop->factor > MAX_VECTOR_LANES))
      require(directive, false,
              format_string("lanes must be a power of two, at most 64, not %lld",
                            (long long)loop->factor));
    loop = kind == LOOP_PARALLEL ? loop->outer : inner;
  }
  require_kind(directive, loop, loop->kind == LOOP_SERIAL);
  require(directive, !loop->is_reduced || loop_is_fixed(kind),
          "the iterations of a reduction would race");
  // Copies would all read before any wrote, so such a loop stays a loop.
  if (loop->is_ordered && kind == LOOP_UNROLLED) return;
  require(directive, !loop->is_ordered,
          "its iterations may touch the same element, so they would race");
  require(directive, !loop->is_reduced || kind != LOOP_THREAD || !schedule->is_update,
          "threads would read the Func while another updates it");
  int groups = loop_has_groups(kind);
  for (size_t i = 0; i < schedule->running.count; i++) {
    const NamedLoop *other = schedule->running.items[i];
    groups += loop_has_groups(other->kind);
    if (kind != LOOP_PARALLEL && kind != LOOP_UNROLLED && other->kind == kind &&
        other->dimension == dimension &&
        !(kind == LOOP_VECTOR && other->is_reduced && loop->is_reduced))
      require(directive, false,
              format_string("'%.100s' has had that applied", arg_chars(other->name)));
  }
  require(directive, groups <= 3, "at most three loops can be parallel or bound to blocks");
  loop->kind = kind;
  loop->dimension = dimension;
}

// The loops keep their set of places, and the first that is named takes the innermost.
static void reorder(const Directive *directive) {
  Map named = {0};
  NamedLoop **loops = SCRATCH(NamedLoop *, directive->names->count);
  for (uint32_t i = 0; i < directive->names->count; i++) {
    loops[i] = loop_named(directive, i);
    if (map_get(&named, loops[i]))
      refuse_schedule(directive->schedule, "reorder", loops[i]->name, "it is named twice");
    map_set(&named, loops[i], loops[i]);
  }
  NamedLoop **running = directive->schedule->running.items;
  for (size_t at = directive->schedule->running.count; at-- > 0;)
    if (map_get(&named, running[at])) running[at] = *loops++;
}

static void bound(const Directive *directive) {
  NamedLoop *root = schedule_root(directive->schedule, directive->names->items[0]);
  require(directive, root && !root->is_reduced, "it is not one of the Func's axes");
  require(directive, !root->is_bound, "it is already bound");
  root->is_bound = true;
  root->start = directive->numbers->items[0].integer;
  root->extent = directive->numbers->items[1].integer;
  require(directive,
          root->extent > 0 && root->extent <= INT32_MAX && root->start >= INT32_MIN &&
              root->start <= INT32_MAX - root->extent,
          "the extent must be positive, and the range must fit in int32");
}

// Recursion is bounded by the limit on a schedule's loops.
static const NamedLoop *checked_after(const LoopSchedule *schedule, const NamedLoop *loop,
                                      const NamedLoop *before) {
  if (loop->inner)
    return checked_after(schedule, loop->inner, checked_after(schedule, loop->outer, before));
  if (before && loop->place < before->place)
    refuse_schedule(schedule, "reorder", loop->name,
                    format_string("outside '%.100s', it would read what is not yet computed",
                                  arg_chars(before->name)));
  return loop;
}

static void check_update_order(const LoopSchedule *schedule) {
  const NamedLoop *before = NULL;
  for (size_t i = 0; !schedule->commutes && i < schedule->roots.count; i++)
    if (schedule->roots.items[i]->is_ordered)
      before = checked_after(schedule, schedule->roots.items[i], before);
}

static bool is_tuple_of(Arg tuple, ArgKind kind) {
  for (uint32_t i = 0; tuple.kind == ARG_TUPLE && i < tuple.box->count; i++)
    if (arg_item(tuple, i).kind != kind) return false;
  return tuple.kind == ARG_TUPLE;
}

static bool is_call(const Directive *directive, const char *verb, uint32_t names,
                    uint32_t numbers) {
  return strcmp(directive->verb, verb) == 0 && directive->names->count == names &&
         directive->numbers->count == numbers;
}

static Level level_of(const Directive *directive) {
  return (Level){directive->names->items[0], directive->names->items[1],
                 directive->numbers->items[0].integer};
}

// Returns false unless the directive says where the Func is computed or stored.
static bool place(const Directive *directive) {
  LoopSchedule *schedule = directive->schedule;
  bool inlines = is_call(directive, "compute_inline", 0, 0);
  if (inlines || is_call(directive, "compute_root", 0, 0)) {
    schedule->is_inlined = inlines;
    schedule->is_placed = !inlines;
    schedule->is_inside = false;
    schedule->storage = STORED_WHERE_COMPUTED;
  } else if (is_call(directive, "compute_at", 2, 1)) {
    schedule->is_inlined = false;
    schedule->is_inside = schedule->is_placed = true;
    schedule->computed = level_of(directive);
  } else if (is_call(directive, "store_at", 2, 1)) {
    schedule->storage = STORED_AT_LEVEL;
    schedule->is_placed = true;
    schedule->stored = level_of(directive);
  } else if (is_call(directive, "store_root", 0, 0)) {
    schedule->storage = STORED_AT_ROOT;
    schedule->is_placed = true;
  } else {
    return false;
  }
  return true;
}

static void follow(LoopSchedule *schedule, Arg given) {
  if (!arg_is_tuple(given, 3) || arg_item(given, 0).kind != ARG_STRING ||
      !is_tuple_of(arg_item(given, 1), ARG_STRING) || !is_tuple_of(arg_item(given, 2), ARG_INT))
    fail(ERROR_KERNEL_OPT, "the numbers in the schedule of the Func '%.100s' must fit in 64 bits",
         arg_chars(schedule->func_name));
  Directive directive = {schedule, arg_chars(arg_item(given, 0)), arg_item(given, 1).box,
                         arg_item(given, 2).box};
  const Arg *names = directive.names->items;
  if (is_call(&directive, "in_order", directive.names->count, 2) && !schedule->is_update) {
    schedule->is_update = true;
    if (directive.numbers->items[1].bits < schedule->roots.count)
      schedule->along_rows = schedule->roots.items[directive.numbers->items[1].integer];
    schedule->commutes = directive.numbers->items[0].integer;
    for (uint32_t i = 0; i < directive.names->count; i++)
      loop_named(&directive, i)->is_ordered = true;
    return;
  }
  if (place(&directive)) return;
  if (is_call(&directive, "bound", 1, 2)) {
    bound(&directive);
    return;
  }
  // The default schedule of a pipeline cuts tiles, and leaves the rest to that of the kernel.
  schedule->is_automatic = is_call(&directive, "by_default", 0, 0);
  if (schedule->is_automatic) return;
  if (is_call(&directive, "split", 3, 1)) {
    split(&directive, loop_named(&directive, 0), names[1], names[2]);
  } else if (is_call(&directive, "fuse", 3, 0)) {
    fuse(&directive);
  } else if (is_call(&directive, "reorder", directive.names->count, 0)) {
    reorder(&directive);
  } else {
    size_t i = 0;
    while (i < COUNT_OF(markings) && !is_call(&directive, markings[i].verb, 1, 0) &&
           !is_call(&directive, markings[i].verb, 1, 1))
      i++;
    if (i == COUNT_OF(markings)) fail(ERROR_TYPE, "'%.20s' is not a directive", directive.verb);
    mark(&directive, markings[i].kind, markings[i].dimension);
  }
}

// Of the loops that are not reduced.
static void make_innermost(LoopSchedule *schedule, NamedLoop *loop) {
  for (NamedLoop **at = schedule->running.items; at < &LIST_LAST(schedule->running); at++) {
    if (*at != loop || at[1]->is_reduced) continue;
    at[0] = at[1];
    at[1] = loop;
  }
}

LoopSchedule *schedule_of(Arg func_name, const Box *names, int rank, const Box *directives) {
  LoopSchedule *schedule = SCRATCH(LoopSchedule, 1);
  *schedule = (LoopSchedule){func_name, .is_automatic = true};
  for (int i = 0; i < (int)names->count; i++) {
    if (schedule_root(schedule, names->items[i])) continue;
    LIST_PUSH(schedule->roots, new_loop((NamedLoop){names->items[i], .is_reduced = i >= rank}));
    LIST_PUSH(schedule->running, LIST_LAST(schedule->roots));
  }
  for (uint32_t i = 0; i < directives->count; i++) follow(schedule, directives->items[i]);
  if (schedule->is_automatic && schedule->along_rows)
    make_innermost(schedule, schedule->along_rows);
  for (size_t at = 0; at < schedule->running.count; at++) schedule->running.items[at]->place = at;
  check_update_order(schedule);
  return schedule;
}
