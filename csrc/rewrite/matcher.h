// Rules, and the one matcher that serves both the built-in tables and users' patterns.
#pragma once

#include "rewrite/pattern.h"

typedef struct Rule Rule;

typedef struct {
  Rule *rule;
  UOp *root;
  void *context;
  UOp *captures[MAX_CAPTURES];
} Match;

// The replacement for the root, or NULL to keep searching.
typedef UOp *(*RuleBody)(const Match *match);

// What a built-in rule says of its result, and so what the rule checker holds it to.
typedef enum {
  PROMISE_EQUAL, // the root's dtype and value, bit for bit but for a NaN's payload; the same stores
  PROMISE_CLOSE, // the root's dtype, and its float value within a few ulps
  PROMISE_ANSWER, // something about the root, such as a verdict or a gradient; never a replacement
} Promise;

struct Rule {
  Resource resource;
  char *name, *file;
  int line, capture_count;
  Promise promise;
  Pattern *pattern;
  RuleBody body;
  void *host_data; // a foreign value that the rule owns; NULL for built-in rules
  size_t trace_slot;
};

Rule *rule_new(const char *name, const char *file, int line, RuleBody body);

// A rule in a bucket, with what can be tested before any search.
typedef struct {
  OpSet needs[2]; // each must include the op of some source
  unsigned scalars;
  Rule *rule;
} Candidate;

typedef struct {
  Resource resource;
  const char *name;    // NULL unless built in
  uint16_t settle_bit; // see UOp.settled; 0 unless built in
  size_t rule_count;
  Rule **rules;
  size_t bucket_starts[OP_COUNT + 1];
  Candidate *candidates;
} Matcher;

Matcher *matcher_new(Rule *const *rules, size_t count);

// The first result for this node alone, in written order, or NULL. `fired` may be NULL.
UOp *matcher_apply(const Matcher *matcher, UOp *node, void *context, Rule **fired);

// A .rules file, as rewrite/table.h makes it.
typedef struct {
  const char *name, *pattern, *file;
  RuleBody body; // NULL in a row that only makes a promise for those after it
  int line;
  Promise promise;
} RuleRow;

typedef struct {
  const RuleRow *rows;
  size_t count;
  Rule **rules; // parsed on first use
} RuleTable;

// A matcher made from tables on first use. Its rules must depend on nothing but the node.
typedef struct {
  const char *name;
  RuleTable *tables[6];
  Matcher *matcher;
} Builtin;

Matcher *builtin_matcher(Builtin *builtin);
