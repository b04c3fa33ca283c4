// Telling Python about each kernel that runs, and about the line that asked for it.
#include "bindings/core.h"

#include <frameobject.h> // Python.h lacks it in 3.10

static PyObject *package_folder;
static bool has_profiles;

bool is_observed(void) { return has_profiles || is_set(SETTING_DEBUG); }

bool is_own_code(const PyCodeObject *code) {
  return PyUnicode_Tailmatch(code->co_filename, package_folder, 0, PY_SSIZE_T_MAX, -1) == 1;
}

// The file and line of the innermost frame that is not uopc's own, or NULL.
static Box *users_line(void) {
  for (PyFrameObject *frame = PyEval_GetFrame(); frame;) {
    const PyCodeObject *code = (PyCodeObject *)own((PyObject *)PyFrame_GetCode(frame));
    if (!is_own_code(code)) {
      PyObject *bytes =
          own(PyUnicode_AsEncodedString(code->co_filename, "utf-8", "backslashreplace"));
      return TUPLE(arg_string(PyBytes_AS_STRING(bytes)), arg_int(PyFrame_GetLineNumber(frame))).box;
    }
    if ((frame = PyFrame_GetBack(frame))) own((PyObject *)frame);
  }
  return NULL;
}

static bool needs_no_origin(const UOp *node) {
  return node->tensor->origin || tensor_is_leaf(node);
}

void note_origin(UOp *node) {
  if (!is_observed()) return;
  hold(node);
  Box *line = users_line();
  Order order = {0};
  order_extend(&order, node, needs_no_origin);
  for (size_t at = 0; at < order.count; at++)
    if (!needs_no_origin(order.items[at])) order.items[at]->tensor->origin = retain(line);
}

void observe(const Job *job, const Arguments *arguments, double seconds) {
  const Program *program = job->program;
  double end = clock_seconds(), bytes = 0;
  for (size_t i = 0; i < arguments->buffer_count; i++)
    bytes += (double)buffer_bytes(arguments->buffers[i]);
  Box *line = job->origin ? hold(job->origin) : users_line();
  PyObject *place = own(wrap_arg(line ? arg_box(line) : NO_ARG));
  own(PyObject_CallMethod(own(PyImport_ImportModule("uopc._profile")), "observe", "OsOddddd",
                          own(wrap(&ProgramType, job->program)), arg_chars(job->device->name),
                          place, bytes, end - seconds, seconds, program->compile_start,
                          job->is_new ? program->compile_seconds : 0));
}

METHOD(set_package_folder) {
  PyObject *folder;
  unpack(call, "set_package_folder(folder)", &folder);
  string_of(folder);
  Py_XSETREF(package_folder, Py_NewRef(folder));
  Py_RETURN_NONE;
}

METHOD(set_profiling) {
  PyObject *is_on;
  unpack(call, "set_profiling(is_on)", &is_on);
  has_profiles = truth_of(is_on, false);
  Py_RETURN_NONE;
}

PyMethodDef observe_functions[] = {ENTRY("set_package_folder", set_package_folder, NULL),
                                   ENTRY("set_profiling", set_profiling, NULL),
                                   {0}};
