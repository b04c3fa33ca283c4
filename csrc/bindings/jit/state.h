// A guard on the Python state that a function can reach: is it still as it was?
//
// A guard is a list of checks on numbered slots. The first slots hold the function and the leaves
// of its arguments, and a check may fill later ones with the parts of its object. So a guard finds
// every object afresh, and owns none but constants. Checking runs no Python.
#pragma once

#include "bindings/jit/call.h"

typedef enum {
  CHECK_SAME,     // the very object, or none
  CHECK_EQUAL,    // a number, a string or a range, to the bit
  CHECK_ALIAS,    // the object of an earlier slot
  CHECK_OBJECT,   // the type, and unless it may move, the address
  CHECK_BYTES,    // an array's layout and contents
  CHECK_TENSOR,   // its traits, which tensor it is, and which argument
  CHECK_GRAD,     // the traits of a tensor's grad
  CHECK_ARGUMENT, // a tensor with no attributes of its own
  CHECK_INPUT,    // those of the tensor that a Param is set to
  CHECK_SOURCE,   // a Func or a Param, and the schedules of all that it reads
  CHECK_CLASS,    // its parts are the members that are not fixed
  // These only find parts, of which there must be as many as before.
  PARTS_TYPE,
  PARTS_ITEMS,      // of a tuple or a list
  PARTS_PAIRS,      // of a dict
  PARTS_ATTRIBUTES, // the pairs of an instance's dict
  PARTS_SLOTS,      // those that `type` declares
  PARTS_REFERENTS,  // what `type` shows the cycle collector, but for the class and the dict
  PARTS_FUNCTION,
  PARTS_INDEXED, // the tensors that a Func reads directly
  PARTS_TARGET,  // what a cell, module, weak reference, context variable, method or jit leads to
  PARTS_ENTRY,   // of a dict, under the name `object`
} CheckKind;

// The parts of a function. Its cells follow.
enum {
  FUNCTION_CODE,
  FUNCTION_GLOBALS,
  FUNCTION_BUILTINS,
  FUNCTION_DEFAULTS,
  FUNCTION_KEYWORD_DEFAULTS,
  FUNCTION_CELLS
};

// The dicts of a class and its bases. A fixed value, like every name, must stay the same object.
typedef struct {
  PyObject *reference; // weak
  const PyObject *bases;
  unsigned version; // while the class has this one, `members` are its own; or 0
  size_t entry_count;
  struct ClassEntry {
    PyObject *name, *fixed;
  } * entries;
  PyObject **members;
} ClassRecord;

typedef struct {
  uint8_t kind;
  bool may_move;
  uint32_t slot, first, count; // the parts go to `count` slots from `first`
  union {
    PyTypeObject *type;
    int64_t version;
    Tensor *holder; // weak
  };
  union {
    PyObject *object;
    ClassRecord *record;
    Box *traits; // a tensor's tracker, device, flags and serial, and whether it is a view
  };
} Check;

// How a slot was reached, for messages.
typedef enum { BY_NOTHING, BY_NAME, BY_ATTRIBUTE, BY_KEY, BY_INDEX } Route;
typedef struct {
  Route route;
  uint32_t parent, index;
  PyObject *name;
} Origin;

// Slots that are filled before any check. The leaves follow.
enum { SLOT_FUNCTION, SLOT_MODULES, SLOT_LEAVES };

typedef struct StateGuard {
  Resource resource;
  Check *checks;
  Origin *origins; // for each slot
  size_t check_count, slot_count;
  uint32_t *captured; // the tensor arguments which the function also reaches
  size_t captured_count;
  size_t bytes;      // of arrays' contents
  PyObject *objects; // a list that owns the constants and names
} StateGuard;

StateGuard *state_guard_new(void);

// These give the slot that differs, or -1. The second is for the end of the call that made the
// guard: an equal copy is then a change, and a grad is not.
ptrdiff_t state_difference(StateGuard *guard, const JitCall *call);
ptrdiff_t state_changed_by(StateGuard *guard, const JitCall *call);
// Such as "model.layers[2].eps", in scratch memory.
const char *state_path(const StateGuard *guard, size_t slot);

// For walk.c, which makes its checks from what these find.

// Stores the first `room` parts, borrowed, and counts them all.
size_t find_parts(const Check *check, PyObject *object, PyObject **parts, size_t room);
// The format, shape, strides and elements as a new bytes object, or NULL if they cannot be read.
PyObject *array_snapshot(PyObject *array, size_t most_bytes);
bool has_attributes(PyObject *object);
PyObject *jit_function(PyObject *jit);
// func.c. The second may be asked only after the first, and is like find_parts().
int64_t latest_version(PyObject *source);
size_t indexed_tensors(PyObject *source, PyObject **tensors, size_t room);
