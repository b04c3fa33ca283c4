// Programs, schedules, devices and counters.
#include "bindings/core.h"

static PyObject *noopt_setting, *debug_setting, *debug_printer;

static void observe(Program *program, double seconds, bool is_new) {
  own(PyObject_CallFunction(debug_printer, "Ndi", wrap(&ProgramType, program), seconds, is_new));
}

static bool is_set(PyObject *setting) {
  static PyObject *name;
  if (!name) name = checked(PyUnicode_InternFromString("value"));
  return setting && truth_of(own(PyObject_GetAttr(setting, name)), false);
}

RunOptions current_options(void) {
  return (RunOptions){is_set(noopt_setting), is_set(debug_setting) ? observe : NULL};
}

METHOD(use_settings) {
  PyObject *a[3];
  unpack(call, "use_settings(noopt, debug, printer)", a);
  Py_XSETREF(noopt_setting, Py_NewRef(a[0]));
  Py_XSETREF(debug_setting, Py_NewRef(a[1]));
  Py_XSETREF(debug_printer, Py_NewRef(a[2]));
  Py_RETURN_NONE;
}

static Program *self_of(const Call *call) { return wrapped(call->self); }

CONSTRUCTOR(program_create) {
  PyObject *a[7];
  unpack(call, "Program(device, name, source, uops, [image, ast, operations])", a);
  const Backend *backend = device_of(a[0])->backend;
  UOpList nodes = is_given(a[3]) ? program_of(a[3]) : (UOpList){0};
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

static Buffer **buffers_of(PyObject *iterable, size_t *count) {
  PyObject *items = items_of(iterable);
  *count = (size_t)PyTuple_GET_SIZE(items);
  Buffer **buffers = SCRATCH(Buffer *, *count);
  for (size_t i = 0; i < *count; i++) buffers[i] = unwrap(&BufferType, PyTuple_GET_ITEM(items, i));
  return buffers;
}

static const Size *launch_sizes_of(PyObject *given) {
  if (!is_given(given)) return NULL;
  const Box *listed = sizes_of(given).box;
  if (listed->count > 3)
    fail(ERROR_VALUE, "a launch has at most three sizes, not %u", listed->count);
  Size *sizes = SCRATCH(Size, 3);
  for (uint32_t i = 0; i < 3; i++)
    sizes[i] = i < listed->count ? size_from_arg(listed->items[i]) : arg_int(1);
  return sizes;
}

METHOD(program_launch) {
  PyObject *a[4];
  unpack(call, "run(buffers, var_vals, global_size, local_size)", a);
  Map values = values_of(a[1]);
  Arguments arguments = {
      .values = &values, .global_size = launch_sizes_of(a[2]), .local_size = launch_sizes_of(a[3])};
  arguments.buffers = buffers_of(a[0], &arguments.buffer_count);
  double seconds = program_run(self_of(call), &arguments);
  if (current_options().observe) observe(self_of(call), seconds, false);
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

METHOD(create_schedule) {
  PyObject *given;
  unpack(call, "create_schedule(outs)", &given);
  UOpList roots = uops_of(given);
  Schedule schedule = schedule_create(roots.items, roots.count);
  PyObject *items = own(PyList_New((Py_ssize_t)schedule.count));
  for (size_t at = 0; at < schedule.count; at++) {
    Job job = job_of(schedule.items[at]);
    PyObject *buffers = own(PyTuple_New((Py_ssize_t)job.buffer_count));
    for (size_t i = 0; i < job.buffer_count; i++)
      PyTuple_SET_ITEM(buffers, i, wrap(&BufferType, job.buffers[i]));
    PyList_SET_ITEM(items, at, checked(Py_BuildValue("NO", wrap_uop(job.ast), buffers)));
  }
  return Py_NewRef(items);
}

static Job *compiled_jobs(PyObject *items, const RunOptions *options) {
  Job *jobs = SCRATCH(Job, PyTuple_GET_SIZE(items));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
    jobs[i].ast = uop_of(own(PyObject_GetAttrString(PyTuple_GET_ITEM(items, i), "ast")));
    jobs[i].buffers = buffers_of(own(PyObject_GetAttrString(PyTuple_GET_ITEM(items, i), "bufs")),
                                 &jobs[i].buffer_count);
    if (!jobs[i].buffer_count)
      fail(ERROR_VALUE, "a schedule item needs a buffer, to say which device runs it");
  }
  jobs_compile(jobs, (size_t)PyTuple_GET_SIZE(items), options);
  return jobs;
}

METHOD(compile_schedule) {
  PyObject *given;
  unpack(call, "compile_schedule(items)", &given);
  RunOptions options = current_options();
  PyObject *items = items_of(given), *programs = own(PyList_New(PyTuple_GET_SIZE(items)));
  const Job *jobs = compiled_jobs(items, &options);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++)
    PyList_SET_ITEM(programs, i, wrap(&ProgramType, jobs[i].program));
  return Py_NewRef(programs);
}

METHOD(run_schedule) {
  PyObject *a[2];
  unpack(call, "run_schedule(schedule, [var_vals])", a);
  RunOptions options = current_options();
  PyObject *items = items_of(a[0]);
  Map values = values_of(a[1]);
  const Job *jobs = compiled_jobs(items, &options);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
    host.poll();
    job_run(&jobs[i], &values, &options);
  }
  Py_RETURN_NONE;
}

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

METHOD(release_device) {
  PyObject *name;
  unpack(call, "release_device(name)", &name);
  const Allocator *allocator = device_of(name)->backend->allocator;
  allocator->release(allocator);
  Py_RETURN_NONE;
}

METHOD(clear_programs) {
  program_cache_clear();
  Py_RETURN_NONE;
}

METHOD(canonical_device) {
  PyObject *name;
  unpack(call, "canonical_device(name)", &name);
  return PyUnicode_FromString(device_canonical_name(string_of(name)));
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

PyMethodDef runtime_functions[] = {
    ENTRY("use_settings", use_settings, NULL),
    ENTRY("create_schedule", create_schedule, NULL),
    ENTRY("compile_schedule", compile_schedule, NULL),
    ENTRY("run_schedule", run_schedule,
          "Compiles a list of ScheduleItems together, then runs them in order."),
    ENTRY("compile_source", compile_source, NULL),
    ENTRY("release_device", release_device, NULL),
    ENTRY("clear_programs", clear_programs, NULL),
    ENTRY("canonical_device", canonical_device, NULL),
    ENTRY("device_kinds", device_kinds, NULL),
    ENTRY("device_details", device_details, NULL),
    ENTRY("counter", counter, NULL),
    {0},
};
