// A node's argument: a small native value, or an interned box of more.
// Boxes are interned, so two arguments are equal exactly when their kinds and bits are.
#pragma once

#include "base/hash.h"
#include "base/object.h"
#include "ir/ops.h"

typedef struct UOp UOp;
typedef struct Box Box;

typedef enum {
  ARG_NONE,
  ARG_BOOL,
  ARG_INT,
  ARG_LARGE_INT, // 2^63 and above, in `bits`
  ARG_FLOAT,
  ARG_OP,
  ARG_DTYPE,
  ARG_UOP, // this kind and those after it own a reference
  ARG_STRING,
  ARG_FOREIGN, // a value that only the host understands
  ARG_TUPLE,   // this kind and those after it hold `items`
  ARG_VIEW,
  ARG_TRACKER,
} ArgKind;

typedef struct {
  ArgKind kind;
  union {
    uint64_t bits;
    int64_t integer;
    double real;
    UOp *uop;
    Box *box;
    Object *object;
  };
} Arg;

struct Box {
  Object object;
  ArgKind kind;
  uint32_t count; // of items, or of a string's bytes
  Arg items[];
};

#define NO_ARG ((Arg){.kind = ARG_NONE})
static inline Arg arg_bool(bool value) { return (Arg){ARG_BOOL, .bits = value}; }
static inline Arg arg_int(int64_t value) { return (Arg){ARG_INT, .integer = value}; }
static inline Arg arg_wide(Wide value) {
  return (Arg){value > INT64_MAX ? ARG_LARGE_INT : ARG_INT, .bits = (uint64_t)value};
}
static inline Arg arg_float(double value) { return (Arg){ARG_FLOAT, .real = value}; }
static inline Arg arg_op(Op op) { return (Arg){ARG_OP, .bits = op}; }
static inline Arg arg_dtype(DType dtype) { return (Arg){ARG_DTYPE, .bits = dtype}; }
static inline Arg arg_uop(UOp *uop) { return (Arg){ARG_UOP, .uop = uop}; }
static inline Arg arg_box(Box *box) { return (Arg){box->kind, .box = box}; }

static inline bool arg_same(Arg a, Arg b) { return a.kind == b.kind && a.bits == b.bits; }
static inline bool arg_is_number(Arg a) { return a.kind >= ARG_BOOL && a.kind <= ARG_FLOAT; }
static inline bool arg_is_tuple(Arg a, uint32_t count) {
  return a.kind == ARG_TUPLE && a.box->count == count;
}
static inline Object *arg_object(Arg a) { return a.kind >= ARG_UOP ? a.object : NULL; }
static inline uint64_t arg_hash(Arg a) {
  return (a.kind >= ARG_UOP ? a.object->hash : a.bits) + ((uint64_t)a.kind << 56);
}
// Of a bool or an integer.
static inline Wide arg_exact(Arg a) { return a.kind == ARG_LARGE_INT ? (Wide)a.bits : a.integer; }
static inline Arg arg_item(Arg a, uint32_t index) { return a.box->items[index]; }
static inline const char *arg_chars(Arg a) { return (const char *)a.box->items; }
static inline void *arg_foreign_value(Arg a) { return a.box->items[0].object; }

Box *box_new(ArgKind kind, const Arg *items, size_t count);
// For items with a new serial number among them, which no box can have yet.
Box *box_unique(ArgKind kind, const Arg *items, size_t count);
static inline Arg arg_tuple(const Arg *items, size_t count) {
  return arg_box(box_new(ARG_TUPLE, items, count));
}
#define TUPLE(...) arg_tuple((Arg[]){__VA_ARGS__}, COUNT_OF(((Arg[]){__VA_ARGS__})))
Arg arg_bytes(const char *chars, size_t length);
static inline Arg arg_string(const char *string) { return arg_bytes(string, strlen(string)); }

// Interns a host value, which `equal` may compare by running host code. Calls `keep` if it is new.
Arg arg_foreign(void *value, uint64_t hash, bool (*equal)(void *, void *), void (*keep)(void *));

// Equality as Python has it: 0 equals 0.0 and False, and a NaN equals nothing.
bool arg_equal_in_value(Arg a, Arg b);

void arg_init(void);
