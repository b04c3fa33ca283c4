#include "rewrite/matcher.h"

#include <stdlib.h>

#include "base/platform/clock.h"
#include "rewrite/pattern_parse.h"
#include "rewrite/trace.h"

static void destroy_rule(Resource *resource) {
  Rule *rule = (Rule *)resource;
  pattern_free(rule->pattern);
  if (rule->host_data) host.release_foreign(rule->host_data);
  free(rule->name);
  free(rule->file);
}

Rule *rule_new(const char *name, const char *file, int line, RuleBody body) {
  Rule *rule = resource_new(sizeof *rule, destroy_rule);
  rule->name = heap_string(name);
  rule->file = heap_string(file);
  rule->line = line;
  rule->body = body;
  return rule;
}

static UOp *call_body(void *match) { return ((Match *)match)->rule->body(match); }

static UOp *rule_apply(Rule *rule, UOp *node, void *context) {
  enum { FEW = sizeof CAPTURE_NAMES };
  Match match; // a fixed count clears inline, and is enough for every built-in rule
  match.rule = rule;
  match.root = node;
  match.context = context;
  memset(match.captures, 0, FEW * sizeof(UOp *));
  if (rule->capture_count > FEW) memset(match.captures, 0, sizeof match.captures);
  return pattern_search(rule->pattern, node, match.captures, call_body, &match);
}

static void destroy_matcher(Resource *resource) {
  Matcher *matcher = (Matcher *)resource;
  for (size_t i = 0; i < matcher->rule_count; i++) release(matcher->rules[i]);
  free(matcher->rules);
  free(matcher->candidates);
}

static Candidate candidate_for(Rule *rule) {
  const Pattern *pattern = rule->pattern;
  Candidate candidate = {{ALL_OPS, ALL_OPS},
                         pattern->has_dtypes && !pattern->dtype_count ? pattern->scalars : ~0u,
                         rule};
  if (pattern->mode == SOURCES_ORDERED || pattern->mode == SOURCES_UNORDERED)
    for (uint32_t i = 0, filled = 0; i < pattern->part_count && filled < COUNT_OF(candidate.needs);
         i++)
      if (pattern->parts[i]->ops != ALL_OPS) candidate.needs[filled++] = pattern->parts[i]->ops;
  return candidate;
}

Matcher *matcher_new(Rule *const *rules, size_t count) {
  Matcher *matcher = resource_new(sizeof *matcher, destroy_matcher);
  matcher->rules = heap_alloc(count * sizeof(Rule *));
  size_t total = 0;
  for (size_t i = 0; i < count; i++) {
    matcher->rules[matcher->rule_count++] = retain(rules[i]);
    for (Op op = 0; op < OP_COUNT; op++) total += rules[i]->pattern->ops >> op & 1;
  }
  matcher->candidates = heap_alloc(total * sizeof(Candidate));
  total = 0;
  for (Op op = 0; op < OP_COUNT; op++) {
    for (size_t i = 0; i < count; i++)
      if (rules[i]->pattern->ops >> op & 1) matcher->candidates[total++] = candidate_for(rules[i]);
    matcher->bucket_starts[op + 1] = total;
  }
  return matcher;
}

static UOp *apply_traced(Rule *rule, UOp *node, void *context) {
  double start = clock_seconds();
  UOp *result = rule_apply(rule, node, context);
  trace_attempt(rule, node, result, clock_seconds() - start);
  return result;
}

UOp *matcher_apply(const Matcher *matcher, UOp *node, void *context, Rule **fired) {
  const Candidate *candidate = matcher->candidates + matcher->bucket_starts[node->written_op];
  const Candidate *end = matcher->candidates + matcher->bucket_starts[node->written_op + 1];
  if (candidate == end) return NULL;
  OpSet present = op_bit(OP_ILL_TYPED); // never written, so only a wildcard includes it
  for (uint32_t i = 0; i < node->source_count; i++) present |= op_bit(node->src[i]->written_op);
  for (; candidate < end; candidate++) {
    if (!(candidate->needs[0] & present) || !(candidate->needs[1] & present)) continue;
    if (!(candidate->scalars >> dtype_scalar(node->dtype) & 1)) continue;
    UOp *result = (traces_running ? apply_traced : rule_apply)(candidate->rule, node, context);
    if (!result) continue;
    if (fired) *fired = candidate->rule;
    return result;
  }
  return NULL;
}

static Rule *parsed_rule(RuleTable *table, size_t index, Promise promise) {
  if (table->rules[index]) return table->rules[index];
  const RuleRow *row = &table->rows[index];
  Rule *rule = rule_new(row->name, row->file, row->line, row->body);
  pattern_parse(row->pattern, &rule->pattern);
  rule->promise = promise;
  rule->capture_count = sizeof CAPTURE_NAMES - 1;
  return table->rules[index] = retain(rule);
}

Matcher *builtin_matcher(Builtin *builtin) {
  static uint16_t next_settle_bit = FIRST_MATCHER_BIT; // shifts out to 0, which only costs speed
  if (builtin->matcher) return builtin->matcher;
  LIST(Rule *) rules = {0};
  for (size_t t = 0; t < COUNT_OF(builtin->tables) && builtin->tables[t]; t++) {
    RuleTable *table = builtin->tables[t];
    Promise promise = PROMISE_EQUAL;
    for (size_t i = 0; i < table->count; i++) {
      if (table->rows[i].body)
        LIST_PUSH(rules, parsed_rule(table, i, promise));
      else
        promise = table->rows[i].promise;
    }
  }
  Matcher *matcher = matcher_new(rules.items, rules.count);
  matcher->name = builtin->name;
  matcher->settle_bit = next_settle_bit;
  next_settle_bit = (uint16_t)(next_settle_bit << 1);
  return builtin->matcher = retain(matcher);
}
