#include "ir/print.h"

#include <math.h>

#include "ir/graph.h"
#include "ir/view_layout.h"

enum {
  // Python's parser allows 200 open brackets and a level takes two, so deeper parts are named
  // first.
  NESTING_LIMIT = 48,
  FORMULA_NODE_LIMIT = 10000,
};

typedef struct {
  uint32_t uses, depth;
  bool is_hoisted;
  size_t name; // 0 until the node has been printed under a name
} Usage;

typedef struct {
  Text *out;
  Order order;
  Usage *usages;
  size_t names;
} Printer;

static void print_string(Text *out, Arg string) {
  const unsigned char *bytes = (const unsigned char *)arg_chars(string);
  text_char(out, '\'');
  for (uint32_t i = 0; i < string.box->count; i++) {
    unsigned c = bytes[i];
    if (c == 0xed && bytes[i + 1] >= 0xa0) { // a lone surrogate, which source text cannot hold
      text_printf(out, "\\u%04x", 0xd000 | (bytes[i + 1] & 63) << 6 | (bytes[i + 2] & 63));
      i += 2;
    } else if (c < ' ' || c == 0x7f) {
      text_printf(out, "\\x%02x", c);
    } else {
      if (c == '\'' || c == '\\') text_char(out, '\\');
      text_char(out, (char)c);
    }
  }
  text_char(out, '\'');
}

static void print_real(Text *out, double value) {
  if (isfinite(value))
    text_double(out, value);
  else
    text_printf(out, "float('%s%s')", signbit(value) ? "-" : "", isnan(value) ? "nan" : "inf");
}

static void print_value(Text *out, Arg arg, const Printer *printer);

static void print_tuple(Text *out, const Arg *items, size_t count, const Printer *printer) {
  text_char(out, '(');
  for (size_t i = 0; i < count; i++) {
    if (i) text_put(out, ", ");
    print_value(out, items[i], printer);
  }
  text_put(out, count == 1 ? ",)" : ")");
}

static void print_view(Text *out, View view) {
  text_put(out, "View(shape=");
  print_tuple(out, view.shape, view.rank, NULL);
  text_put(out, ", strides=");
  print_tuple(out, view.strides, view.rank, NULL);
  text_put(out, ", offset=");
  print_value(out, view.offset, NULL);
  text_put(out, ", mask=");
  print_value(out, view_mask_arg(view), NULL);
  text_put(out, view.is_contiguous ? ", contiguous=True)" : ", contiguous=False)");
}

static Usage *usage_of(const Printer *printer, const UOp *node) {
  return &printer->usages[order_position(&printer->order, node)];
}

static void print_name(Text *out, size_t name) {
  text_char(out, 'x');
  text_int(out, name - 1);
}

// Recursion is bounded by the limit on how deeply tuples nest: a printer has already named every
// node inside an argument.
static void print_value(Text *out, Arg arg, const Printer *printer) {
  switch (arg.kind) {
  case ARG_NONE: text_put(out, "None"); break;
  case ARG_BOOL: text_put(out, arg.bits ? "True" : "False"); break;
  case ARG_INT:
  case ARG_LARGE_INT: text_int(out, arg_exact(arg)); break;
  case ARG_FLOAT: print_real(out, arg.real); break;
  case ARG_OP: text_printf(out, "Ops.%s", op_name((Op)arg.bits)); break;
  case ARG_DTYPE: dtype_print(out, (DType)arg.bits); break;
  case ARG_STRING: print_string(out, arg); break;
  case ARG_FOREIGN: text_put(out, host.describe_foreign(arg_foreign_value(arg))); break;
  case ARG_TUPLE: print_tuple(out, arg.box->items, arg.box->count, printer); break;
  case ARG_VIEW:
    if (printer) {
      print_value(out, arg_box(box_new(ARG_TRACKER, &arg, 1)), printer);
      text_put(out, ".views[0]");
    } else {
      print_view(out, view_of(arg.box));
    }
    break;
  case ARG_UOP:
    if (printer)
      print_name(out, usage_of(printer, arg.uop)->name);
    else
      print_repr(out, arg.uop);
    break;
  case ARG_TRACKER:
    if (printer) { // reached through UOp, so that evaluating needs no other name in scope
      text_put(out, "UOp.tracker(");
      for (uint32_t i = 0; i < arg.box->count; i++) {
        View view = view_of(arg_item(arg, i).box);
        if (i) text_put(out, ", ");
        print_value(out,
                    TUPLE(arg_tuple(view.shape, view.rank), arg_tuple(view.strides, view.rank),
                          view.offset, view_mask_arg(view)),
                    printer);
      }
    } else {
      text_put(out, "ShapeTracker(views=");
      print_tuple(out, arg.box->items, arg.box->count, NULL);
    }
    text_char(out, ')');
    break;
  }
}

void print_arg(Text *out, Arg arg) { print_value(out, arg, NULL); }

static void hoist_arg_nodes(Printer *printer, Arg arg) {
  if (arg.kind == ARG_UOP) usage_of(printer, arg.uop)->is_hoisted = true;
  if (arg.kind >= ARG_TUPLE)
    for (uint32_t i = 0; i < arg.box->count; i++) hoist_arg_nodes(printer, arg_item(arg, i));
}

static Printer printer_new(Text *out, UOp *root) {
  Printer printer = {.out = out, .order = toposort_with_args(root)};
  printer.usages = SCRATCH(Usage, printer.order.count);
  for (size_t at = 0; at < printer.order.count; at++) {
    UOp *node = printer.order.items[at];
    Usage *usage = &printer.usages[at];
    hoist_arg_nodes(&printer, node->arg);
    for (uint32_t i = 0; i < node->source_count; i++) {
      Usage *source = usage_of(&printer, node->src[i]);
      source->uses++;
      source->is_hoisted |= source->depth == NESTING_LIMIT;
      usage->depth = MAX(usage->depth, source->depth % NESTING_LIMIT + 1);
    }
  }
  return printer;
}

// Prints the node's name and returns true, or starts its definition if it needs one.
static bool refer_or_define(Printer *printer, const UOp *node, bool is_shared) {
  Usage *usage = usage_of(printer, node);
  bool is_known = usage->name;
  if (!is_known && !is_shared && !usage->is_hoisted) return false;
  if (!is_known) usage->name = ++printer->names;
  print_name(printer->out, usage->name);
  if (!is_known) text_put(printer->out, ":=");
  return is_known;
}

static void new_line(Text *out, int indent) {
  text_char(out, '\n');
  for (int i = 0; i < indent; i++) text_put(out, "  ");
}

// Recursion is bounded by NESTING_LIMIT.
static void print_call(Printer *printer, UOp *node, int indent) {
  Text *out = printer->out;
  if (refer_or_define(printer, node, usage_of(printer, node)->uses > 1)) return;
  text_put(out, "UOp(Ops.");
  text_put(out, op_name(node->written_op));
  text_put(out, ", ");
  dtype_print(out, node->dtype);
  text_put(out, ", arg=");
  print_value(out, node->arg, printer);
  text_put(out, ", src=(");
  for (uint32_t i = 0; i < node->source_count; i++) {
    new_line(out, indent + 1);
    print_call(printer, node->src[i], indent + 1);
    text_char(out, ',');
  }
  text_put(out, "))");
}

void print_repr(Text *out, UOp *root) {
  Printer printer = printer_new(out, root);
  bool has_hoisted = false;
  for (size_t at = 0; at < printer.order.count; at++) {
    if (!printer.usages[at].is_hoisted) continue;
    if (!has_hoisted) text_char(out, '(');
    has_hoisted = true;
    print_call(&printer, printer.order.items[at], 0);
    text_put(out, ",\n");
  }
  print_call(&printer, root, 0);
  if (has_hoisted) text_put(out, ")[-1]");
}

static const char *const infix[OP_COUNT] = {
    [OP_ADD] = "+",  [OP_SUB] = "-",   [OP_MUL] = "*",    [OP_FDIV] = "/", [OP_IDIV] = "//",
    [OP_MOD] = "%",  [OP_AND] = "&",   [OP_OR] = "|",     [OP_XOR] = "^",  [OP_SHL] = "<<",
    [OP_SHR] = ">>", [OP_CMPLT] = "<", [OP_CMPNE] = "!=",
};

// A piece of a formula that is still to be printed: a node, or else text.
typedef struct {
  UOp *node;
  const char *text;
} Piece;
typedef LIST(Piece) Pieces;

static bool print_leaf(Text *out, UOp *node) {
  if (node->op == OP_BIND) node = node->src[0];
  if (*uop_name(node)) {
    text_append(out, uop_name(node), arg_item(node->arg, 0).box->count);
  } else if (uop_is_const(node)) {
    print_arg(out, node->arg);
  } else if (node->op == OP_RANGE && node->arg.kind == ARG_STRING) {
    text_append(out, arg_chars(node->arg), node->arg.box->count);
  } else if (node->op == OP_RANGE || node->op == OP_DEFINE_GLOBAL) {
    text_put(out, node->op == OP_RANGE ? "ridx" : "data");
    print_arg(out, node->arg);
  } else {
    return false;
  }
  return true;
}

// Prints the opening of a node and stacks the rest, last piece first.
static void open_formula(Text *out, UOp *node, Pieces *pending) {
  LIST_PUSH(*pending, (Piece){NULL, ")"});
  if (node->op == OP_WHERE) {
    Piece pieces[] = {{node->src[2], NULL},
                      {NULL, " else "},
                      {node->src[0], NULL},
                      {NULL, " if "},
                      {node->src[1], NULL}};
    for (size_t i = 0; i < COUNT_OF(pieces); i++) LIST_PUSH(*pending, pieces[i]);
    text_char(out, '(');
    return;
  }
  const char *symbol = node->source_count == 2 ? infix[node->written_op] : NULL;
  if (op_is_cast(node->op) || node->op == OP_GEP) {
    Text detail = {0};
    text_put(&detail, ", ");
    print_arg(&detail, node->op == OP_GEP ? node->arg : arg_dtype(node->dtype));
    LIST_PUSH(*pending, (Piece){NULL, text_string(&detail)});
  }
  if (node->op == OP_READ) {
    Arg axis = arg_item(node->arg, 1);
    LIST_LAST(*pending).text = "]";
    print_arg(out, arg_item(node->arg, 0));
    text_put(out, axis.kind == ARG_INT ? ".shape[" : "[");
    if (axis.kind == ARG_INT) print_arg(out, axis);
  }
  for (uint32_t i = node->source_count; i-- > 0;) {
    LIST_PUSH(*pending, (Piece){node->src[i], NULL});
    if (i) LIST_PUSH(*pending, (Piece){NULL, symbol ? symbol : ", "});
  }
  if (node->op == OP_READ) return;
  for (const char *c = op_name(node->written_op); !symbol && *c; c++)
    text_char(out, (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c));
  text_char(out, '(');
}

static bool try_formula(Text *out, UOp *root, Printer *naming) {
  Pieces pending = {0};
  LIST_PUSH(pending, (Piece){root, NULL});
  for (size_t printed = 0; pending.count;) {
    Piece piece = pending.items[--pending.count];
    if (piece.text) {
      text_put(out, piece.text);
      continue;
    }
    if (print_leaf(out, piece.node)) continue;
    if (!naming && ++printed > FORMULA_NODE_LIMIT) return false;
    if (naming && usage_of(naming, piece.node)->uses > 1) {
      if (!usage_of(naming, piece.node)->name) {
        text_char(out, '(');
        LIST_PUSH(pending, (Piece){NULL, ")"});
      }
      if (refer_or_define(naming, piece.node, true)) continue;
    }
    open_formula(out, piece.node, &pending);
  }
  return true;
}

void print_formula(Text *out, UOp *root) {
  size_t start = out->length;
  if (try_formula(out, root, NULL)) return;
  out->length = start;
  Printer naming = printer_new(out, root);
  try_formula(out, root, &naming);
}

void print_listing(Text *out, UOp *const *nodes, size_t count) {
  Map lines = {0};
  for (size_t at = 0; at < count; at++) map_set_index(&lines, nodes[at], at);
  for (size_t at = 0, depth = 0; at < count; at++) {
    const UOp *node = nodes[at];
    if (depth && (node->op == OP_ENDRANGE || node->op == OP_ENDIF)) depth--;
    for (size_t i = 0; i < depth; i++) text_put(out, "  ");
    text_char(out, '%');
    text_int(out, at);
    text_put(out, " = ");
    text_put(out, op_name(node->written_op));
    text_char(out, ' ');
    dtype_print(out, node->dtype);
    for (uint32_t i = 0; node->op != OP_BARRIER && i < node->source_count; i++) {
      text_put(out, " %");
      text_int(out, map_get_index(&lines, node->src[i]));
    }
    if (node->arg.kind != ARG_NONE) {
      text_char(out, ' ');
      print_arg(out, node->arg);
    }
    text_char(out, '\n');
    map_set_index(&lines, node, at);
    depth += node->op == OP_RANGE || node->op == OP_IF;
  }
}

const char *sizes_string(const Arg *sizes, size_t count) {
  Text out = {0};
  text_char(&out, '(');
  for (size_t i = 0; i < count; i++) {
    if (i) text_put(&out, ", ");
    if (sizes[i].kind == ARG_UOP)
      print_formula(&out, sizes[i].uop);
    else
      print_arg(&out, sizes[i]);
  }
  text_put(&out, count == 1 ? ",)" : ")");
  return text_string(&out);
}
