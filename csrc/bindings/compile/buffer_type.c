#include "bindings/core.h"

static Buffer *self_of(const Call *call) { return wrapped(call->self); }

CONSTRUCTOR(buffer_create) {
  PyObject *a[3];
  unpack(call, "Buffer(device, size, dtype)", a);
  return wrap(&BufferType,
              buffer_new(device_of(a[0]), integer_of(a[1]), dtype_base(dtype_of(a[2]))));
}

GETTER(get_device) { return wrap_arg(self_of(call)->device->name); }
GETTER(get_size) { return PyLong_FromLongLong(self_of(call)->size); }
GETTER(get_dtype) { return wrap_dtype(self_of(call)->dtype); }
GETTER(get_nbytes) { return PyLong_FromSize_t(buffer_bytes(self_of(call))); }
METHOD(is_allocated) { return PyBool_FromLong(self_of(call)->memory != NULL); }

METHOD(allocate) {
  buffer_allocate(self_of(call));
  return Py_NewRef(call->self);
}

// In the struct module's syntax, where the names of fields stand between colons.
static bool holds_objects(const char *format) {
  bool is_name = false;
  for (; *format && (is_name || *format != 'O'); format++) is_name ^= *format == ':';
  return *format;
}

static Py_buffer *memory_argument(const Call *call, const char *signature) {
  PyObject *given;
  unpack(call, signature, &given);
  Py_buffer *view = PyMemoryView_GET_BUFFER(own(PyMemoryView_FromObject(given)));
  if (holds_objects(view->format))
    fail(ERROR_TYPE, "%s cannot take memory that holds Python objects", signature);
  buffer_check_copy(self_of(call), (size_t)view->len);
  return view;
}

METHOD(copyin) {
  Py_buffer *view = memory_argument(call, "copyin(mv)");
  bool is_in_order = PyBuffer_IsContiguous(view, 'C');
  void *bytes = is_in_order ? view->buf : scratch((size_t)view->len);
  if (!is_in_order) check_python(PyBuffer_ToContiguous(bytes, view, view->len, 'C') == 0);
  buffer_copy_in(self_of(call), bytes, (size_t)view->len);
  return Py_NewRef(call->self);
}

METHOD(copyout) {
  Py_buffer *view = memory_argument(call, "copyout(mv)");
  if (view->readonly) fail(ERROR_TYPE, "copyout() cannot write to read-only memory");
  bool is_in_order = PyBuffer_IsContiguous(view, 'C');
  void *bytes = is_in_order ? view->buf : scratch((size_t)view->len);
  buffer_copy_out(self_of(call), bytes, (size_t)view->len);
  if (!is_in_order) check_python(PyBuffer_FromContiguous(view, bytes, view->len, 'C') == 0);
  return Py_NewRef(call->args[0]);
}

METHOD(as_buffer) {
  size_t bytes = self_of(call)->memory ? buffer_bytes(self_of(call)) : 0;
  PyObject *copy = own(PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)bytes));
  buffer_copy_out(self_of(call), PyByteArray_AS_STRING(copy), bytes);
  return PyMemoryView_FromObject(copy);
}

UNARY(buffer_repr) {
  const Buffer *buffer = self_of(call);
  return PyUnicode_FromFormat("<Buffer of %lld %s on %s%s>", (long long)buffer->size,
                              dtype_string(buffer->dtype), arg_chars(buffer->device->name),
                              buffer->memory ? "" : ", not allocated");
}

PyTypeObject BufferType = {
    WRAPPER_TYPE("uopc.device.Buffer", "Buffer(device, size, dtype)\n\nMemory for `size` elements "
                                       "on a device. It takes none until it is allocated."),
    .tp_new = buffer_create,
    .tp_repr = buffer_repr,
    .tp_getset = (PyGetSetDef[]){PROPERTY("device", get_device, NULL),
                                 PROPERTY("size", get_size, NULL),
                                 PROPERTY("dtype", get_dtype, NULL),
                                 PROPERTY("nbytes", get_nbytes, NULL),
                                 {0}},
    .tp_methods =
        (PyMethodDef[]){
            ENTRY("allocate", allocate,
                  "Takes its memory if it has none yet, and returns the buffer."),
            ENTRY("ensure_allocated", allocate, "The same as allocate()."),
            ENTRY("is_allocated", is_allocated, NULL),
            ENTRY("copyin", copyin,
                  "Fills the buffer from memory of the same length in bytes, and returns the "
                  "buffer."),
            ENTRY("copyout", copyout,
                  "Copies the buffer to memory of the same length in bytes, and returns that."),
            ENTRY("as_buffer", as_buffer, "A copy of the bytes."),
            {0}},
};
