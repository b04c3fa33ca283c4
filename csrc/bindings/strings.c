// A vocabulary has hundreds of thousands of strings, which a loop in Python reads too slowly.
#include "bindings/core.h"

METHOD(read_strings) {
  PyObject *values[2];
  unpack(call, "read_strings(data, count)", values);
  int64_t count = integer_of(values[1]);
  const Py_buffer *data = PyMemoryView_GET_BUFFER(own(PyMemoryView_FromObject(values[0])));
  if (!PyBuffer_IsContiguous(data, 'C')) wrong_type("contiguous bytes", values[0]);
  const unsigned char *start = data->buf, *at = start, *end = start + data->len;
  PyObject *strings = own(PyList_New(0));
  for (int64_t i = 0; i < count; i++) {
    uint64_t length = 0;
    if (end - at < 8) fail(ERROR_VALUE, "it is truncated: a string starts past the end");
    for (int byte = 0; byte < 8; byte++) length |= (uint64_t)at[byte] << 8 * byte;
    at += 8;
    if (length > (uint64_t)(end - at)) fail(ERROR_VALUE, "it is truncated: a string has no end");
    PyObject *text = checked(PyUnicode_DecodeUTF8((const char *)at, (Py_ssize_t)length, "replace"));
    int status = PyList_Append(strings, text);
    Py_DECREF(text);
    check_python(status == 0);
    at += length;
  }
  return Py_BuildValue("On", strings, (Py_ssize_t)(at - start));
}

PyMethodDef string_functions[] = {
    ENTRY("read_strings", read_strings,
          "UTF-8 strings that each follow a little-endian 64-bit length, and the bytes they take."),
    {0}};
