#include "rewrite/graph_rewrite.h"

#include "ir/graph.h"

enum {
  // Rewrites that may wait on one another: this many, and a few more for each node of the input.
  NESTED_REWRITE_LIMIT = 100000,
  NESTED_REWRITES_PER_NODE = 4,
  POLL_INTERVAL = 1 << 14,
  RULES_BLAMED = 8,
};

typedef struct {
  UOp *node;
  size_t next_source;
} Frame;

// The frame at `depth` gets the final form of `successor`, which `rule` made from `rewritten`.
typedef struct {
  size_t depth;
  UOp *rewritten, *successor;
  Rule *rule; // NULL if the successor is only the node over its new sources
} Wait;

typedef struct {
  UOp *root;
  const Matcher *matcher;
  void *context;
  Map results;
  LIST(Frame) frames;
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
  record(rewriter, rewriter->frames.items[--rewriter->frames.count].node, result);
}

static void wait_for(Rewriter *rewriter, UOp *rewritten, UOp *successor, Rule *rule) {
  if (rewriter->waits.count == NESTED_REWRITE_LIMIT && !rewriter->wait_limit)
    rewriter->wait_limit =
        NESTED_REWRITE_LIMIT + NESTED_REWRITES_PER_NODE * toposort(rewriter->root).count;
  if (rewriter->wait_limit && rewriter->waits.count == rewriter->wait_limit)
    blame(rewriter, rewriter->waits.count / 2, "keep making new nodes");
  LIST_PUSH(rewriter->waits, (Wait){rewriter->frames.count, rewritten, successor, rule});
  map_set(&rewriter->results, rewritten, &in_progress);
  if (!result_of(rewriter, successor)) LIST_PUSH(rewriter->frames, (Frame){successor, 0});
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
  UOp *node = frame->node, *few[16];
  while (frame->next_source < node->source_count) {
    UOp *source = node->src[frame->next_source++];
    if (result_of(rewriter, source)) continue;
    LIST_PUSH(rewriter->frames, (Frame){source, 0});
    return NULL;
  }
  UOp **sources = node->source_count <= COUNT_OF(few) ? few : SCRATCH(UOp *, node->source_count);
  for (uint32_t i = 0; i < node->source_count; i++) sources[i] = result_of(rewriter, node->src[i]);
  return uop_with_sources(node, sources);
}

static void step(Rewriter *rewriter, RewriteOrder order) {
  Frame *frame = &LIST_LAST(rewriter->frames);
  UOp *node = frame->node;
  if (rewriter->waits.count && LIST_LAST(rewriter->waits).depth == rewriter->frames.count) {
    Wait wait = LIST_LAST(rewriter->waits);
    UOp *result = result_of(rewriter, wait.successor);
    if (!result) fail(ERROR_RUNTIME, "a rewrite resumed before its successor was finished");
    rewriter->waits.count--;
    if (wait.rewritten != node) record(rewriter, wait.rewritten, result);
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
  Rewriter rewriter = {.root = root, .matcher = matcher, .context = context};
  if (!result_of(&rewriter, root)) LIST_PUSH(rewriter.frames, (Frame){root, 0});
  for (size_t steps = 1; rewriter.frames.count; steps++) {
    if (steps % POLL_INTERVAL == 0) host.poll();
    step(&rewriter, order);
  }
  UOp *result = result_of(&rewriter, root);
  map_discard(&rewriter.results);
  scratch_discard(rewriter.frames.items, rewriter.frames.capacity * sizeof(Frame));
  return result;
}
