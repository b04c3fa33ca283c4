// A mapped file as a read-only buffer.
#include "bindings/core.h"

typedef struct {
  PyObject_HEAD
  Mapping *mapping;
  Py_ssize_t bytes;
  PyObject *weak_references;
} FileMapping;

static Mapping *mapping_of(PyObject *self) { return ((FileMapping *)self)->mapping; }

static int descriptor_of(PyObject *file) {
  int descriptor = PyObject_AsFileDescriptor(file);
  check_python(descriptor >= 0);
  return descriptor;
}

CONSTRUCTOR(create) {
  PyObject *a[2];
  unpack(call, "FileMapping(file, length)", a);
  int file = descriptor_of(a[0]);
  int64_t bytes = integer_of(a[1]);
  if (bytes <= 0) fail(ERROR_VALUE, "a mapping's length must be positive");
  FileMapping *self = (FileMapping *)own(PyType_GenericAlloc(&FileMappingType, 0));
  self->bytes = bytes;
  self->mapping = mapping_open(file, (size_t)bytes);
  return self->mapping ? Py_NewRef((PyObject *)self) : PyErr_SetFromErrno(PyExc_OSError);
}

static void destroy(PyObject *self) {
  if (((FileMapping *)self)->weak_references) PyObject_ClearWeakRefs(self);
  if (mapping_of(self)) mapping_close(mapping_of(self));
  Py_TYPE(self)->tp_free(self);
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
  void *start = (void *)mapping_start(mapping_of(self));
  return PyBuffer_FillInfo(view, self, start, ((FileMapping *)self)->bytes, true, flags);
}

METHOD(preserve) {
  PyObject *file;
  unpack(call, "preserve(file)", &file);
  return PyBool_FromLong(mapping_preserve(mapping_of(call->self), descriptor_of(file)));
}

METHOD(release_pages) {
  unpack(call, "release()", NULL);
  mapping_release(mapping_of(call->self));
  Py_RETURN_NONE;
}

GETTER(is_copy) { return PyBool_FromLong(mapping_is_copy(mapping_of(call->self))); }

PyTypeObject FileMappingType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "uopc._core.FileMapping",
    .tp_doc = "The first bytes of an open file, as a read-only buffer.",
    .tp_basicsize = sizeof(FileMapping),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = create,
    .tp_dealloc = destroy,
    .tp_weaklistoffset = offsetof(FileMapping, weak_references),
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = get_buffer},
    .tp_methods = (PyMethodDef[]){ENTRY("preserve", preserve, NULL),
                                  ENTRY("release", release_pages, NULL),
                                  {0}},
    .tp_getset = (PyGetSetDef[]){PROPERTY("is_copy", is_copy, NULL), {0}},
};
