// Turns a .rules file into a RuleTable. Define RULES_FILE and RULES_TABLE, then include this.
//
// A line of the file is RULE(name, pattern, guard, result). The guard and the result are C
// expressions over `root` and the captures, which they borrow. A result of NULL, or of the root
// itself, declines. No set of rules may cycle, and each must be right whatever comes before it.
//
// Every rule keeps the root's dtype and value, unless a line PROMISE(CLOSE) or PROMISE(ANSWER)
// above it in its file says otherwise. PROMISE(EQUAL) goes back to that.
#include "rewrite/matcher.h"

#define ALWAYS true

#define RULE(name, pattern, guard, result)                                                         \
  static UOp *rule_##name(const Match *match) {                                                    \
    UOp *const *captures = match->captures, *root = match->root;                                   \
    __attribute__((unused)) UOp *x = captures[0], *y = captures[1], *z = captures[2],              \
                                *a = captures[3], *b = captures[4], *c = captures[5],              \
                                *d = captures[6], *g = captures[7], *h = captures[8];              \
    UOp *replacement = (guard) ? (result) : NULL;                                                  \
    return replacement == root && match->rule->promise != PROMISE_ANSWER ? NULL : replacement;     \
  }
#define PROMISE(kind)
#include RULES_FILE
#undef PROMISE
#undef RULE

#define RULES_JOIN(table, suffix) table##suffix
#define RULES_NAME(table, suffix) RULES_JOIN(table, suffix)
#define RULES_ROWS RULES_NAME(RULES_TABLE, _rows)
#define RULES_PARSED RULES_NAME(RULES_TABLE, _parsed)

#define RULE(name, pattern, guard, result) {#name, pattern, __FILE__, rule_##name, __LINE__, 0},
#define PROMISE(kind) {.promise = PROMISE_##kind},
static const RuleRow RULES_ROWS[] = {
#include RULES_FILE
};
#undef PROMISE
#undef RULE

static Rule *RULES_PARSED[COUNT_OF(RULES_ROWS)];
RuleTable RULES_TABLE = {RULES_ROWS, COUNT_OF(RULES_ROWS), RULES_PARSED};

#undef RULES_FILE
#undef RULES_TABLE
