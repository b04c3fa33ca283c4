// A Func with all that it reads. Each member's position is its parameter number in every kernel,
// so the output is 0. A pipeline lives in scratch memory.
#pragma once

#include "func/reals.h"
#include "func/schedule.h"
#include "func/source.h"
#include "ir/bounds.h"

// Indices are int32 while no buffer or loop is longer than this, and no start beyond half of it.
enum { SMALL_SIZE = 1 << 30 };

typedef struct {
  const Source *source;
  const Box *directives;        // of a Func: its own, or those of the default schedule
  const LoopSchedule *schedule; // likewise
  UOp *value;                   // of a Func, without the reductions that are empty
  Interval *region;             // for each axis: what is computed of a Func, or all of an input
  UOp **sizes;                  // for each axis, once member_size() has made a variable of it
  Interval values;              // that the elements of an integer Func can have
  Box *varying_shape;           // of the output's steps, if `region` is only the largest
  Reals reals;                  // likewise, of a float one
  bool is_needed;               // some element of it is read
  bool has_producers;           // others are computed inside its loops
  bool is_idle;                 // an update whose domain is empty
  size_t first_step, last_step; // of its Func, which all have one region and one layout
  int partials; // of an update: if not 0, it folds so many parts of its domain into separate copies
  size_t consumer, kernel; // the members in whose loop, and in whose kernel, it is computed
  const NamedLoop *site;   // that loop, or NULL
  uint64_t cropped_axes;   // whose Vars have extents, but of which only a part is computed
  uint64_t fixed_axes;     // whose regions are compiled in
  uint64_t varying_axes;   // whose regions are only the largest that an export can have
  UOp *graph;              // of its kernel, if that has been made already
} Member;

typedef struct {
  Member *members;
  size_t count;
  Map slots;
  bool is_sized;   // otherwise nothing is checked, and every size is taken to be small but not 0
  bool is_guessed; // its sizes are made up, so reads are not checked
  bool is_large, has_producers;
  int64_t least_bound; // if not 0, sizes are compiled for powers of two from this
} Pipeline;

// Fails if a compute_at or a store_at is not legal.
Pipeline *pipeline_new(Source *output);
static inline size_t slot_read_by(const Pipeline *pipeline, const UOp *read) {
  return (size_t)map_get_index(&pipeline->slots, source_read_by(read));
}
// Whether it is a Func that is not inlined into its readers.
static inline bool member_is_stored(const Pipeline *pipeline, size_t slot) {
  const Member *member = &pipeline->members[slot];
  return member->value && member->is_needed &&
         (!slot || member->first_step != member->last_step ||
          (member->directives->count && !member->schedule->is_inlined) || member->has_producers);
}
static inline bool member_has_kernel(const Pipeline *pipeline, size_t slot) {
  return member_is_stored(pipeline, slot) && !pipeline->members[slot].site &&
         !pipeline->members[slot].is_idle;
}
// The axis over which a loop of a step runs, or -1 if it runs over its Var's extent.
int axis_of_loop(const Source *step, int loop);
static inline int64_t interval_length(Interval span) { return (int64_t)(span.high - span.low + 1); }
LoopSchedule *schedule_for(const Source *func, const Box *directives);

// The start or the length of an axis in memory: a CONST where no run can change it, otherwise a
// variable. Both have the type of indices.
UOp *member_start(const Pipeline *pipeline, size_t slot, int axis);
UOp *member_size(const Pipeline *pipeline, size_t slot, int axis);

// regions.c: finds what is needed of each Func, and fails if a read could leave its input.
// `shapes` has a tuple for each input, and for the output unless its Vars give its shape.
void pipeline_set_sizes(Pipeline *pipeline, const Box *const *shapes);

// Of a Var that has an extent.
Interval span_of_var(Pipeline *pipeline, const UOp *var);

// inline.c: all that the kernel of a member depends on, as a node that holds no Source. It is a
// KERNEL of a SINK of loop nests: its own, then those of its producers, each after its readers. The
// arg has these items, and then a tuple of them for each producer, in which its consumer goes by
// its place in that order.
enum {
  DETAIL_NAME,
  DETAIL_VAR_NAMES,
  DETAIL_RANK,
  DETAIL_DIRECTIVES,
  DETAIL_RANGE_NAMES,
  DETAIL_WHOLE_AXES, // of a producer that has updates, a bit for each that is not always pure; or
                     // None
  DETAIL_COUNT
};
UOp *kernel_graph_of(const Pipeline *pipeline, size_t slot);
