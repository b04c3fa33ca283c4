// Matcher, graph_rewrite and Trace.
#include "bindings/core.h"

// Every built-in matcher. The rule checker finds the tables through this list.
static Builtin *const builtins[] = {
    &symbolic_simple,    &symbolic, &sym,       &to_si,          &spec,       &split_lanes,
    &plain_accesses,     &spelled,  &cheap_ops, &cheap_division, &expansions, &float_expansions,
    &function_expansions};

Matcher *matcher_of(PyObject *pattern_matcher) {
  static PyObject *name;
  if (!name) name = checked(PyUnicode_InternFromString("_matcher"));
  PyObject *compiled = PyObject_GetAttr(pattern_matcher, name);
  if (!compiled && PyErr_ExceptionMatches(PyExc_AttributeError))
    wrong_type("a PatternMatcher", pattern_matcher);
  return unwrap(&MatcherType, own(compiled));
}

CONSTRUCTOR(matcher_create) {
  PyObject *given;
  unpack(call, "Matcher(rules)", &given);
  PyObject *items = items_of(given);
  Rule **rules = SCRATCH(Rule *, PyTuple_GET_SIZE(items));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++)
    rules[i] = unwrap(&RuleType, PyTuple_GET_ITEM(items, i));
  return wrap(&MatcherType, matcher_new(rules, (size_t)PyTuple_GET_SIZE(items)));
}

PyObject *first_result(const Matcher *matcher, UOp *node, PyObject *ctx) {
  RewriteContext context = {ctx, true, NULL};
  Rule *fired = NULL;
  UOp *result = matcher_apply(matcher, node, &context, &fired);
  if (context.other_result || !result) return Py_NewRef(result ? context.other_result : Py_None);
  return spec.matcher && fired == spec.matcher->rules[0] ? wrap_arg(result->arg) : wrap_uop(result);
}

METHOD(matcher_rewrite) {
  PyObject *a[2];
  unpack(call, "rewrite(uop, [ctx])", a);
  return first_result(wrapped(call->self), uop_of(a[0]), a[1]);
}

GETTER(get_rules) {
  const Matcher *matcher = wrapped(call->self);
  PyObject *rules = own(PyTuple_New((Py_ssize_t)matcher->rule_count));
  for (size_t i = 0; i < matcher->rule_count; i++)
    PyTuple_SET_ITEM(rules, i, wrap(&RuleType, matcher->rules[i]));
  return Py_NewRef(rules);
}

PyTypeObject MatcherType = {
    WRAPPER_TYPE("uopc._core.Matcher", NULL),
    .tp_new = matcher_create,
    .tp_getset = (PyGetSetDef[]){PROPERTY("rules", get_rules, NULL), {0}},
    .tp_methods = (PyMethodDef[]){ENTRY("rewrite", matcher_rewrite, NULL), {0}},
};

static Trace *trace_in(const Call *call) { return wrapped(call->self); }

CONSTRUCTOR(trace_create) { return wrap(&TraceType, trace_new()); }

METHOD(start) {
  trace_start(trace_in(call));
  Py_RETURN_NONE;
}

METHOD(stop) {
  trace_stop(trace_in(call));
  Py_RETURN_NONE;
}

METHOD(steps) {
  PyObject *rows = own(PyList_New(0));
  for (size_t i = 0; i < trace_in(call)->step_count; i++) {
    TraceStep step = trace_in(call)->steps[i];
    check_python(PyList_Append(rows, own(PyTuple_Pack(3, own(wrap(&RuleType, step.rule)),
                                                      own(wrap_uop(step.before)),
                                                      own(wrap_uop(step.after))))) == 0);
  }
  return Py_NewRef(rows);
}

METHOD(totals) {
  PyObject *rows = own(PyList_New(0));
  for (size_t i = 0; i < trace_in(call)->total_count; i++) {
    RuleTotals row = trace_in(call)->totals[i];
    check_python(
        PyList_Append(rows,
                      own(Py_BuildValue("Nnnd", wrap(&RuleType, row.rule), (Py_ssize_t)row.attempts,
                                        (Py_ssize_t)row.firings, row.seconds))) == 0);
  }
  return Py_NewRef(rows);
}

PyTypeObject TraceType = {
    WRAPPER_TYPE("uopc._core.Trace", NULL),
    .tp_new = trace_create,
    .tp_methods = (PyMethodDef[]){ENTRY("start", start, NULL),
                                  ENTRY("stop", stop, NULL),
                                  ENTRY("steps", steps, NULL),
                                  ENTRY("totals", totals, NULL),
                                  {0}},
};

METHOD(builtin_names) {
  Arg names[COUNT_OF(builtins)];
  for (size_t i = 0; i < COUNT_OF(builtins); i++) names[i] = arg_string(builtins[i]->name);
  return wrap_sizes(names, COUNT_OF(names));
}

METHOD(builtin) {
  PyObject *name;
  unpack(call, "builtin(name)", &name);
  for (size_t i = 0; i < COUNT_OF(builtins); i++)
    if (strcmp(builtins[i]->name, string_of(name)) == 0)
      return wrap(&MatcherType, builtin_matcher(builtins[i]));
  fail(ERROR_VALUE, "there is no built-in matcher '%s'", string_of(name));
}

METHOD(rewrite_graph) {
  PyObject *a[4];
  unpack(call, "graph_rewrite(sink, pm, [ctx, bottom_up])", a);
  RewriteContext context = {.ctx = a[2]};
  return wrap_uop(graph_rewrite(uop_of(a[0]), matcher_of(a[1]), &context,
                                truth_of(a[3], false) ? NODE_FIRST : SOURCES_FIRST));
}

PyMethodDef rewrite_functions[] = {
    ENTRY("builtin_names", builtin_names, NULL),
    ENTRY("builtin", builtin, NULL),
    ENTRY("graph_rewrite", rewrite_graph,
          "Rewrites a graph to a fixed point: sources first, or with `bottom_up` each node before "
          "its sources."),
    {0},
};
