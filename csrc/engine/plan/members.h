// Making one kernel of several items of a schedule, its members. join.c chooses them.
#pragma once

#include "codegen/schedule/placement.h"
#include "tensor/kernels/schedule.h"

enum { LONGEST_CHAIN = 8, MOST_MEMBERS = 16 }; // the first bounds the time that join.c takes

typedef LIST(size_t) Numbers;

// For each item: those that must run before it, and those that read it.
typedef struct {
  Numbers needs, readers;
} Edges;

typedef struct {
  Schedule schedule;
  UOp *graph;
  size_t input_count;
  size_t *readers; // for each item: how many others read its output, and one more if the user does
  Edges *edges;
  Map surveys; // by graph
} Joining;

typedef struct {
  size_t items[MOST_MEMBERS], count; // last first
  bool is_output[MOST_MEMBERS];      // but for the last, which always is
  Placement placement;
} Members;

// The item that has the slot for its first output, or NULL for an input.
static inline ScheduleItem *item_with_slot(const Joining *joining, size_t slot) {
  return slot < joining->input_count ? NULL : &joining->schedule.items[slot - joining->input_count];
}
static inline double item_bytes(const ScheduleItem *item) {
  return (double)item->size * dtype_bytes(item->dtype);
}
const Target *target_named(Arg device);

// Fills in `readers` and `edges`.
void note_readers(Joining *joining);
// Keeps only these items, in this order.
void keep_items(Joining *joining, const size_t *kept, size_t count);

bool may_be_producer(const ScheduleItem *item, const ScheduleItem *reader);
// NULL if the item can be joined with no other.
const Survey *survey_for(Joining *joining, const ScheduleItem *item);
bool is_product(Joining *joining, const ScheduleItem *item);
// It has no rows if they cannot be joined, or are better apart.
Placement place_members(Joining *joining, const Members *members);
// The same, for them as a chain of two products on a GPU.
Placement place_chain(const Joining *joining, const Members *members);
// Makes the last member the kernel of them all, and the other outputs second outputs of it. The
// rest are no longer needed. Returns false, having changed nothing, if it would lose its place.
bool join_members(Joining *joining, const Members *members);

// fans.c: joins each large value that several kernels read with all of them, where that pays.
void join_fans(Joining *joining);
