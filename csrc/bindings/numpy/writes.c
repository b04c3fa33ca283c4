// Keeping pending values from seeing writes: those of the function, and those of whoever it lends
// to.
#include "bindings/numpy/deferral.h"

enum {
  WORTH_THREADS = 1 << 14, // elements of a plain copy
  MOST_LOANS = 64,         // past which all memory counts as exposed
};

typedef struct {
  PyArrayObject *target;
  uint64_t visit;
  bool reads_own_places, reads_other_places, mixes_places;
  LIST(Value *) costly; // that the function can name, and so may want again
} Reading;

// The recursion is shallow, since a trip has few ops and a value is pending for few trips.
static void note_reads(Reading *reading, Value *value) {
  if (value->visit == reading->visit || !value->array) return;
  value->visit = reading->visit;
  if (value->operation) {
    reading->mixes_places |= field_of(value->operation, OPERATION_SHAPE) != Py_None;
    for (size_t i = 0; i < value->operand_count; i++) {
      Value *operand = value->operands[i];
      if (operand->owner && operand->is_costly && !is_expanding(operand))
        LIST_PUSH(reading->costly, operand);
      note_reads(reading, operand);
    }
  } else if (may_overlap(value->array, reading->target)) {
    bool is_same = has_same_places(value->array, reading->target);
    *(is_same ? &reading->reads_own_places : &reading->reads_other_places) = true;
  }
}

static Reading reading_of(Value *value, PyArrayObject *target) {
  Reading reading = {target, .visit = new_visit()};
  note_reads(&reading, value);
  return reading;
}

// Has it read copies instead. False if some would be too large to be worth that.
static bool copy_operands(Deferral *deferral, Value *value, const Reading *reading, int64_t most) {
  if (value->visit == reading->visit) return true;
  value->visit = reading->visit;
  bool has_copied_all = true;
  for (size_t i = 0; i < value->operand_count; i++) {
    Value *operand = hold(value->operands[i]);
    if (is_view(operand) && !root_of_view(operand)->operation) stored_array(deferral, operand);
    if (operand->operation) has_copied_all &= copy_operands(deferral, operand, reading, most);
    if (operand->operation || !operand->array || !may_overlap(operand->array, reading->target))
      continue;
    has_copied_all &= count_of(operand->array) <= most;
    if (count_of(operand->array) > most) continue;
    PyObject *copy = own(PyArray_NewCopy(operand->array, NPY_KEEPORDER));
    if (i >= value->operand_count) return true; // another thread has stored it meanwhile
    operand = value->operands[i];
    value->operands[i] = retain(stored_value((PyArrayObject *)copy));
    release(operand);
  }
  return has_copied_all;
}

// One that is far larger than its operands may well never be needed.
static bool is_left_pending(Deferral *deferral, Value *value, PyArrayObject *target) {
  Reading reading = {target, .visit = new_visit()};
  return !deferral->tape && is_expanding(value) && root_of_view(value)->operation &&
         copy_operands(deferral, value, &reading, count_of(value->array) / EXPANSION);
}

void store_readers(Deferral *deferral, PyArrayObject *array, const Value *spared) {
  LIST(Value *) readers = {0};
  for (Link *at = deferral->pending.next; at != &deferral->pending; at = at->next) {
    Value *value = pending_value(at);
    if (value == spared) continue;
    Reading reading = reading_of(value, array);
    if (reading.reads_own_places || reading.reads_other_places)
      LIST_PUSH(readers, (Value *)hold(value));
  }
  size_t count = 0;
  for (size_t i = 0; i < readers.count; i++)
    if (!is_left_pending(deferral, readers.items[i], array))
      readers.items[count++] = readers.items[i];
  if (count) store_values(deferral, readers.items, count);
}

static bool fits_in(PyArrayObject *target, PyArrayObject *array) {
  int added = PyArray_NDIM(target) - PyArray_NDIM(array);
  bool fits = added >= 0;
  for (int axis = 0; fits && axis < PyArray_NDIM(array); axis++)
    fits = PyArray_DIM(array, axis) == 1 ||
           PyArray_DIM(array, axis) == PyArray_DIM(target, axis + added);
  return fits;
}

// A value that the function can still name is read from where it was written, if that was over its
// own operand or if it is costly.
static bool can_be_read_back(const Deferral *deferral, const Value *value, PyArrayObject *target) {
  return !value->owner || (!value->has_views && !is_exposed(deferral, target) &&
                           PyArray_TYPE(target) == PyArray_TYPE(value->array));
}

// After doing what lets it be one kernel that repeats no product or reduction.
static Reading prepared_reading(Deferral *deferral, Value *value, PyArrayObject *target) {
  Reading reading = reading_of(value, target);
  bool copies = reading.reads_other_places && !deferral->tape && !is_view(value);
  if (reading.costly.count) store_values(deferral, reading.costly.items, reading.costly.count);
  if (copies)
    copy_operands(deferral, value, &(Reading){target, .visit = new_visit()},
                  count_of(target) / EXPANSION);
  return copies || reading.costly.count ? reading_of(value, target) : reading;
}

void write_into(Deferral *deferral, PyArrayObject *target, Value *value) {
  if (!value->operation && has_same_places(value->array, target) && PyArray_ISWRITEABLE(target))
    return; // as after `x[1:] += y`
  store_readers(deferral, target, value);
  Reading reading = prepared_reading(deferral, value, target);
  bool can_run = is_writable(target) && fits_in(target, value->array);
  bool is_in_place = reading.reads_own_places && !reading.reads_other_places &&
                     !reading.mixes_places && can_be_read_back(deferral, value, target);
  if (!can_run || reading.reads_other_places || (reading.reads_own_places && !is_in_place)) {
    PyArrayObject *source = stored_array(deferral, value);
    store_readers(deferral, target, NULL);
    if (deferral->tape && may_overlap(source, target)) { // it has to see the copy that is needed
      int order[MOST_AXES];
      storage_order(source, order);
      value = stored_value(
          outline_in_order(value->dtype, PyArray_NDIM(source), PyArray_DIMS(source), order));
      redefine_as_copy(deferral, value, source);
      source = stored_array(deferral, value);
    }
    can_run &= !may_overlap(source, target);
  }
  bool is_worth_a_kernel = value->operation || deferral->tape || count_of(target) >= WORTH_THREADS;
  if (can_run && is_worth_a_kernel && run_into(deferral, target, value)) {
    bool is_dear = value->is_costly && !is_view(value) && PyArray_SAMESHAPE(value->array, target) &&
                   can_be_read_back(deferral, value, target);
    if (value->owner && (is_in_place || is_dear)) redefine_as_copy(deferral, value, target);
    return;
  }
  if (deferral->tape) fail(ERROR_TYPE, "this assignment cannot be differentiated");
  PyArrayObject *source = stored_array(deferral, value);
  check_python(PyObject_SetItem((PyObject *)target, Py_Ellipsis, (PyObject *)source) == 0);
}

// Loans

typedef struct {
  PyObject_HEAD
  Link link;
  Deferral *deferral;
  PyArrayObject *array;
} Loan;

bool is_exposed(const Deferral *deferral, PyArrayObject *array) {
  // A tape would not see the copies that are made of exposed memory.
  if (deferral->loan_count > MOST_LOANS && !deferral->tape) return true;
  for (const Link *at = deferral->loans.next; at != &deferral->loans; at = at->next)
    if (may_overlap(array, ((const Loan *)((const char *)at - offsetof(Loan, link)))->array))
      return true;
  return false;
}

static PyArrayObject *view_with_base(PyArrayObject *array, PyObject *base) {
  PyObject *view = own(
      PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(array)),
                           PyArray_NDIM(array), PyArray_DIMS(array), PyArray_STRIDES(array),
                           PyArray_DATA(array), PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE, NULL));
  check_python(PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(base)) == 0);
  return (PyArrayObject *)view;
}

// NumPy gives a view the base of what it is a view of, but stops at an object that is no array.
PyObject *lent_array(Deferral *deferral, PyArrayObject *array) {
  store_readers(deferral, array, NULL);
  Loan *loan = (Loan *)own(LoanType.tp_alloc(&LoanType, 0));
  loan->deferral = (Deferral *)Py_NewRef(deferral);
  loan->array = (PyArrayObject *)Py_NewRef(array);
  link_before(&loan->link, &deferral->loans);
  deferral->loan_count++;
  return Py_NewRef(view_with_base(array, (PyObject *)loan));
}

static void end_loan(PyObject *self) {
  Loan *loan = (Loan *)self;
  leave_circle(&loan->link);
  loan->deferral->loan_count--;
  Py_DECREF(loan->deferral);
  Py_DECREF(loan->array);
  Py_TYPE(self)->tp_free(self);
}

PyTypeObject LoanType = {PyVarObject_HEAD_INIT(NULL, 0).tp_name = "uopc._core.Loan",
                         .tp_basicsize = sizeof(Loan), .tp_flags = Py_TPFLAGS_DEFAULT,
                         .tp_dealloc = end_loan};
