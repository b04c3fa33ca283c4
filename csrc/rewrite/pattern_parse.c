#include "rewrite/pattern_parse.h"

#include <ctype.h>
#include <stdlib.h>

typedef struct {
  const char *text, *at;
} Parser;

static const struct {
  const char *symbol;
  Op op;
  int precedence;
} operators[] = {
    {"<<", OP_SHL, 5},  {">>", OP_SHR, 5}, {"//", OP_IDIV, 7}, {"!=", OP_CMPNE, 1},
    {"<", OP_CMPLT, 1}, {"|", OP_OR, 2},   {"^", OP_XOR, 3},   {"&", OP_AND, 4},
    {"+", OP_ADD, 6},   {"-", OP_SUB, 6},  {"*", OP_MUL, 7},   {"/", OP_FDIV, 7},
    {"%", OP_MOD, 7},
};

static const struct {
  const char *name;
  unsigned scalars;
} type_classes[] = {
    {"int", SCALARS_INT},       {"signed", SCALARS_SIGNED}, {"unsigned", SCALARS_UNSIGNED},
    {"exact", SCALARS_EXACT},   {"float", SCALARS_FLOAT},   {"short_float", SCALARS_SHORT_FLOAT},
    {"number", SCALARS_NUMBER},
};

static _Noreturn void reject(const Parser *parser) {
  fail(ERROR_VALUE, "cannot read the pattern \"%s\" at \"%s\"", parser->text, parser->at);
}

static bool sees(Parser *parser, const char *token) {
  while (*parser->at == ' ') parser->at++;
  return *parser->at == *token && strncmp(parser->at, token, strlen(token)) == 0;
}

static bool take(Parser *parser, const char *token) {
  bool is_next = sees(parser, token);
  if (is_next) parser->at += strlen(token);
  return is_next;
}

static bool take_word(Parser *parser, const char *word) {
  if (!sees(parser, word)) return false;
  unsigned char after = parser->at[strlen(word)];
  return !isalnum(after) && after != '_' && take(parser, word);
}

static void expect(Parser *parser, const char *token) {
  if (!take(parser, token)) reject(parser);
}

static OpSet take_op(Parser *parser) {
  bool is_group = take_word(parser, "ALU");
  OpSet ops = 0;
  for (Op op = OP_ILL_TYPED + 1; op < OP_COUNT; op++) {
    if (is_group && op_is_alu(op)) ops |= op_bit(op);
    if (!is_group && take_word(parser, op_name(op))) return op_bit(op);
  }
  if (!ops) reject(parser);
  return ops;
}

static unsigned take_type(Parser *parser) {
  for (size_t i = 0; i < COUNT_OF(type_classes); i++)
    if (take_word(parser, type_classes[i].name)) return type_classes[i].scalars;
  for (DType t = 0; t < DT_SCALAR_COUNT; t++)
    if (take_word(parser, scalar_infos[t].name)) return 1u << t;
  reject(parser);
}

static void finish_operation(Pattern *pattern) {
  bool commutes = pattern->part_count == 2;
  for (Op op = 0; commutes && op < OP_COUNT; op++)
    commutes = !(pattern->ops & op_bit(op)) || op_is_commutative(op);
  pattern->mode = commutes ? SOURCES_UNORDERED : SOURCES_ORDERED;
  pattern_finish(pattern);
}

static void parse_expression(Parser *parser, Pattern **slot, int lowest_precedence);

static void parse_call(Parser *parser, Pattern *pattern) {
  pattern->ops = take_op(parser);
  while (parser->at[0] == '|' && isupper((unsigned char)parser->at[1]) && take(parser, "|"))
    pattern->ops |= take_op(parser);
  if (!take(parser, "(")) return;
  do {
    if (take(parser, "..."))
      pattern->allows_more_sources = true;
    else
      parse_expression(parser, pattern_add_part(pattern), 0);
  } while (take(parser, ","));
  expect(parser, ")");
  finish_operation(pattern);
}

static bool parse_literal(Parser *parser, Pattern *pattern) {
  bool is_true = take_word(parser, "true");
  if (is_true || take_word(parser, "false")) {
    pattern->arg = arg_bool(is_true);
    pattern->has_dtypes = true;
    pattern->scalars = SCALARS_BOOL;
  } else if (isdigit((unsigned char)parser->at[*parser->at == '-'])) {
    char *end;
    pattern->arg = arg_int(strtol(parser->at, &end, 10));
    parser->at = end;
  } else {
    return false;
  }
  pattern->ops = op_bit(OP_CONST);
  pattern->has_arg = true;
  return true;
}

static int take_capture(Parser *parser) {
  for (int slot = 0; CAPTURE_NAMES[slot]; slot++)
    if (take_word(parser, (char[]){CAPTURE_NAMES[slot], '\0'})) return slot;
  return NO_CAPTURE;
}

static void parse_operand(Parser *parser, Pattern **slot) {
  bool is_const = take(parser, "#");
  int capture = take_capture(parser);
  bool has_shape =
      !is_const && (capture == NO_CAPTURE ? !take_word(parser, "_") : take(parser, "="));
  if (has_shape && take(parser, "(")) {
    parse_expression(parser, slot, 0);
    expect(parser, ")");
  } else {
    Pattern *pattern = pattern_create(slot);
    pattern->is_strict = true;
    if (is_const) pattern->ops = op_bit(OP_CONST);
    if (has_shape && !parse_literal(parser, pattern)) parse_call(parser, pattern);
  }
  if (capture != NO_CAPTURE) (*slot)->capture = capture;
  if (!take(parser, ":")) return;
  (*slot)->has_dtypes = true;
  do (*slot)->scalars |= take_type(parser);
  while (parser->at[0] == '|' && take(parser, "|"));
}

static void parse_expression(Parser *parser, Pattern **slot, int lowest_precedence) {
  parse_operand(parser, slot);
  for (;;) {
    size_t i = 0;
    while (i < COUNT_OF(operators) && !sees(parser, operators[i].symbol)) i++;
    if (i == COUNT_OF(operators) || operators[i].precedence < lowest_precedence) return;
    take(parser, operators[i].symbol);
    Pattern *left = *slot, *operation = pattern_create(slot);
    operation->is_strict = true;
    operation->ops = op_bit(operators[i].op);
    *pattern_add_part(operation) = left;
    parse_expression(parser, pattern_add_part(operation), operators[i].precedence + 1);
    finish_operation(operation);
  }
}

void pattern_parse(const char *text, Pattern **slot) {
  Parser parser = {text, text};
  parse_expression(&parser, slot, 0);
  if (*parser.at) reject(&parser);
}
