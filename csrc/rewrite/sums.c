#include "ir/build.h"
#include "ir/graph.h"
#include "rewrite/algebra.h"

static UOp *term_of(UOp *addend) {
  return addend->op == OP_MUL && addend->src[1]->op == OP_CONST ? addend->src[0] : addend;
}

static bool hides_terms(const UOp *term) {
  if (term->op == OP_MUL) return product_hides_terms(term);
  return term->op == OP_ADD || term->op == OP_IDIV || term->op == OP_MOD;
}

// The usual case, answered without building anything: distinct plain terms, already in order.
static bool is_plainly_canonical(UOp *sum) {
  const UOp *later = NULL;
  for (int count = 0; count < MAX_TERMS; count++) {
    UOp *term = term_of(sum->op == OP_ADD ? sum->src[1] : sum);
    if (hides_terms(term) || (later && (term->op == OP_CONST || uop_compare(term, later) >= 0)))
      return false;
    if (sum->op != OP_ADD) return true;
    later = term;
    sum = sum->src[0];
  }
  return true;
}

UOp *canonical_sum(UOp *node) {
  if (is_plainly_canonical(node)) return NULL;
  Linear kept, spread;
  linear_init(&kept, node->dtype);
  linear_add(&kept, node, 1, KEEP_PRODUCTS);
  if (kept.is_truncated)
    return node->src[0]->op == OP_CONST ? uop_add(node->src[1], node->src[0]) : NULL;
  UOp *merged = merge_products(node, &kept);
  if (merged) return merged;
  int leaves = 0;
  for (int i = 0; i < kept.count; i++) {
    leaves += kept.terms[i].node->op != OP_ADD || !linear_from(&spread, kept.terms[i].node)
                  ? 1
                  : spread.count;
  }
  // Products of sums are opened only where that lets something merge.
  if (linear_from(&spread, node) && (recombine_digits(&spread) || spread.count < leaves))
    return linear_build(&spread);
  return linear_build(&kept);
}

UOp *distribute(UOp *product) {
  Linear sum;
  return linear_from(&sum, product) ? linear_build(&sum) : NULL;
}

static bool collect_chain(UOp *node, Op op, UOp **operands, size_t *count, int depth) {
  if (node->op == op)
    return depth < MAX_TERMS && collect_chain(node->src[0], op, operands, count, depth + 1) &&
           collect_chain(node->src[1], op, operands, count, depth + 1);
  if (*count == MAX_TERMS) return false;
  operands[(*count)++] = node;
  return true;
}

static bool is_size(const UOp *node) {
  if (node->op == OP_CAST) node = node->src[0];
  return node->op == OP_DEFINE_VAR || node->op == OP_BIND;
}

// NULL where regrouping would unshare a power of more than a size, or the chain is too long.
static UOp *sorted_chain(UOp *node) {
  UOp *operands[MAX_TERMS];
  size_t count = 0;
  if (!collect_chain(node, node->op, operands, &count, 0)) return NULL;
  uops_sort(operands, count);
  UOp *chain = operands[0];
  for (size_t i = 1; i < count; i++) {
    UOp *operand = operands[i];
    if (operand == operands[i - 1] && !uop_is_const(operand)) {
      if (node->op == OP_XOR || (node->op == OP_MUL && !is_size(operand))) return NULL;
      if (node->op != OP_MUL) continue;
    }
    while (uop_is_const(operand) && i + 1 < count)
      operand = uop_fold(uop_binary(node->op, operand, operands[++i]));
    chain = uop_binary(node->op, chain, operand);
  }
  return chain;
}

UOp *canonical_operands(UOp *node) {
  UOp *left = node->src[0], *right = node->src[1];
  if (node->op == OP_ADD && dtype_is_int(node->dtype)) return NULL;
  bool is_chain = node->op != OP_CMPNE && dtype_is_exact(node->dtype) &&
                  (left->op == node->op || right->op == node->op);
  UOp *chain = is_chain ? sorted_chain(node) : NULL;
  if (chain) return chain;
  // A chain that stays as it is keeps its shape, which a shorter one inside it may have sorted.
  bool is_swapped = is_chain ? uop_is_const(left) : uop_compare(left, right) > 0;
  return is_swapped ? uop_binary(node->op, right, left) : NULL;
}
