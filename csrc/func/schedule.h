// A Func's schedule: the loops that its directives make of its Vars, before sizes or a device are
// known. A directive is (verb, names, numbers). A schedule lives in scratch memory.
#pragma once

#include "ir/arg.h"

// Those from LOOP_UNROLLED on never count at run time.
typedef enum {
  LOOP_SERIAL,
  LOOP_PARALLEL,
  LOOP_BLOCK,
  LOOP_UNROLLED,
  LOOP_VECTOR,
  LOOP_THREAD
} LoopKind;

// No split, with those inside it, takes steps longer than this, so that indices cannot wrap.
enum { LONGEST_STEP = 1 << 28 };

// One that has been split counts `outer * factor + inner`, and two that have been fused are the
// digits of a third. Only the others run.
typedef struct NamedLoop NamedLoop;
struct NamedLoop {
  Arg name;
  NamedLoop *outer, *inner, *fused;
  int64_t factor;
  LoopKind kind;
  int dimension; // of a block or a thread
  size_t place;  // among those that run, outermost first
  bool is_reduced, is_bound;
  bool is_ordered;       // of an update, whose iterations may touch the same element
  int64_t start, extent; // if it is bound
};

typedef struct {
  NamedLoop *inner, *outer;
} Fusion;

// A loop of another Func: their names, and the serial of that Func's definition.
typedef struct {
  Arg func_name, loop;
  int64_t func;
} Level;

typedef enum { STORED_WHERE_COMPUTED, STORED_AT_LEVEL, STORED_AT_ROOT } StoredWhere;

typedef struct {
  Arg func_name;
  LIST(NamedLoop *) roots; // one for each name of a Var, the axes first
  LIST(NamedLoop *) running;
  NamedLoop *along_rows;    // of an update: the loop that is innermost by default, or NULL
  bool is_update, commutes; // the latter if its ordered loops may go in any order, one at a time
  LIST(Fusion) fusions;
  int split_count;
  bool is_automatic;          // the default schedule decides how the loops run
  bool is_inlined, is_inside; // after compute_inline, and after compute_at
  bool is_placed;             // after any other directive that says where it is computed or stored
  StoredWhere storage;
  Level computed, stored;
} LoopSchedule;

// Fails if a directive is not legal. `names` are those of the Func's Vars.
LoopSchedule *schedule_of(Arg func_name, const Box *names, int rank, const Box *directives);
// NULL if no Var has that name.
NamedLoop *schedule_root(const LoopSchedule *schedule, Arg name);
// The consumer's loop that a producer is computed in. Fails if nothing can be computed there.
const NamedLoop *schedule_site(const LoopSchedule *producer, const LoopSchedule *consumer);
// NULL if no loop that runs has that name.
NamedLoop *schedule_loop(const LoopSchedule *schedule, Arg name);
const char *no_such_loop(const LoopSchedule *schedule);
// Those of an update, with those of its Func's definition that say where it is computed and stored.
Box *directives_placed_like(const Box *directives, const Box *definition);
// The directives, in which the Func that had the number `old` has `consumer`, and any other -1.
Arg directives_with_consumer(const Box *directives, int64_t old, int64_t consumer);

static inline bool loop_is_fixed(LoopKind kind) { return kind >= LOOP_UNROLLED; }
static inline bool loop_has_groups(LoopKind kind) {
  return kind == LOOP_PARALLEL || kind == LOOP_BLOCK;
}
// What the directive that gave the loop its kind is called.
const char *loop_verb(const NamedLoop *loop);
_Noreturn void refuse_schedule(const LoopSchedule *schedule, const char *verb, Arg name,
                               const char *reason);
_Noreturn void refuse_storage(const LoopSchedule *producer, const char *reason);
_Noreturn void refuse_site(const LoopSchedule *producer, const char *reason);
