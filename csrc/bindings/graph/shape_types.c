// View and ShapeTracker. Both are interned, so identity is equality.
#include "bindings/core.h"

static Box *self_of(const Call *call) { return wrapped(call->self); }
static View view_in(const Call *call) {
  return Py_IS_TYPE(call->self, &ViewType) ? view_of(self_of(call)) : tracker_view(self_of(call));
}
static Box *tracker_in(const Call *call) {
  return Py_IS_TYPE(call->self, &ViewType) ? tracker_of(self_of(call)) : self_of(call);
}
static PyObject *wrap_box(Box *box) { return wrap_arg(box ? arg_box(box) : NO_ARG); }

static Arg sizes_argument(const Call *call, const char *signature) {
  PyObject *value;
  unpack(call, signature, &value);
  return sizes_of(value);
}

static const Box *flat_sizes(PyObject *sequence) {
  const Box *sizes = sizes_of(sequence).box;
  for (uint32_t i = 0; i < sizes->count; i++) size_from_arg(sizes->items[i]);
  return sizes;
}

static void read_mask(Draft *draft, const Box *mask) {
  for (int axis = 0; axis < draft->rank; axis++) {
    Arg pair = (int)mask->count == draft->rank ? mask->items[axis] : NO_ARG;
    if (!arg_is_tuple(pair, 2) || size_max(arg_item(pair, 0)) < 0 ||
        size_less(draft->shape[axis], arg_item(pair, 1), false))
      fail(ERROR_VALUE, "the mask %s does not suit the shape %s",
           sizes_string(mask->items, mask->count), sizes_string(draft->shape, draft->rank));
    memcpy(&draft->mask[2 * axis], pair.box->items, 2 * sizeof(Size));
  }
}

static PyObject *create_view(const Call *call) {
  PyObject *a[5];
  unpack(call, "View(shape, [strides, offset, mask, contiguous])", a);
  const Box *shape = flat_sizes(a[0]), *strides = is_given(a[1]) ? flat_sizes(a[1]) : NULL;
  Draft draft;
  draft_init(&draft, shape->items, (int)shape->count);
  if (strides && strides->count != shape->count)
    fail(ERROR_VALUE, "the strides %s do not suit the shape %s",
         sizes_string(strides->items, strides->count), sizes_string(shape->items, shape->count));
  if (strides) memcpy(draft.strides, strides->items, strides->count * sizeof(Size));
  if (a[2]) draft.offset = size_from_arg(arg_of(a[2]));
  if (is_given(a[3])) read_mask(&draft, sizes_of(a[3]).box);
  return wrap_box(draft_finish(&draft));
}

CONSTRUCTOR(view_new) { return create_view(call); }
METHOD(view_create) { return create_view(call); }
METHOD(view_minified) { return wrap_box(view_minify(view_in(call))); }

GETTER(get_shape) { return wrap_sizes(view_in(call).shape, view_in(call).rank); }
GETTER(get_strides) { return wrap_sizes(view_in(call).strides, view_in(call).rank); }
GETTER(get_offset) { return wrap_arg(view_in(call).offset); }
GETTER(get_mask) { return wrap_arg(view_mask_arg(view_in(call))); }
GETTER(get_contiguous) { return PyBool_FromLong(tracker_is_contiguous(tracker_in(call))); }
GETTER(get_views) { return wrap_sizes(self_of(call)->items, self_of(call)->count); }
GETTER(get_size) { return wrap_arg(arg_wide(size_max(tracker_size(tracker_in(call))))); }

GETTER(get_consecutive) {
  View view = view_in(call), plain = view_of(view_contiguous(view.shape, view.rank));
  return PyBool_FromLong(self_of(call)->count == 1 && !view.mask &&
                         sizes_same(view.strides, plain.strides, view.rank));
}

// A View has no answer where a ShapeTracker would stack another.
static PyObject *moved(const Call *call, Op op, const char *signature) {
  Box *tracker = tracker_move(tracker_in(call), op, sizes_argument(call, signature));
  return wrap_box(Py_IS_TYPE(call->self, &TrackerType) ? tracker
                  : tracker->count == 1                ? tracker->items[0].box
                                                       : NULL);
}

METHOD(reshape) { return moved(call, OP_RESHAPE, "reshape(new_shape)"); }
METHOD(permute) { return moved(call, OP_PERMUTE, "permute(axis)"); }
METHOD(expand) { return moved(call, OP_EXPAND, "expand(new_shape)"); }
METHOD(pad) { return moved(call, OP_PAD, "pad(arg)"); }
METHOD(shrink) { return moved(call, OP_SHRINK, "shrink(arg)"); }
METHOD(stride) { return moved(call, OP_STRIDE, "stride(mul)"); }

static UOp *view_node(const Call *call) {
  return uop_new(OP_VIEW, DT_VOID, NULL, 0, arg_box(tracker_in(call)));
}

METHOD(to_uop) { return wrap_uop(view_node(call)); }
METHOD(simplified) { return wrap_box(tracker_simplify(self_of(call))); }
METHOD(invert) {
  return wrap_box(tracker_invert(self_of(call), sizes_argument(call, "invert(out_shape)")));
}
METHOD(real_size) {
  return wrap_arg(arg_wide(MIN(MAX(tracker_real_size(self_of(call)), 0), UINT64_MAX)));
}

METHOD(from_shape) {
  PyObject *given;
  unpack(call, "from_shape(shape)", &given);
  const Box *shape = flat_sizes(given);
  return wrap_box(tracker_contiguous(shape->items, (int)shape->count));
}

METHOD(to_indexed_uops) {
  PyObject *given;
  unpack(call, "to_indexed_uops([idxs])", &given);
  Box *tracker = tracker_in(call);
  DType t = tracker_index_type(tracker);
  UOp **indices = tracker_ranges(tracker, t);
  if (is_given(given)) {
    PyObject *items = items_of(given);
    if (PyTuple_GET_SIZE(items) != view_in(call).rank)
      fail(ERROR_VALUE, "%zd indices were given for %d axes", PyTuple_GET_SIZE(items),
           view_in(call).rank);
    Size *sizes = flat_sizes(items)->count ? sizes_of(items).box->items : NULL;
    for (int axis = 0; sizes && axis < view_in(call).rank; axis++)
      if (!size_is_known(sizes[axis]) && sizes[axis].uop->dtype == DT_INT64) t = DT_INT64;
    for (int axis = 0; sizes && axis < view_in(call).rank; axis++)
      indices[axis] = size_to_uop(sizes[axis], t);
  }
  Position position = tracker_index(tracker, indices, t);
  return wrap_uops(SOURCES(position.offset, position.valid));
}

METHOD(real_strides) {
  PyObject *ignores;
  unpack(call, "real_strides([ignore_valid])", &ignores);
  return wrap_arg(tracker_real_strides(self_of(call), truth_of(ignores, false)));
}

METHOD(axis_is_masked) {
  PyObject *axis;
  unpack(call, "axis_is_masked(axis)", &axis);
  int64_t number = integer_of(axis);
  return PyBool_FromLong(
      tracker_axis_is_masked(self_of(call), (int)MAX(MIN(number, INT32_MAX), INT32_MIN)));
}

static UOp *unbind_into(UOp *original, UOp *copy, void *values) {
  if (original->op != OP_BIND) return copy;
  refuse_to_unbind();
  PyObject *earlier = checked(PyDict_SetDefault(values, own(wrap_uop(original->src[0])),
                                                own(wrap_arg(original->src[1]->arg))));
  if (!arg_same(arg_of(earlier), original->src[1]->arg))
    fail(ERROR_VALUE, "the variable '%s' is bound to both %s and %s", uop_name(original->src[0]),
         string_of(own(PyObject_Str(earlier))),
         string_of(own(PyObject_Str(own(wrap_arg(original->src[1]->arg))))));
  return original->src[0];
}

METHOD(unbind) {
  PyObject *values = own(PyDict_New());
  Box *tracker = tracker_map(tracker_in(call), unbind_into, values);
  return Py_BuildValue(
      "NO", wrap_box(Py_IS_TYPE(call->self, &ViewType) ? tracker->items[0].box : tracker), values);
}

GETTER(get_var_vals) {
  PyObject *values = own(PyDict_New());
  tracker_map(self_of(call), unbind_into, values);
  return Py_NewRef(values);
}

METHOD(vars) {
  UOpList sizes = {0};
  const Box *tracker = tracker_in(call);
  for (uint32_t i = 0; i < tracker->count; i++) {
    const Box *view = tracker->items[i].box;
    for (uint32_t k = 0; k < view->count; k++)
      if (view->items[k].kind == ARG_UOP) LIST_PUSH(sizes, view->items[k].uop);
  }
  return PyObject_CallMethod(own(wrap_uop(uop_sink(sizes.items, sizes.count))), "vars", NULL);
}

METHOD(reduce) {
  PyObject *views = own(PyList_New(0));
  const Box *tracker = tracker_in(call);
  for (uint32_t i = 0; i < tracker->count; i++) {
    View view = view_of(tracker->items[i].box);
    check_python(PyList_Append(views, own(wrap_arg(TUPLE(arg_tuple(view.shape, view.rank),
                                                         arg_tuple(view.strides, view.rank),
                                                         view.offset, view_mask_arg(view))))) == 0);
  }
  const char *loader = Py_IS_TYPE(call->self, &ViewType) ? "load_view" : "load_tracker";
  return Py_BuildValue(
      "O(iO)", own(PyObject_GetAttrString(own(PyImport_ImportModule("uopc._pickle")), loader)), 1,
      views);
}

UNARY(box_repr) {
  Text out = {0};
  print_arg(&out, arg_box(self_of(call)));
  return wrap_text(&out);
}

CONSTRUCTOR(tracker_new) {
  PyObject *given;
  unpack(call, "ShapeTracker(views)", &given);
  PyObject *items = items_of(given);
  Arg *views = SCRATCH(Arg, PyTuple_GET_SIZE(items));
  if (!PyTuple_GET_SIZE(items)) fail(ERROR_VALUE, "a ShapeTracker needs a view");
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++)
    views[i] = arg_box(unwrap(&ViewType, PyTuple_GET_ITEM(items, i)));
  return wrap_box(box_new(ARG_TRACKER, views, (size_t)PyTuple_GET_SIZE(items)));
}

static PyObject *compose(const Call *call) {
  PyTypeObject *type = Py_TYPE(call->args[0]);
  if (type != Py_TYPE(call->args[1])) Py_RETURN_NOTIMPLEMENTED;
  Box *both = tracker_compose(tracker_in(&(Call){.self = call->args[0]}),
                              tracker_in(&(Call){.self = call->args[1]}));
  return wrap_box(type == &TrackerType ? both : both->count == 1 ? both->items[0].box : NULL);
}
OPERATOR(add, compose, 0)
static PyNumberMethods composition = {.nb_add = add};

static Py_hash_t box_hash(PyObject *self) {
  return (Py_hash_t)(((Object *)wrapped(self))->hash >> 1);
}

#define SHARED_METHODS                                                                             \
  ENTRY("reshape", reshape, "The same elements in another shape."),                                \
      ENTRY("permute", permute, "The axes in another order."),                                     \
      ENTRY("expand", expand, "Repeats axes of length 1."),                                        \
      ENTRY("pad", pad, "Adds invalid elements before and after each axis."),                      \
      ENTRY("shrink", shrink, "Keeps a half-open interval of each axis."),                         \
      ENTRY("stride", stride,                                                                      \
            "Keeps every nth element of each axis; a negative n starts from the end."),            \
      ENTRY("to_indexed_uops", to_indexed_uops,                                                    \
            "The offset and the validity of an element, by default over a RANGE for each axis."),  \
      ENTRY("vars", vars, "The variables in the sizes."),                                          \
      ENTRY("unbind", unbind, "The same with its variables unbound, and a dict of their values."), \
      ENTRY("__reduce__", reduce, NULL)

PyTypeObject ViewType = {
    WRAPPER_TYPE("uopc.shape.view.View",
                 "View(shape, strides=None, offset=0, mask=None, contiguous=None)\n\nA strided, "
                 "masked window on memory, always in normal form. `contiguous` is derived."),
    .tp_new = view_new,
    .tp_repr = box_repr,
    .tp_hash = box_hash,
    .tp_as_number = &composition,
    .tp_getset =
        (PyGetSetDef[]){PROPERTY("shape", get_shape, NULL),
                        PROPERTY("strides", get_strides, NULL),
                        PROPERTY("offset", get_offset, NULL),
                        PROPERTY("mask", get_mask, "The valid interval of each axis, or None."),
                        PROPERTY("contiguous", get_contiguous, NULL),
                        {0}},
    .tp_methods = (PyMethodDef[]){STATIC_ENTRY("create", view_create, "The same as View(...)."),
                                  ENTRY("minify", view_minified,
                                        "The same elements on as few axes as possible."),
                                  SHARED_METHODS,
                                  {0}},
};

PyTypeObject TrackerType = {
    WRAPPER_TYPE(
        "uopc.shape.shapetracker.ShapeTracker",
        "ShapeTracker(views)\n\nA stack of views, the last outermost. `a + b` applies b after a."),
    .tp_new = tracker_new,
    .tp_repr = box_repr,
    .tp_hash = box_hash,
    .tp_as_number = &composition,
    .tp_getset =
        (PyGetSetDef[]){
            PROPERTY("views", get_views, NULL),
            PROPERTY("shape", get_shape, NULL),
            PROPERTY("size", get_size, "The number of elements, at its most if it is symbolic."),
            PROPERTY("contiguous", get_contiguous, NULL),
            PROPERTY("consecutive", get_consecutive, "Contiguous but for an offset."),
            PROPERTY("var_vals", get_var_vals, "The value of each bound variable."),
            {0}},
    .tp_methods =
        (PyMethodDef[]){
            STATIC_ENTRY("from_shape", from_shape, "A row-major tracker."),
            ENTRY("simplify", simplified, "The same with views merged where they can be."),
            ENTRY("invert", invert,
                  "The tracker that undoes this one, whose input had `out_shape`, or None."),
            ENTRY("to_uop", to_uop, "A VIEW node."),
            ENTRY("real_size", real_size, "One more than the highest offset."),
            ENTRY("real_strides", real_strides,
                  "The stride of each axis; None where it is masked or not linear."),
            ENTRY("axis_is_masked", axis_is_masked, NULL),
            SHARED_METHODS,
            {0}},
};
