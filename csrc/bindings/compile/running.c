// Programs, devices and counters.
#include "bindings/core.h"

static Program *self_of(const Call *call) { return wrapped(call->self); }

CONSTRUCTOR(program_create) {
  PyObject *a[7];
  unpack(call, "Program(device, name, source, uops, [image, ast, operations])", a);
  const Backend *backend = device_of(a[0])->backend;
  UOpList nodes = is_given(a[3]) ? program_of(a[3]) : (UOpList){0};
  require_supported(backend_renderer(backend), nodes.items, nodes.count);
  Program *program =
      program_new(backend, string_of(a[1]), string_of(a[2]), nodes.items, nodes.count);
  if (is_given(a[4])) {
    PyObject *image = own(PyBytes_FromObject(a[4]));
    program->given_image = PyBytes_AS_STRING(image);
    program->given_image_bytes = (size_t)PyBytes_GET_SIZE(image);
  }
  if (is_given(a[5])) program_note_sizes(program, uop_of(a[5]));
  if (is_given(a[6])) program->operations = (double)integer_of(a[6]);
  backend->build(&program, 1);
  program->given_image = NULL;
  return wrap(&ProgramType, program);
}

Buffer **buffers_of(PyObject *iterable, size_t *count) {
  PyObject *items = items_of(iterable);
  *count = (size_t)PyTuple_GET_SIZE(items);
  Buffer **buffers = SCRATCH(Buffer *, *count);
  for (size_t i = 0; i < *count; i++) buffers[i] = unwrap(&BufferType, PyTuple_GET_ITEM(items, i));
  return buffers;
}

static const Size *launch_sizes_of(PyObject *given) {
  if (!is_given(given)) return NULL;
  Py_ssize_t count = PySequence_Size(given);
  check_python(count >= 0);
  if (count > 3) fail(ERROR_VALUE, "a launch has at most three sizes, not %zd", count);
  Size *sizes = SCRATCH(Size, 3);
  for (Py_ssize_t i = 0; i < 3; i++)
    sizes[i] = i < count ? size_of(own(PySequence_GetItem(given, i))) : arg_int(1);
  return sizes;
}

METHOD(program_launch) {
  PyObject *a[5];
  unpack(call, "run(buffers, var_vals, global_size, local_size, [wait])", a);
  Map values = values_of(a[1]);
  Arguments arguments = {
      .values = &values, .global_size = launch_sizes_of(a[2]), .local_size = launch_sizes_of(a[3])};
  arguments.buffers = buffers_of(a[0], &arguments.buffer_count);
  RunOptions options = current_options();
  arguments.is_timed = options.observe || truth_of(a[4], false);
  double seconds = program_run(self_of(call), &arguments);
  if (options.observe && arguments.buffer_count)
    options.observe(&(Job){.device = arguments.buffers[0]->device, .program = self_of(call)},
                    &arguments, seconds);
  return PyFloat_FromDouble(seconds);
}

GETTER(get_name) { return PyUnicode_FromString(self_of(call)->name); }
GETTER(get_source) { return PyUnicode_FromString(program_source(self_of(call))); }
GETTER(get_operations) { return PyLong_FromDouble(MAX(self_of(call)->operations, 0)); }
GETTER(get_image) {
  return PyBytes_FromStringAndSize(self_of(call)->binary->image,
                                   (Py_ssize_t)self_of(call)->binary->image_bytes);
}

GETTER(get_uops) {
  const UOp *listing = self_of(call)->listing;
  return listing ? list_of_uops(listing->src, listing->source_count) : Py_NewRef(Py_None);
}

PyTypeObject ProgramType = {
    WRAPPER_TYPE("uopc._core.Program", NULL),
    .tp_new = program_create,
    .tp_getset = (PyGetSetDef[]){PROPERTY("name", get_name, NULL),
                                 PROPERTY("source", get_source, NULL),
                                 PROPERTY("operations", get_operations, NULL),
                                 PROPERTY("image", get_image, NULL),
                                 PROPERTY("uops", get_uops, NULL),
                                 {0}},
    .tp_methods = (PyMethodDef[]){ENTRY("run", program_launch, NULL), {0}},
};

METHOD(compile_source) {
  PyObject *a[2];
  unpack(call, "compile_source(device, source)", a);
  const Backend *backend = device_of(a[0])->backend;
  if (!backend->compiles_source) return PyUnicode_AsUTF8String(a[1]);
  Program *program = program_new(backend, "the kernel", string_of(a[1]), NULL, 0);
  backend->build(&program, 1);
  return PyBytes_FromStringAndSize(program->binary->image,
                                   (Py_ssize_t)program->binary->image_bytes);
}

METHOD(compile_hip) {
  PyObject *a[2];
  unpack(call, "compile_hip(source, architecture)", a);
  Text code = hip_compile(string_of(a[0]), is_given(a[1]) ? string_of(a[1]) : NULL);
  return PyBytes_FromStringAndSize(code.chars, (Py_ssize_t)code.length);
}

METHOD(synchronize) {
  PyObject *name;
  unpack(call, "synchronize([name])", &name);
  device_synchronize(name ? device_of(name) : NULL);
  Py_RETURN_NONE;
}

METHOD(release_device) {
  PyObject *name;
  unpack(call, "release_device(name)", &name);
  const Allocator *allocator = device_of(name)->backend->allocator;
  allocator->release(allocator);
  Py_RETURN_NONE;
}

METHOD(clear_programs) {
  forget_func_graphs();
  forget_families();
  forget_plans();
  forget_programs();
  Py_RETURN_NONE;
}

METHOD(canonical_device) {
  PyObject *name;
  unpack(call, "canonical_device(name)", &name);
  return PyUnicode_FromString(device_canonical_name(string_of(computing_device(name))));
}

// The first two arguments are the addresses of GOMP_parallel and omp_get_thread_num.
METHOD(in_openmp_team) {
  PyObject *a[5];
  unpack(call, "in_openmp_team(parallel, thread_number, threads, function, argument)", a);
  void *parallel = PyLong_AsVoidPtr(a[0]), *thread_number = PyLong_AsVoidPtr(a[1]);
  long threads = PyLong_AsLong(a[2]);
  check_python(!PyErr_Occurred());
  if (!parallel || !thread_number || threads < 1 || threads > INT_MAX)
    fail(ERROR_VALUE, "a team needs two functions and at least one thread");
  Team *team = scratch(sizeof *team);
  memcpy(&team->parallel, &parallel, sizeof parallel);
  memcpy(&team->thread_number, &thread_number, sizeof thread_number);
  team->threads = (int)threads;
  const Team *before = pool_swap_team(team);
  PyObject *result = PyObject_CallOneArg(a[3], a[4]);
  pool_swap_team(before);
  return result;
}

METHOD(is_gpu) {
  PyObject *name;
  unpack(call, "is_gpu(name)", &name);
  return PyBool_FromLong(backend_renderer(device_of(name)->backend)->target.is_gpu);
}

METHOD(device_kinds) {
  LIST(Arg) names = {0};
  while (device_kind(names.count)) LIST_PUSH(names, arg_string(device_kind(names.count)));
  return wrap_sizes(names.items, names.count);
}

METHOD(device_details) {
  PyObject *name;
  unpack(call, "device_details(name)", &name);
  const Device *device = device_of(name);
  const char *absence =
      device->backend->why_absent ? device->backend->why_absent(device->backend) : NULL;
  return Py_BuildValue("ssz", arg_chars(device->name), device->backend->describe(device->backend),
                       absence);
}

// Counters are read and written by their position in the struct.
METHOD(counter) {
  double *const fields[] = {&counters.kernel_count, &counters.operations, &counters.bytes_accessed,
                            &counters.seconds, &counters.bytes_in_use};
  PyObject *a[2];
  unpack(call, "counter(index, [value])", a);
  double *field = fields[(uint64_t)integer_of(a[0]) % COUNT_OF(fields)];
  if (a[1]) *field = PyFloat_AS_DOUBLE(own(PyNumber_Float(a[1])));
  return PyFloat_FromDouble(*field);
}

METHOD(memory_by_device) {
  (void)call;
  PyObject *bytes = own(PyDict_New());
  for (const Device *device = device_list(); device; device = device->next)
    if (device->bytes_in_use > 0)
      check_python(PyDict_SetItemString(bytes, arg_chars(device->name),
                                        own(PyLong_FromDouble(device->bytes_in_use))) == 0);
  return Py_NewRef(bytes);
}

PyMethodDef runtime_functions[] = {
    ENTRY("memory_by_device", memory_by_device, NULL),
    ENTRY("compile_source", compile_source, NULL),
    ENTRY("compile_hip", compile_hip, NULL),
    ENTRY("synchronize", synchronize, NULL),
    ENTRY("release_device", release_device, NULL),
    ENTRY("clear_programs", clear_programs, NULL),
    ENTRY("canonical_device", canonical_device, NULL),
    ENTRY("is_gpu", is_gpu, NULL),
    ENTRY("in_openmp_team", in_openmp_team, NULL),
    ENTRY("device_kinds", device_kinds, NULL),
    ENTRY("device_details", device_details, NULL),
    ENTRY("counter", counter, NULL),
    {0},
};
