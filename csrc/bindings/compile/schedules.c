// Schedules as lists that users can inspect and run.
#include "bindings/core.h"

PyObject *wrap_listing(Listing listing) {
  PyObject *items = own(PyList_New(0));
  for (const ListedKernel *at = listing.items; at < listing.items + listing.count; at++) {
    PyObject *buffers = own(PyTuple_New((Py_ssize_t)at->buffers.count)),
             *values = own(PyDict_New());
    for (size_t i = 0; i < at->buffers.count; i++)
      PyTuple_SET_ITEM(buffers, i, wrap(&BufferType, at->buffers.items[i]));
    for (size_t i = 0; i < at->values.count; i += 2)
      check_python(PyDict_SetItem(values, own(wrap_uop(at->values.items[i])),
                                  own(wrap_arg(at->values.items[i + 1]->arg))) == 0);
    PyObject *item = own(PyTuple_Pack(3, own(wrap_uop(at->ast)), buffers, values));
    check_python(PyList_Append(items, item) == 0);
  }
  return Py_NewRef(items);
}

METHOD(create_schedule) {
  PyObject *given;
  unpack(call, "create_schedule(outs)", &given);
  return wrap_listing(kernels_for(uops_of(given)));
}

static PyObject *field_of(PyObject *items, Py_ssize_t index, const char *name) {
  return own(PyObject_GetAttrString(PyTuple_GET_ITEM(items, index), name));
}

static Job *compiled_jobs(PyObject *items, const RunOptions *options) {
  Job *jobs = SCRATCH(Job, PyTuple_GET_SIZE(items));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
    size_t count;
    Buffer **buffers = buffers_of(field_of(items, i, "bufs"), &count);
    if (!count) fail(ERROR_VALUE, "a schedule item needs a buffer, to say which device runs it");
    jobs[i] = (Job){.ast = uop_of(field_of(items, i, "ast")), .device = buffers[0]->device};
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
    PyList_SET_ITEM(programs, i,
                    jobs[i].program ? wrap(&ProgramType, jobs[i].program) : Py_NewRef(Py_None));
  return Py_NewRef(programs);
}

METHOD(run_schedule) {
  PyObject *a[2];
  unpack(call, "run_schedule(schedule, [var_vals])", a);
  RunOptions options = current_options();
  PyObject *items = items_of(a[0]);
  Job *jobs = compiled_jobs(items, &options);
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items); i++) {
    host.poll();
    PyObject *given = own(PyDict_New());
    check_python(PyDict_Update(given, field_of(items, i, "var_vals")) == 0 &&
                 (!is_given(a[1]) || PyDict_Update(given, a[1]) == 0));
    Map values = values_of(given);
    Arguments arguments = {.values = &values};
    arguments.buffers = buffers_of(field_of(items, i, "bufs"), &arguments.buffer_count);
    job_run(&jobs[i], arguments, &options);
  }
  Py_RETURN_NONE;
}

PyMethodDef schedule_functions[] = {
    ENTRY("create_schedule", create_schedule, NULL),
    ENTRY("compile_schedule", compile_schedule, NULL),
    ENTRY("run_schedule", run_schedule,
          "Compiles a list of ScheduleItems together, then runs them in order."),
    {0},
};
