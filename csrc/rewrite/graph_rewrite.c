#include "rewrite/graph_rewrite.h"

#include "ir/graph.h"

enum {
  // Rewrites that may wait on one another: this many, and a few more for each node of the input.
  NESTED_REWRITE_LIMIT = 100000,
  NESTED_REWRITES_PER_NODE = 4,
  POLL_INTERVAL = 1 << 14,
  RULES_BLAMED = 8,
  TEMPORARIES_KEPT = 1 << 12,
};

typedef struct {
  UOp *node;
  size_t next_source;
} Frame;

// The frame at `depth` gets the final form of the successor that `rule` made from `rewritten`.
typedef struct {
  size_t depth;
  UOp *rewritten;
  Rule *rule; // NULL if the successor is only the node over its new sources
} Wait;

typedef struct {
  UOp *root;
  const Matcher *matcher;
  void *context;
  Map results;
  // Built-in rules depend on nothing but the node, and mark what they have finished. With them,
  // only the results of the input's shared nodes must last, and all else is forgotten now and then.
  bool may_forget;
  Map lasting_results;
  UOpList survivors;      // results of the input's nodes, since temporaries were last forgotten
  size_t first_temporary; // among the scope's references
  LIST(Frame) frames;
  UOpList operands; // the results of the sources that each frame has passed
  LIST(Wait) waits;
  size_t wait_limit;
} Rewriter;

static UOp in_progress;

static _Noreturn void blame(const Rewriter *rewriter, size_t first_wait, const char *fault) {
  Text rules = {0};
  Map named = {0};
  for (size_t i = first_wait; i < rewriter->waits.count && named.count < RULES_BLAMED; i++) {
    Rule *rule = rewriter->waits.items[i].rule;
    if (!rule || map_get(&named, rule)) continue;
    map_set(&named, rule, rule);
    text_printf(&rules, "\n  %s (%s:%d)", rule->name, rule->file, rule->line);
  }
  fail(ERROR_RECURSION, "rewriting does not end, because these rules %s:%s", fault,
       text_string(&rules));
}

static inline UOp *result_of(const Rewriter *rewriter, UOp *node) {
  if (node->settled & rewriter->matcher->settle_bit) return node;
  UOp *result = map_get(&rewriter->results, node);
  if (!result && node->object.references > 1) return map_get(&rewriter->lasting_results, node);
  if (result != &in_progress) return result;
  size_t first = 0;
  while (rewriter->waits.items[first].rewritten != node) first++;
  blame(rewriter, first, "bring back a node that they replaced");
}

static void record(Rewriter *rewriter, UOp *node, UOp *result) {
  if (node == result && rewriter->matcher->settle_bit)
    node->settled |= rewriter->matcher->settle_bit;
  else
    map_set(&rewriter->results, node, result);
}

static void finish(Rewriter *rewriter, UOp *result) {
  UOp *node = rewriter->frames.items[--rewriter->frames.count].node;
  LIST_PUSH(rewriter->operands, result);
  if (!rewriter->may_forget || rewriter->waits.count || result == node) {
    record(rewriter, node, result);
    return;
  }
  if (node->object.references > 1) map_set(&rewriter->lasting_results, node, result);
  if (!rewriter->survivors.count || LIST_LAST(rewriter->survivors) != result)
    LIST_PUSH(rewriter->survivors, result);
}

static void forget_temporaries(Rewriter *rewriter) {
  size_t end = scope_adopted_count();
  if (end - rewriter->first_temporary < TEMPORARIES_KEPT) return;
  for (size_t i = 0; i < rewriter->survivors.count; i++) hold(rewriter->survivors.items[i]);
  scope_release(rewriter->first_temporary, end);
  rewriter->first_temporary = scope_adopted_count();
  rewriter->survivors.count = 0;
  map_clear(&rewriter->results);
  // The way back up a deep graph needs the memory that the way down took.
  size_t bytes = rewriter->frames.capacity * sizeof(Frame);
  if (rewriter->frames.count > rewriter->frames.capacity / 4) return;
  rewriter->frames.items = scratch_shrink(rewriter->frames.items, bytes, bytes / 2);
  rewriter->frames.capacity /= 2;
}

// Returns whether the node's result is among the operands already, or must be worked out first.
static inline bool visit(Rewriter *rewriter, UOp *node) {
  UOp *result = result_of(rewriter, node);
  if (result)
    LIST_PUSH(rewriter->operands, result);
  else
    LIST_PUSH(rewriter->frames, (Frame){node, 0});
  return result;
}

static void wait_for(Rewriter *rewriter, UOp *rewritten, UOp *successor, Rule *rule) {
  if (rewriter->waits.count == NESTED_REWRITE_LIMIT && !rewriter->wait_limit)
    rewriter->wait_limit =
        NESTED_REWRITE_LIMIT + NESTED_REWRITES_PER_NODE * toposort(rewriter->root).count;
  if (rewriter->wait_limit && rewriter->waits.count == rewriter->wait_limit)
    blame(rewriter, rewriter->waits.count / 2, "keep making new nodes");
  LIST_PUSH(rewriter->waits, (Wait){rewriter->frames.count, rewritten, rule});
  map_set(&rewriter->results, rewritten, &in_progress);
  visit(rewriter, successor);
}

static bool fire(Rewriter *rewriter, UOp *node) {
  Rule *rule = NULL;
  UOp *successor = matcher_apply(rewriter->matcher, node, rewriter->context, &rule);
  if (!successor || successor == node) return false;
  wait_for(rewriter, node, successor, rule);
  return true;
}

// Returns NULL after stacking a source that is not done yet.
static UOp *over_new_sources(Rewriter *rewriter, Frame *frame) {
  UOp *node = frame->node;
  while (frame->next_source < node->source_count)
    if (!visit(rewriter, node->src[frame->next_source++])) return NULL;
  if (!node->source_count) return node;
  rewriter->operands.count -= node->source_count;
  return uop_with_sources(node, rewriter->operands.items + rewriter->operands.count);
}

static void step(Rewriter *rewriter, RewriteOrder order) {
  Frame *frame = &LIST_LAST(rewriter->frames);
  UOp *node = frame->node;
  if (rewriter->waits.count && LIST_LAST(rewriter->waits).depth == rewriter->frames.count) {
    UOp *result = rewriter->operands.items[--rewriter->operands.count];
    record(rewriter, rewriter->waits.items[--rewriter->waits.count].rewritten, result);
    finish(rewriter, result);
    return;
  }
  if (order == NODE_FIRST && frame->next_source == 0 && fire(rewriter, node)) return;
  UOp *copy = over_new_sources(rewriter, frame);
  if (!copy) return;
  UOp *known = copy == node ? NULL : result_of(rewriter, copy);
  if (known) {
    finish(rewriter, known);
  } else if (order == NODE_FIRST && copy != node) {
    wait_for(rewriter, node, copy, NULL);
  } else if (order == NODE_FIRST || !fire(rewriter, copy)) {
    if (copy != node) record(rewriter, copy, copy);
    finish(rewriter, copy);
  }
}

UOp *graph_rewrite(UOp *root, const Matcher *matcher, void *context, RewriteOrder order) {
  Rewriter rewriter = {.root = root,
                       .matcher = matcher,
                       .context = context,
                       .may_forget = matcher->settle_bit && order == SOURCES_FIRST,
                       .first_temporary = scope_adopted_count()};
  visit(&rewriter, root);
  for (size_t steps = 1; rewriter.frames.count; steps++) {
    if (steps % POLL_INTERVAL == 0) host.poll();
    if (rewriter.survivors.count && !rewriter.waits.count) forget_temporaries(&rewriter);
    step(&rewriter, order);
  }
  map_discard(&rewriter.results);
  map_discard(&rewriter.lasting_results);
  scratch_discard(rewriter.frames.items, rewriter.frames.capacity * sizeof(Frame));
  return rewriter.operands.items[0];
}
