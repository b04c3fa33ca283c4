// Patterns over nodes, and the search for the ways in which one matches.
#pragma once

#include "ir/uop.h"

enum { MAX_CAPTURES = 64, MAX_PATTERN_DEPTH = 100, MAX_PATTERN_NODES = 4096, NO_CAPTURE = -1 };

typedef enum {
  SOURCES_FREE, // not looked at
  SOURCES_ORDERED,
  SOURCES_UNORDERED,
  SOURCES_EVERY,  // the one part matches each source
  SOURCES_CHOICE, // one of the parts matches the node itself
} SourceMode;

// Owned by the rule that it is part of.
typedef struct Pattern {
  OpSet ops;
  unsigned scalars; // accepted with any number of lanes
  bool has_dtypes, has_arg, allows_more_sources;
  bool is_strict; // ill-typed nodes do not count as having their op
  bool is_branching;
  SourceMode mode;
  int capture;
  Arg arg;
  uint32_t dtype_count, part_count;
  DType *dtypes; // accepted exactly, besides `scalars`
  struct Pattern **parts;
} Pattern;

#define ALL_OPS (~(OpSet)0)

// Makes `*slot` a pattern that matches anything. It is stored first, so that a failure while the
// rest is filled in leaves nothing unowned.
Pattern *pattern_create(Pattern **slot);
Pattern **pattern_add_part(Pattern *pattern);
// Call once the parts are complete.
void pattern_finish(Pattern *pattern);
void pattern_free(Pattern *pattern);

// Calls `found` for each way that the pattern matches, until it returns a node. `captures` must
// start empty, and holds the captured nodes during each call.
UOp *pattern_search(const Pattern *pattern, UOp *node, UOp **captures, UOp *(*found)(void *),
                    void *context);
