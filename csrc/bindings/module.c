#include "bindings/core.h"

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "uopc._core",
                                        .m_doc = "The C core of uopc. Not a public interface.",
                                        .m_size = -1};

static bool add_error(PyObject *module, ErrorKind kind, const char *name, const char *doc) {
  error_classes[kind] = PyErr_NewExceptionWithDoc(name, doc, PyExc_RuntimeError, NULL);
  return error_classes[kind] &&
         PyModule_AddObjectRef(module, strrchr(name, '.') + 1, error_classes[kind]) == 0;
}

static bool add_tensor_error(PyObject *module) {
  PyObject *bases = PyTuple_Pack(2, PyExc_ValueError, PyExc_RuntimeError);
  if (!bases) return false;
  tensor_error = PyErr_NewExceptionWithDoc(
      "uopc.tensor.TensorError",
      "A tensor op was given a bad shape or argument. It is both the ValueError that NumPy would "
      "raise and the RuntimeError that PyTorch would.",
      bases, NULL);
  Py_DECREF(bases);
  return tensor_error && PyModule_AddObjectRef(module, "TensorError", tensor_error) == 0;
}

static bool add_errors(PyObject *module) {
  PyObject *const standard[ERROR_KIND_COUNT] = {
      [ERROR_MEMORY] = PyExc_MemoryError,       [ERROR_VALUE] = PyExc_ValueError,
      [ERROR_TYPE] = PyExc_TypeError,           [ERROR_INDEX] = PyExc_IndexError,
      [ERROR_OVERFLOW] = PyExc_OverflowError,   [ERROR_ASSERTION] = PyExc_AssertionError,
      [ERROR_RECURSION] = PyExc_RecursionError, [ERROR_RUNTIME] = PyExc_RuntimeError};
  memcpy(error_classes, standard, sizeof standard);
  return add_tensor_error(module) &&
         add_error(module, ERROR_COMPILE, "uopc.device.CompileError",
                   "A kernel could not be compiled or loaded.") &&
         add_error(module, ERROR_KERNEL_OPT, "uopc.codegen.kernel.KernelOptError",
                   "A transform is not legal for this kernel.") &&
         add_error(module, ERROR_JIT, "uopc.engine.jit.JitError",
                   "A TinyJit function did something that cannot be replayed.");
}

static bool add_contents(PyObject *module) {
  PyTypeObject *const types[] = {&DTypeType,   &PtrDTypeType,    &UOpType,      &ViewType,
                                 &TrackerType, &RuleType,        &MatcherType,  &TraceType,
                                 &BufferType,  &ProgramType,     &TensorType,   &JitType,
                                 &SourceType,  &FileMappingType, &DeferralType, &DeferredArrayType};
  PyMethodDef *const functions[] = {
      dtype_functions,   alu_functions,     uop_functions,      rewrite_functions,
      codegen_functions, runtime_functions, schedule_functions, settings_functions,
      observe_functions, random_functions,  func_functions,     dlpack_functions,
      formula_functions, guard_functions,   control_functions,  routine_functions,
      window_functions,  string_functions,  deferral_functions, export_functions};
  if (PyType_Ready(&LoanType) < 0) return false;
  for (size_t i = 0; i < COUNT_OF(types); i++)
    if (PyModule_AddType(module, types[i]) < 0) return false;
  for (size_t i = 0; i < COUNT_OF(functions); i++)
    if (PyModule_AddFunctions(module, functions[i]) < 0) return false;
  return PyModule_AddStringConstant(module, "version", UOPC_VERSION) == 0;
}

PyMODINIT_FUNC PyInit__core(void) {
  uopc_start();
  install_host();
  install_hooks();
  PyObject *module = init_arrays() && init_tensor_type() ? PyModule_Create(&definition) : NULL;
  if (module && !(add_errors(module) && add_contents(module) && init_ops(module))) Py_CLEAR(module);
  return module;
}
