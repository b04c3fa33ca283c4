// Exporting a Python function, which returns a name and a Tensor for each result.
#include "bindings/jit/record.h"
#include "bindings/tensor/object.h"

typedef struct {
  ExportRequest request;
  PyObject *function, *inputs;
  PyObject *output_names, *files; // lists, which outlast the recording's scopes
} Export;

static PyObject *part_of(PyObject *pairs, Py_ssize_t at, int part) {
  return checked(PyTuple_GetItem(PyTuple_GET_ITEM(pairs, at), part));
}

static TensorList call_function(Tensor *const *stand_ins, void *data) {
  Export *export = data;
  PyObject *arguments = own(PyTuple_New(PyTuple_GET_SIZE(export->inputs)));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(arguments); i++)
    PyTuple_SET_ITEM(arguments, i,
                     wrap_tensor(Py_TYPE(part_of(export->inputs, i, 1)), stand_ins[i]));
  records_variables = export->request.arguments->variables.binds.count;
  PyObject *pairs = items_of(own(call_back(export->function, arguments, NULL)));
  TensorList results = {0};
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(pairs); i++) {
    check_python(PyList_Append(export->output_names, part_of(pairs, i, 0)) == 0);
    LIST_PUSH(results, tensor_of(part_of(pairs, i, 1)));
  }
  return results;
}

static const char *output_name(size_t output, void *data) {
  return string_of(PyList_GET_ITEM(((Export *)data)->output_names, output));
}

static void deliver(const ExportedFiles *files, void *data) {
  const Text *texts[] = {&files->source, &files->header, &files->weights};
  for (size_t i = 0; i < COUNT_OF(texts); i++) {
    PyObject *bytes = own(PyBytes_FromStringAndSize(texts[i]->chars, (Py_ssize_t)texts[i]->length));
    check_python(PyList_Append(((Export *)data)->files, bytes) == 0);
  }
}

METHOD(export_method) {
  PyObject *a[4];
  unpack(call, "export(function, tensors, sizes, name)", a);
  Export export = {.function = a[0], items_of(a[1]), own(PyList_New(0)), own(PyList_New(0))};
  ReplayArguments arguments = {0};
  const char **names = SCRATCH(const char *, PyTuple_GET_SIZE(export.inputs));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(export.inputs); i++) {
    names[i] = string_of(part_of(export.inputs, i, 0));
    add_tensor_argument(&arguments, tensor_of(part_of(export.inputs, i, 1)));
  }
  UOpList sizes = uops_of(a[2]);
  for (size_t i = 0; i < sizes.count; i++) add_value_argument(&arguments, arg_uop(sizes.items[i]));
  export.request = (ExportRequest){
      {call_function, &export, NULL}, &arguments, string_of(a[3]), names, output_name, deliver};
  export_function(&export.request);
  return checked(PyList_AsTuple(export.files));
}

PyMethodDef export_functions[] = {ENTRY("export", export_method, NULL), {0}};
