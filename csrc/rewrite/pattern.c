#include "rewrite/pattern.h"

#include <stdlib.h>

enum { MAX_UNORDERED = 8, MAX_OPEN_CHOICES = 256 };

Pattern *pattern_create(Pattern **slot) {
  *slot = heap_alloc(sizeof(Pattern));
  (*slot)->ops = ALL_OPS;
  (*slot)->capture = NO_CAPTURE;
  return *slot;
}

Pattern **pattern_add_part(Pattern *pattern) {
  Pattern **parts = heap_alloc((pattern->part_count + 1) * sizeof(Pattern *));
  if (pattern->parts) memcpy(parts, pattern->parts, pattern->part_count * sizeof(Pattern *));
  free(pattern->parts);
  pattern->parts = parts;
  return &parts[pattern->part_count++];
}

void pattern_finish(Pattern *pattern) {
  if (pattern->mode == SOURCES_UNORDERED && pattern->part_count > MAX_UNORDERED)
    fail(ERROR_VALUE, "a pattern can match at most %d sources in any order", MAX_UNORDERED);
  pattern->is_branching = pattern->mode == SOURCES_UNORDERED || pattern->mode == SOURCES_CHOICE;
  OpSet offered = 0;
  for (uint32_t i = 0; i < pattern->part_count; i++) {
    pattern->is_branching |= pattern->parts[i]->is_branching;
    offered |= pattern->parts[i]->ops;
  }
  if (pattern->mode == SOURCES_CHOICE) pattern->ops &= offered;
}

void pattern_free(Pattern *pattern) {
  if (!pattern) return;
  for (uint32_t i = 0; i < pattern->part_count; i++) pattern_free(pattern->parts[i]);
  release(arg_object(pattern->arg));
  free(pattern->parts);
  free(pattern->dtypes);
  free(pattern);
}

typedef struct {
  UOp **captures;
  UOp *(*found)(void *);
  void *context;
  int trail[MAX_CAPTURES], trail_length, open_choices; // the trail lists captures in the order made
} Search;

// What is left to match: the sources of `node` from `next` on, and after them `rest`.
typedef struct Goal {
  const Pattern *pattern;
  UOp *node;
  uint32_t next;
  unsigned parts_used;
  const struct Goal *rest;
} Goal;

static inline bool accepts_dtype(const Pattern *pattern, DType t) {
  if (!pattern->has_dtypes || dtype_in(t, pattern->scalars)) return true;
  for (uint32_t i = 0; i < pattern->dtype_count; i++)
    if (pattern->dtypes[i] == t) return true;
  return false;
}

static inline bool accepts_node(Search *search, const Pattern *pattern, UOp *node) {
  if (!(pattern->ops >> (pattern->is_strict ? node->op : node->written_op) & 1)) return false;
  if (!accepts_dtype(pattern, node->dtype)) return false;
  if (pattern->has_arg && !arg_equal_in_value(pattern->arg, node->arg)) return false;
  if (pattern->mode == SOURCES_ORDERED || pattern->mode == SOURCES_UNORDERED) {
    if (node->source_count < pattern->part_count) return false;
    if (node->source_count > pattern->part_count && !pattern->allows_more_sources) return false;
  }
  if (pattern->capture == NO_CAPTURE) return true;
  if (search->captures[pattern->capture]) return search->captures[pattern->capture] == node;
  search->captures[pattern->capture] = node;
  search->trail[search->trail_length++] = pattern->capture;
  return true;
}

static uint32_t sources_to_match(const Pattern *pattern, const UOp *node) {
  return pattern->mode == SOURCES_EVERY ? node->source_count : pattern->part_count;
}

static const Pattern *part_for(const Pattern *pattern, uint32_t source) {
  return pattern->parts[pattern->mode == SOURCES_EVERY ? 0 : source];
}

static bool match_unbranching(Search *search, const Pattern *pattern, UOp *node) {
  if (!accepts_node(search, pattern, node)) return false;
  for (uint32_t i = 0; i < sources_to_match(pattern, node); i++)
    if (!match_unbranching(search, part_for(pattern, i), node->src[i])) return false;
  return true;
}

static UOp *match(Search *search, const Pattern *pattern, UOp *node, const Goal *rest);

static UOp *pursue(Search *search, const Goal *goal) {
  while (goal && goal->next == sources_to_match(goal->pattern, goal->node)) goal = goal->rest;
  if (!goal) return search->found(search->context);
  const Pattern *pattern = goal->pattern;
  UOp *source = goal->node->src[goal->next];
  Goal after = *goal;
  after.next++;
  if (pattern->mode != SOURCES_UNORDERED)
    return match(search, part_for(pattern, goal->next), source, &after);
  for (uint32_t part = 0; part < pattern->part_count; part++) {
    if (goal->parts_used >> part & 1) continue;
    after.parts_used = goal->parts_used | 1u << part;
    UOp *result = match(search, pattern->parts[part], source, &after);
    if (result) return result;
  }
  return NULL;
}

static UOp *match(Search *search, const Pattern *pattern, UOp *node, const Goal *rest) {
  int mark = search->trail_length;
  UOp *result = NULL;
  if (++search->open_choices > MAX_OPEN_CHOICES)
    fail(ERROR_RECURSION, "a match needs more than %d choices at once", MAX_OPEN_CHOICES);
  if (!pattern->is_branching) {
    if (match_unbranching(search, pattern, node)) result = pursue(search, rest);
  } else if (accepts_node(search, pattern, node)) {
    if (pattern->mode != SOURCES_CHOICE)
      result = pursue(search, &(Goal){pattern, node, 0, 0, rest});
    for (uint32_t i = 0; pattern->mode == SOURCES_CHOICE && !result && i < pattern->part_count; i++)
      result = match(search, pattern->parts[i], node, rest);
  }
  search->open_choices--;
  while (search->trail_length > mark)
    search->captures[search->trail[--search->trail_length]] = NULL;
  return result;
}

UOp *pattern_search(const Pattern *pattern, UOp *node, UOp **captures, UOp *(*found)(void *),
                    void *context) {
  Search search; // not zeroed as a whole: this is the hottest path of a rewrite
  search.captures = captures;
  search.found = found;
  search.context = context;
  search.trail_length = search.open_choices = 0;
  return match(&search, pattern, node, NULL);
}
