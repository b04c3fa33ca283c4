// Lowering, linearizing and rendering.
#include "bindings/core.h"

static PyObject *field(PyObject *renderer, const char *name) {
  return own(PyObject_GetAttrString(renderer, name));
}

static void read_limits(PyObject *given, int64_t *limits) {
  PyObject *items = is_given(given) ? items_of(given) : NULL;
  for (Py_ssize_t i = 0; i < 3; i++)
    limits[i] = !items                        ? INT32_MAX
                : i < PyTuple_GET_SIZE(items) ? integer_of(PyTuple_GET_ITEM(items, i))
                                              : 1;
}

// A Renderer can be a user's own, or have had its attributes changed, so they have the last word.
static Target target_of(PyObject *renderer) {
  if (!PyObject_HasAttrString(renderer, "_backend")) wrong_type("a Renderer", renderer);
  PyObject *device = field(renderer, "_backend"), *extra = field(renderer, "extra_matcher");
  Target target = is_given(device) ? backend_renderer(device_of(device)->backend)->target
                                   : (Target){.vector_bytes = 16, .group_threads = 1024};
  if (!truth_of(field(renderer, "supports_float4"), true)) target.vector_bytes = 0;
  target.has_local = truth_of(field(renderer, "has_local"), false);
  target.is_gpu &= target.has_local;
  read_limits(field(renderer, "global_max"), target.global_max);
  read_limits(field(renderer, "local_max"), target.local_max);
  target.shared_max = integer_of(field(renderer, "shared_max"));
  if (!truth_of(field(renderer, "tensor_cores"), false)) target.tensor_cores = 0;
  target.extra = is_given(extra) ? matcher_of(extra) : NULL;
  return target;
}

METHOD(rewrite_fully) {
  PyObject *a[2];
  unpack(call, "full_graph_rewrite(sink, [opts])", a);
  Target target = is_given(a[1]) ? target_of(a[1]) : (Target){0};
  return wrap_uop(full_graph_rewrite(uop_of(a[0]), is_given(a[1]) ? &target : NULL));
}

METHOD(linearize_uop) {
  PyObject *a[2];
  unpack(call, "linearize_uop(sink, [skip_check])", a);
  UOpList nodes = linearize(uop_of(a[0]), !truth_of(a[1], false));
  return list_of_uops(nodes.items, nodes.count);
}

static Opt opt_of(PyObject *numbers) {
  int kind;
  long long axis, amount, stage;
  check_python(PyArg_ParseTuple(items_of(numbers), "iLLL", &kind, &axis, &amount, &stage));
  if (kind < 0 || kind >= OPT_COUNT)
    fail(ERROR_KERNEL_OPT, "there is no transform number %d", kind);
  return (Opt){kind, axis, amount, stage};
}

// A Kernel in Python is its graph and its transforms, which are replayed on each call.
METHOD(lower_kernel) {
  PyObject *a[5];
  unpack(call, "lower_kernel(ast, renderer, opts, optimizes, linearizes)", a);
  Target target = target_of(a[1]);
  Kernel *kernel = kernel_new(uop_of(a[0]), &target);
  PyObject *opts = items_of(a[2]);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(opts); i++)
    kernel_apply(kernel, opt_of(PyTuple_GET_ITEM(opts, i)));
  if (truth_of(a[3], false)) kernel_optimize(kernel);
  kernel_place_producers(kernel);
  PyObject *applied = own(PyList_New((Py_ssize_t)kernel->applied.count));
  for (size_t i = 0; i < kernel->applied.count; i++) {
    Opt opt = kernel->applied.items[i];
    PyList_SET_ITEM(applied, i,
                    checked(Py_BuildValue("iLLL", opt.kind, (long long)opt.axis,
                                          (long long)opt.amount, (long long)opt.stage)));
  }
  Size *lengths = SCRATCH(Size, kernel->axes.count);
  for (size_t i = 0; i < kernel->axes.count; i++) lengths[i] = kernel->axes.items[i].length;
  UOpList nodes = truth_of(a[4], false) ? kernel_linearize(kernel) : (UOpList){0};
  return Py_BuildValue("sOOdO", kernel_name(kernel), own(wrap_sizes(lengths, kernel->axes.count)),
                       applied, kernel_operations(kernel),
                       own(list_of_uops(nodes.items, nodes.count)));
}

METHOD(transform_names) {
  Arg names[OPT_COUNT];
  for (size_t i = 0; i < OPT_COUNT; i++) names[i] = arg_string(opt_names[i]);
  return wrap_sizes(names, OPT_COUNT);
}

UOpList program_of(PyObject *nodes) {
  UOpList program = uops_of(nodes);
  verify_linear(program.items, program.count);
  return program;
}

METHOD(render) {
  PyObject *a[3];
  unpack(call, "render(device, name, uops)", a);
  UOpList nodes = program_of(a[2]);
  const Renderer *renderer = backend_renderer(device_of(a[0])->backend);
  require_supported(renderer, nodes.items, nodes.count);
  const char *source = renderer->render(renderer, string_of(a[1]), nodes.items, nodes.count);
  return wrap_text(&(Text){(char *)source, strlen(source), 0});
}

// For any processor, so that code can be checked where it cannot run.
METHOD(machine_code) {
  PyObject *a[3];
  unpack(call, "machine_code(uops, isa, [is_listed])", a);
  UOpList nodes = program_of(a[0]);
  Text listing = {0};
  MachineCode code = render_machine_code(nodes.items, nodes.count, isa_named(string_of(a[1])),
                                         truth_of(a[2], true) ? &listing : NULL);
  return Py_BuildValue("y#Ls", code.bytes, (Py_ssize_t)code.size, (long long)code.scratch_bytes,
                       text_string(&listing));
}

METHOD(signature) {
  PyObject *given;
  unpack(call, "signature(uops)", &given);
  UOpList nodes = program_of(given);
  Signature found = signature_of(nodes.items, nodes.count);
  LIST(Arg) variables = {0}, numbers = {0}, written = {0};
  for (size_t i = 0; i < found.variables.count; i++)
    LIST_PUSH(variables, arg_uop(found.variables.items[i]));
  for (size_t i = 0; i < found.buffers.count; i++) {
    LIST_PUSH(numbers, found.buffers.items[i].node->arg);
    if (found.buffers.items[i].is_written) LIST_PUSH(written, found.buffers.items[i].node->arg);
  }
  return wrap_arg(TUPLE(
      arg_tuple(variables.items, variables.count), arg_tuple(numbers.items, numbers.count),
      arg_tuple(written.items, written.count),
      found.has_specials ? TUPLE(arg_tuple(found.global_size, 3), arg_tuple(found.local_size, 3))
                         : NO_ARG));
}

static Arg dtypes_in(unsigned scalars) {
  LIST(Arg) dtypes = {0};
  for (DType t = 0; t < DT_SCALAR_COUNT; t++)
    if (scalars >> t & 1) LIST_PUSH(dtypes, arg_dtype(t));
  return arg_tuple(dtypes.items, dtypes.count);
}

METHOD(renderer_details) {
  PyObject *device;
  unpack(call, "renderer_details(device)", &device);
  const Renderer *renderer = backend_renderer(device_of(device)->backend);
  const Target *target = &renderer->target;
  LIST(Arg) ops = {0};
  for (Op op = OP_NOOP; op < OP_COUNT; op++)
    if (renderer->native_ops & op_bit(op)) LIST_PUSH(ops, arg_op(op));
  const int64_t *global = target->global_max, *local = target->local_max;
  return wrap_arg(TUPLE(arg_bool(target->has_local), arg_int(target->vector_bytes),
                        TUPLE(arg_int(global[0]), arg_int(global[1]), arg_int(global[2])),
                        TUPLE(arg_int(local[0]), arg_int(local[1]), arg_int(local[2])),
                        arg_int(target->shared_max), dtypes_in(renderer->scalars),
                        dtypes_in(target->tensor_cores), arg_tuple(ops.items, ops.count)));
}

PyMethodDef codegen_functions[] = {
    ENTRY("full_graph_rewrite", rewrite_fully,
          "Simplifies a SINK, and lowers it for the renderer `opts` if one is given."),
    ENTRY("linearize_uop", linearize_uop,
          "The nodes under a SINK in an order that can run, with loops and branches closed."),
    ENTRY("lower_kernel", lower_kernel, NULL),
    ENTRY("transform_names", transform_names, NULL),
    ENTRY("render", render, NULL),
    ENTRY("machine_code", machine_code, NULL),
    ENTRY("signature", signature, NULL),
    ENTRY("renderer_details", renderer_details, NULL),
    {0},
};
