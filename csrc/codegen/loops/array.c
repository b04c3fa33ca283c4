#include "codegen/loops/array.h"

#include "ir/build.h"
#include "rewrite/simplify.h"

enum { MOST_ELEMENTS = 128 };

bool is_small_size(Size size) { return size_is_known(size) && size.integer <= MOST_ELEMENTS; }

static UOp *offset_of(int64_t element) { return uop_int(DT_INT64, element); }

Array array_of_zeros(DType dtype, Size size) {
  Array array = {dtype, size, .elements = SCRATCH(UOp *, size.integer),
                 .element_count = size.integer, .start = offset_of(0)};
  for (int64_t i = 0; i < size.integer; i++) array.elements[i] = uop_int(dtype, 0);
  return array;
}

Array array_unpacked(const Array *array) {
  if (!is_small_size(array->size)) return *array;
  Array unpacked = array_of_zeros(array->dtype, array->size);
  for (int64_t i = 0; i < array->size.integer; i++)
    unpacked.elements[i] = array_read(array, offset_of(i), NULL);
  return unpacked;
}

Array array_copy(const Array *array) { return array->elements ? array_unpacked(array) : *array; }

Array array_row(const Array *array, UOp *row, Size size) {
  Array found = *array;
  found.size = size;
  found.start = tidy(uop_add(array->start, uop_by(OP_MUL, row, size.integer)));
  return found;
}

static UOp *are_equal(UOp *a, UOp *b) { return uop_not(uop_binary(OP_CMPNE, a, b)); }

// Here and below, `at` counts from the start of the memory or of the elements.
static UOp *unwritten(const Array *array, UOp *at, UOp *gate) {
  if (!array->elements) return UOP(OP_LOAD, array->dtype, uop_index(array->memory, at, gate));
  int64_t first = (int64_t)MAX(uop_min(at), 0);
  int64_t last = (int64_t)MIN(uop_max(at), array->element_count - 1);
  UOp *zero = uop_int(array->dtype, 0), *value = first <= last ? array->elements[first] : zero;
  for (int64_t i = first; i < last; i++)
    value = uop_where(are_equal(at, offset_of(i + 1)), array->elements[i + 1], value);
  return gate ? uop_where(gate, value, zero) : value;
}

static UOp *place_of(const Array *array, UOp *offset) {
  return tidy(uop_add(array->start, uop_cast(offset, DT_INT64)));
}

static UOp *without_constant(UOp *at) {
  return at->op == OP_CONST                               ? NULL
         : at->op == OP_ADD && at->src[1]->op == OP_CONST ? at->src[0]
                                                          : at;
}

// What is at a place once the writes after `last_ignored` are made, if it had `value` before them.
static UOp *overwritten(const Array *array, const Write *last_ignored, UOp *at, UOp *gate,
                        UOp *value) {
  LIST(const Write *) writes = {0};
  for (const Write *write = array->writes; write != last_ignored; write = write->earlier)
    if (at == write->at || without_constant(at) != without_constant(write->at))
      LIST_PUSH(writes, write);
  while (writes.count) {
    const Write *write = writes.items[--writes.count];
    UOp *meets = gate_and(gate, write->gate);
    if (at != write->at)
      meets = gate_and(meets, uop_not(uop_cast(uop_subtract(at, write->at), DT_BOOL)));
    value = meets ? uop_where(meets, write->value, value) : write->value;
  }
  return tidy(value);
}

UOp *array_read(const Array *array, UOp *offset, UOp *gate) {
  UOp *at = place_of(array, offset);
  return overwritten(array, NULL, at, gate, unwritten(array, at, gate));
}

int64_t array_candidates(const Array *array, UOp *offset) {
  if (array->elements) return place_of(array, offset)->op == OP_CONST ? 1 : array->element_count;
  return array->writes ? array->writes->count + 1 : 1;
}

static void note_write(Array *array, UOp *at, UOp *gate, UOp *value) {
  Write *write = SCRATCH(Write, 1);
  *write = (Write){at, gate, value, array->writes, array->writes ? array->writes->count + 1 : 1};
  array->writes = write;
}

void array_write(Array *array, UOp *offset, UOp *gate, UOp *value) {
  UOp *at = place_of(array, offset);
  if (!array->elements) {
    note_write(array, at, gate, value);
    return;
  }
  for (Wide i = MAX(uop_min(at), 0); i <= MIN(uop_max(at), array->element_count - 1); i++) {
    UOp *meets = gate_and(gate, are_equal(at, offset_of((int64_t)i)));
    array->elements[i] = tidy(uop_where(meets, value, array->elements[i]));
  }
}

// Whether `next` is the array with more writes.
static bool is_update(const Array *array, const Array *next) {
  if (array->elements || next->memory != array->memory || next->start != array->start) return false;
  const Write *write = next->writes;
  while (write && write != array->writes) write = write->earlier;
  return write == array->writes;
}

bool array_replace(Array *array, const Array *next, UOp *gate) {
  if (is_update(array, next)) {
    LIST(const Write *) added = {0};
    for (const Write *write = next->writes; write != array->writes; write = write->earlier)
      LIST_PUSH(added, write);
    while (added.count) {
      const Write *write = added.items[--added.count];
      note_write(array, write->at, gate_and(gate, write->gate), write->value);
    }
    return true;
  }
  if (!is_small_size(array->size)) return false;
  for (int64_t i = 0; i < array->size.integer; i++)
    array_write(array, offset_of(i), gate, array_read(next, offset_of(i), NULL));
  return true;
}

void array_add_stores(const Array *array, UOpList *stores) {
  for (const Write *write = array->writes; write; write = write->earlier)
    LIST_PUSH(*stores, UOP(OP_STORE, DT_VOID, uop_index(array->memory, write->at, write->gate),
                           overwritten(array, write, write->at, NULL, write->value)));
}
