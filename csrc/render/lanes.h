// Walks a linear program for a machine whose threads compute on scalars, as a GPU's do.
//
// Each lane of a vector becomes a value of its own. Vectors survive where they pay: an aligned
// access moves up to 16 bytes at once, and two float16 lanes are computed in one 32-bit word. An
// Emitter says how to write each step, and names each value with a string.
#pragma once

#include "render/renderer.h"

enum { PIECE_BYTES = 16, PIECE_UNITS = 4 };

// One access: 1, 2 or 4 units, aligned to their total size.
typedef struct {
  const UOp *memory;
  const char *pointer, *offset, *gate; // the gate may be NULL
  DType offset_type;
  int skipped; // elements, to be added to the offset
  DType unit;  // the element's type, with a bool as a uint8, or a uint32 that holds two elements
  int count;
} Piece;

typedef enum { ATOMIC_ADD, ATOMIC_SIGNED_MAX, ATOMIC_UNSIGNED_MAX, ATOMIC_UNSIGNED_MIN } Atomic;

typedef struct Emitter Emitter;
struct Emitter {
  const char *(*constant)(Emitter *self, DType t, Scalar value);
  // A pointer, a uint64 with the bits of a variable, or a SPECIAL as a uint32.
  const char *(*leaf)(Emitter *self, const UOp *node);
  // One lane of an elementwise node.
  const char *(*compute)(Emitter *self, const UOp *node, const char *const *operands);
  const char *(*copy)(Emitter *self, DType t, const char *value);
  void (*assign)(Emitter *self, DType t, const char *name, const char *value);
  // A RANGE, whose counter it returns, or an IF; then the same node when its block ends.
  const char *(*open)(Emitter *self, const UOp *opener, const char *const *operands);
  void (*close)(Emitter *self, const UOp *opener, const char *counter);
  void (*barrier)(Emitter *self);
  void (*load)(Emitter *self, const Piece *piece, const char **units); // zeros where gated off
  void (*store)(Emitter *self, const Piece *piece, const char *const *units);
  // Between a word and two values of a 16-bit type, the low one first.
  const char *(*pack)(Emitter *self, DType t, const char *const pair[2]);
  void (*unpack)(Emitter *self, DType t, const char *word, const char *pair[2]);
  // ADD, SUB or MUL of two words of float16.
  const char *(*compute_packed)(Emitter *self, Op op, const char *const words[2]);
  // A WMMA: four words of its first source, two of its second, then the four floats of its third.
  void (*multiply_tiles)(Emitter *self, DType t, const char *const operands[10],
                         const char *results[4]);
  // These too are called only on a target with tensor cores.
  void (*load_fragments)(Emitter *self, const Piece *piece, bool is_transposed,
                         const char *words[4]);
  // Starts to copy 4, 8 or 16 bytes to local memory, or zeros where the source is gated off.
  void (*start_copy)(Emitter *self, const Piece *to, const Piece *from, int bytes);
  // Makes a group of the copies since the last call, and waits for all but the latest groups.
  void (*await_copies)(Emitter *self, int groups_left);
  // A SHUFFLE of a uint32.
  const char *(*shuffle)(Emitter *self, const char *word, int mask);
  // A thread's number in its group, as a uint32 that counts through one subgroup after another. In
  // a kernel that shuffles, local SPECIALs are made from it. NULL where the device's own count so.
  const char *(*thread_number)(Emitter *self, int subgroup_threads);
  // On 32-bit word `word` of a global element, with a uint32. Returns what was there, or 0 if gated
  // off.
  const char *(*atomic)(Emitter *self, Atomic kind, const Piece *piece, int word,
                        const char *value);
};

void emit_lanes(Emitter *emitter, const Renderer *renderer, UOp *const *nodes, size_t count);

// The type that arithmetic on one lane is done in.
static inline DType computed_in(DType t) {
  return dtype_in(t, SCALARS_SHORT_FLOAT) ? DT_FLOAT32 : t;
}

// The threads in a work group, or 0 if that depends on a variable.
int64_t fixed_group_threads(const Signature *signature);
