// Rewriting a whole graph to a fixed point.
#pragma once

#include "rewrite/matcher.h"

typedef enum { SOURCES_FIRST, NODE_FIRST } RewriteOrder;

// Rules that cycle, or that grow the graph without end, fail with their files and lines.
UOp *graph_rewrite(UOp *root, const Matcher *matcher, void *context, RewriteOrder order);

// Costs only what is new: parts that this matcher has finished before are not entered.
static inline UOp *rewrite(UOp *root, Builtin *builtin) {
  const Matcher *matcher = builtin->matcher ? builtin->matcher : builtin_matcher(builtin);
  return root->settled & matcher->settle_bit ? root
                                             : graph_rewrite(root, matcher, NULL, SOURCES_FIRST);
}
