// Schedules as lists that users can inspect and run.
#include "bindings/core.h"

static PyObject *values_as_dict(const Rebinder *variables) {
  PyObject *values = own(PyDict_New());
  for (size_t i = 0; i < variables->binds.count; i++)
    check_python(PyDict_SetItem(values, own(wrap_uop(variables->replacements.items[i])),
                                own(wrap_arg(variables->binds.items[i]->src[1]->arg))) == 0);
  return values;
}

static PyObject *values_of_call(const Box *pairs, const Map *values) {
  PyObject *listed = own(PyDict_New());
  Map found = call_values(pairs, values);
  for (uint32_t i = 0; i < pairs->count; i += 2)
    check_python(PyDict_SetItem(listed, own(wrap_arg(pairs->items[i])),
                                own(wrap_arg(given_value(pairs->items[i].uop, &found)->arg))) == 0);
  return listed;
}

static void append_item(PyObject *items, UOp *ast, Buffer *const *buffers, const size_t *slots,
                        size_t count, PyObject *values) {
  if (ast == side_output_item()) return;
  PyObject *listed = own(PyTuple_New((Py_ssize_t)count));
  for (size_t i = 0; i < count; i++)
    PyTuple_SET_ITEM(listed, i, wrap(&BufferType, buffers[slots[i]]));
  check_python(PyList_Append(items, own(Py_BuildValue("NOO", wrap_uop(ast), listed, values))) == 0);
}

PyObject *plan_items(const Plan *plan) {
  Buffer **buffers = SCRATCH(Buffer *, plan->slot_count);
  for (size_t i = 0; i < plan->slot_count; i++)
    buffers[i] = buffer_new(plan->slots[i].device, plan->slots[i].size, plan->slots[i].dtype);
  PyObject *items = own(PyList_New(0)), *values = own(PyDict_New());
  for (const Step *step = plan->steps; step < plan->steps + plan->step_count; step++)
    append_item(items, step->job.ast, buffers, step->slots, step->slot_count, values);
  return Py_NewRef(items);
}

// A root counts as stored once its buffer has been filled, by this schedule or by an earlier one.
static Buffer *planned_buffer(const Canonical *canonical, const ScheduleItem *item) {
  UOp *result = NULL;
  for (size_t i = 0; i < canonical->roots.count; i++) {
    TensorInfo *root = canonical->roots.items[i]->tensor;
    if (canonical->graph->src[i] != item->value) continue;
    if (!result)
      result = root->result ? root->result : buffer_node(item->device, item->size, item->dtype);
    tensor_set_result(canonical->roots.items[i], result);
  }
  return result ? hold(buffer_of(result))
                : buffer_new(device_named(item->device), item->size, item->dtype);
}

METHOD(create_schedule) {
  PyObject *given;
  unpack(call, "create_schedule(outs)", &given);
  refuse_in_recording("make a schedule");
  UOpList roots = uops_of(given);
  for (size_t i = 0; i < roots.count; i++) {
    tensor_info(roots.items[i]);
    tensor_expose(roots.items[i]);
  }
  // Items can be run by hand, with nothing to read a check. Those of an absent device cannot run.
  RunOptions options = current_options();
  for (UOp **root = roots.items; root < roots.items + roots.count; root++) {
    if (!(*root)->tensor->base->tensor->has_checks) continue;
    const Backend *backend = device_named(tensor_device(*root))->backend;
    if (!backend->why_absent || !backend->why_absent(backend)) make_checks(*root, &options);
  }
  Canonical canonical = canonical_with_held_sums(roots.items, roots.count);
  size_t inputs = canonical.inputs.count;
  Schedule schedule = canonical.roots.count
                          ? schedule_kernels(canonical.graph, inputs, options.effort != UNSCHEDULED)
                          : (Schedule){0};
  Buffer **buffers = SCRATCH(Buffer *, inputs + schedule.count);
  for (size_t slot = 0; slot < inputs + schedule.count; slot++)
    buffers[slot] = slot < inputs ? hold(buffer_of(canonical.inputs.items[slot]))
                                  : planned_buffer(&canonical, &schedule.items[slot - inputs]);
  PyObject *items = own(PyList_New(0)), *values = values_as_dict(&canonical.variables);
  Map bound = canonical_values(&canonical);
  for (const ScheduleItem *item = schedule.items; item < schedule.items + schedule.count; item++) {
    if (item->first_value >= 0)
      append_item(items, copy_item(), buffers,
                  (size_t[]){item->slots.items[0], (size_t)item->first_value}, 2, values);
    append_item(items, item->ast, buffers, item->slots.items, item->slots.count,
                item->values ? values_of_call(item->values, &bound) : values);
  }
  return Py_NewRef(items);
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
