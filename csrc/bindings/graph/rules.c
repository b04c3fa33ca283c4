// Rule: a compiled UPat and its callback, or a row of a built-in table.
#include "bindings/core.h"

typedef struct {
  PyObject *names; // of the captures, by slot
  int nodes_left;
} Compiler;

static PyObject *field(PyObject *pattern, const char *name) {
  return own(PyObject_GetAttrString(pattern, name));
}

static void compile_dtypes(Pattern *pattern, PyObject *dtypes) {
  pattern->has_dtypes = true;
  pattern->dtypes = heap_alloc(PyTuple_GET_SIZE(dtypes) * sizeof(DType));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(dtypes); i++) {
    DType t = dtype_of(PyTuple_GET_ITEM(dtypes, i));
    if (t < DT_SCALAR_COUNT)
      pattern->scalars |= 1u << t;
    else
      pattern->dtypes[pattern->dtype_count++] = t;
  }
}

static int capture_slot(Compiler *compiler, PyObject *name) {
  Py_ssize_t slot = 0, count = PyList_GET_SIZE(compiler->names);
  while (slot < count &&
         strcmp(string_of(PyList_GET_ITEM(compiler->names, slot)), string_of(name)) != 0)
    slot++;
  if (slot == MAX_CAPTURES)
    fail(ERROR_VALUE, "a pattern can capture at most %d names", MAX_CAPTURES);
  if (slot == count)
    check_python(PyList_Append(compiler->names, own(PyUnicode_InternFromString(string_of(name)))) ==
                 0);
  return (int)slot;
}

static void compile_pattern(Compiler *compiler, PyObject *source, Pattern **slot, int depth) {
  if (depth == MAX_PATTERN_DEPTH || compiler->nodes_left-- == 0)
    fail(ERROR_VALUE, "a pattern can be %d deep, with %d nodes in all", MAX_PATTERN_DEPTH,
         MAX_PATTERN_NODES);
  Pattern *pattern = pattern_create(slot);
  PyObject *ops = field(source, "op"), *dtypes = field(source, "dtype"),
           *arg = field(source, "arg"), *name = field(source, "name");
  PyObject *choices = field(source, "_choices"),
           *sources = is_given(choices) ? choices : field(source, "src");
  if (is_given(ops)) {
    ops = items_of(ops);
    pattern->ops = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(ops); i++)
      pattern->ops |= op_bit(op_of(PyTuple_GET_ITEM(ops, i)));
  }
  if (is_given(dtypes)) compile_dtypes(pattern, items_of(dtypes));
  pattern->arg = arg_of(arg);
  retain(arg_object(pattern->arg));
  pattern->has_arg = is_given(arg);
  pattern->allows_more_sources = truth_of(field(source, "allow_any_len"), false);
  if (is_given(name)) pattern->capture = capture_slot(compiler, name);
  if (is_given(sources)) {
    pattern->mode = is_given(choices)        ? SOURCES_CHOICE
                    : PyTuple_Check(sources) ? SOURCES_ORDERED
                    : PyList_Check(sources)  ? SOURCES_UNORDERED
                                             : SOURCES_EVERY;
    sources = pattern->mode == SOURCES_EVERY ? own(PyTuple_Pack(1, sources)) : items_of(sources);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(sources); i++)
      compile_pattern(compiler, PyTuple_GET_ITEM(sources, i), pattern_add_part(pattern), depth + 1);
  }
  pattern_finish(pattern);
}

// A user's rule owns a tuple of these. If the function takes ctx, that is the last of the names.
enum { FUNCTION, NAMES };

static PyObject *call_function(const Match *match, PyObject **values) {
  PyObject *data = match->rule->host_data, *names = PyTuple_GET_ITEM(data, NAMES),
           *present[MAX_CAPTURES + 1];
  const RewriteContext *context = match->context;
  Py_ssize_t count = 0;
  for (Py_ssize_t slot = 0; slot < PyTuple_GET_SIZE(names); slot++) {
    if (slot < match->rule->capture_count && !match->captures[slot]) continue;
    present[count] = PyTuple_GET_ITEM(names, slot);
    values[count++] = slot < match->rule->capture_count ? own(wrap_uop(match->captures[slot]))
                      : context && context->ctx         ? context->ctx
                                                        : Py_None;
  }
  if (count < PyTuple_GET_SIZE(names)) { // another alternative of UPat.any captures the others
    names = own(PyTuple_New(count));
    for (Py_ssize_t i = 0; i < count; i++) PyTuple_SET_ITEM(names, i, Py_NewRef(present[i]));
  }
  return call_back_with_vector(PyTuple_GET_ITEM(data, FUNCTION), values, 0, count ? names : NULL);
}

static PyObject *call_function_body(const Call *call) {
  PyObject *values[MAX_CAPTURES + 1];
  return call_function((const Match *)call->args, values);
}

// In a scope of its own, or a long rewrite would keep a wrapper for every node that it showed.
static UOp *run_callback(const Match *match) {
  RewriteContext *context = match->context;
  PyObject *result = checked(guarded(call_function_body, NULL, (PyObject *const *)match, 0, NULL));
  UOp *node = is_uop(result) ? retain(wrapped(result)) : NULL;
  if (node || result == Py_None) {
    Py_DECREF(result);
    if (node) scope_adopt(&node->object);
    return node;
  }
  own(result);
  if (!context || !context->takes_any_result)
    fail(ERROR_TYPE, "the rule %s (%s:%d) returned %s, not a UOp or None", match->rule->name,
         match->rule->file, match->rule->line, Py_TYPE(result)->tp_name);
  context->other_result = result;
  return match->root;
}

CONSTRUCTOR(rule_create) {
  PyObject *a[6];
  unpack(call, "Rule(pattern, function, takes_ctx, name, file, line)", a);
  Rule *rule = rule_new(string_of(a[3]), string_of(a[4]), (int)integer_of(a[5]), run_callback);
  Compiler compiler = {own(PyList_New(0)), MAX_PATTERN_NODES};
  compile_pattern(&compiler, a[0], &rule->pattern, 0);
  rule->capture_count = (int)PyList_GET_SIZE(compiler.names);
  if (truth_of(a[2], false))
    check_python(PyList_Append(compiler.names, own(PyUnicode_InternFromString("ctx"))) == 0);
  rule->host_data = checked(PyTuple_Pack(2, a[1], items_of(compiler.names)));
  return wrap(&RuleType, rule);
}

static const Rule *self_of(const Call *call) { return wrapped(call->self); }

// The arguments of UPat for a built-in pattern, with those of its sources in place of patterns.
static PyObject *describe_pattern(const Pattern *pattern) {
  LIST(Arg) ops = {0}, dtypes = {0};
  for (Op op = OP_NOOP; op < OP_COUNT; op++)
    if (pattern->ops & op_bit(op)) LIST_PUSH(ops, arg_op(op));
  for (DType t = 0; t < DT_SCALAR_COUNT; t++)
    if (pattern->scalars >> t & 1) LIST_PUSH(dtypes, arg_dtype(t));
  PyObject *parts = own(PyList_New(pattern->part_count));
  for (uint32_t i = 0; i < pattern->part_count; i++)
    PyList_SET_ITEM(parts, i, describe_pattern(pattern->parts[i]));
  Arg name =
      pattern->capture == NO_CAPTURE ? NO_ARG : arg_bytes(&CAPTURE_NAMES[pattern->capture], 1);
  PyObject *fields =
      own(wrap_arg(TUPLE(pattern->ops == ALL_OPS ? NO_ARG : arg_tuple(ops.items, ops.count),
                         pattern->has_dtypes ? arg_tuple(dtypes.items, dtypes.count) : NO_ARG,
                         pattern->arg, name, arg_bool(pattern->allows_more_sources))));
  return checked(PyTuple_Pack(2, fields,
                              pattern->mode == SOURCES_FREE      ? Py_None
                              : pattern->mode == SOURCES_ORDERED ? items_of(parts)
                                                                 : parts));
}

GETTER(get_description) {
  return self_of(call)->host_data ? Py_NewRef(Py_None) : describe_pattern(self_of(call)->pattern);
}
GETTER(get_name) { return PyUnicode_FromString(self_of(call)->name); }
GETTER(get_promise) {
  static const char *const names[] = {
      [PROMISE_EQUAL] = "EQUAL", [PROMISE_CLOSE] = "CLOSE", [PROMISE_ANSWER] = "ANSWER"};
  return PyUnicode_FromString(names[self_of(call)->promise]);
}
GETTER(get_location) { return Py_BuildValue("si", self_of(call)->file, self_of(call)->line); }
UNARY(rule_repr) {
  return PyUnicode_FromFormat("<rule %s at %s:%d>", self_of(call)->name, self_of(call)->file,
                              self_of(call)->line);
}

static PyObject *apply_rule(const Call *call) {
  PyObject *node;
  unpack(call, "rule(uop)", &node);
  Rule *rule = wrapped(call->self);
  return first_result(matcher_new(&rule, 1), uop_of(node), NULL);
}

static PyObject *rule_call(PyObject *self, PyObject *args, PyObject *keywords) {
  return guarded_with_dict(apply_rule, self, args, keywords);
}

PyTypeObject RuleType = {
    WRAPPER_TYPE(
        "uopc.ops.Rule",
        "One rule of a PatternMatcher. Calling it with a UOp tries it on that node alone."),
    .tp_new = rule_create,
    .tp_repr = rule_repr,
    .tp_call = rule_call,
    .tp_getset = (PyGetSetDef[]){PROPERTY("name", get_name, NULL),
                                 PROPERTY("location", get_location,
                                          "The file and line where its pattern is written."),
                                 PROPERTY("_description", get_description, NULL),
                                 PROPERTY("_promise", get_promise, NULL),
                                 {0}},
};
