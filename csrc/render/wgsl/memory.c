// A shader's bindings, and its loads and stores. All memory is an array of 32-bit words.
#include "render/wgsl/shader.h"

static size_t slot_of(const Shader *shader, const UOp *node) {
  return (size_t)map_get_index(&shader->signature->slots, node);
}

static size_t smallest(const Binding *bindings, size_t count, size_t other_than) {
  size_t found = count;
  for (size_t i = 0; i < count; i++)
    if (bindings[i].members && i != other_than &&
        (found == count || bindings[i].bytes < bindings[found].bytes))
      found = i;
  return found;
}

// The buffers of a shared binding are copied for each launch, so the smallest are joined first.
static void join_bindings(Shader *shader, size_t count, size_t most) {
  Binding *all = shader->bindings[0];
  for (size_t left = count; left > most; left--) {
    size_t first = smallest(all, count, count);
    Binding *kept = &all[first], *gone = &all[smallest(all, count, first)];
    kept->bytes += gone->bytes;
    kept->members += gone->members;
    kept->is_atomic |= gone->is_atomic;
    gone->members = 0;
    for (size_t i = 0; i < count; i++)
      if (shader->bindings[i] == gone) shader->bindings[i] = kept;
  }
}

static const char *word_type(bool is_atomic) { return is_atomic ? "atomic<u32>" : "u32"; }

void wgsl_bind_buffers(Shader *shader) {
  const Parameter *buffers = shader->signature->buffers.items;
  size_t count = shader->signature->buffers.count, features = shader->renderer->features;
  size_t most = features / WGSL_ONE_BINDING - 1 - (features & WGSL_ON_LAVAPIPE);
  Binding *all = SCRATCH(Binding, count + 1);
  shader->bindings = SCRATCH(Binding *, count + 1);
  for (size_t i = 0; i < count; i++) {
    int bytes = dtype_bytes(dtype_scalar(buffers[i].node->dtype));
    all[i] = (Binding){.bytes = (double)buffers[i].safe_size * bytes,
                       .members = 1,
                       .is_atomic = bytes < 4 && buffers[i].is_written};
    shader->bindings[i] = &all[i];
  }
  join_bindings(shader, count, most);
  text_put(&shader->globals, "@group(0) @binding(0) var<storage, read> values: array<b64>;\n");
  for (size_t i = 0; i < count; i++) {
    if (!all[i].members) continue;
    all[i].number = ++shader->binding_count;
    c_expand(&shader->globals, "@group(0) @binding($0) " WGSL_BUFFER "data$0: array<$1>;\n",
             STRINGS(c_number(all[i].number), word_type(all[i].is_atomic)));
  }
  if (count <= most) return;
  text_put(&shader->globals, WGSL_SHARING);
  for (size_t i = 0; i < count; i++)
    c_expand(&shader->globals, " $0$1",
             STRINGS(c_number(shader->bindings[i]->number), buffers[i].is_written ? "w" : "r"));
  text_char(&shader->globals, '\n');
}

const char *wgsl_given(size_t place) { return FORMAT("values[$0]", c_number(place)); }

const char *wgsl_memory(Shader *shader, const UOp *node) {
  if (node->op == OP_DEFINE_GLOBAL)
    return FORMAT("data$0", c_number(shader->bindings[slot_of(shader, node)]->number));
  const char *name = wgsl_name(shader, "local");
  Wide length = MAX(arg_item(node->arg, 1).integer, 1);
  c_expand(&shader->globals, "var<workgroup> $0: array<$1, $2>;\n",
           STRINGS(name, word_type(dtype_bytes(dtype_scalar(node->dtype)) < 4),
                   c_number(ceil_div(length * dtype_bytes(node->dtype), 4))));
  return name;
}

// Where a piece starts: the index of a word and, if its units are narrower, the bit within that.
typedef struct {
  const char *words, *index, *shift;
  bool is_atomic;
} Place;

static Place place_of(Shader *shader, const Piece *piece, const char *gate) {
  int bits = 8 * dtype_bytes(dtype_scalar(piece->memory->dtype));
  const char *element =
      LET(shader, gate ? "select(0u, $0 + $1u, $2)" : "$0 + $1u",
          wgsl_low_word(piece->offset_type, piece->offset), c_number(piece->skipped), gate);
  Place place = {piece->pointer, element, NULL, bits < 32};
  if (bits != 32)
    place.index = LET(shader, bits > 32 ? "$0 * 2u" : "$0 >> $1u", element, bits == 8 ? "2" : "1");
  if (dtype_bytes(piece->unit) < 4)
    place.shift = LET(shader, "($0 * $1u) & 31u", element, c_number(bits));
  if (piece->memory->op == OP_DEFINE_LOCAL) return place;
  size_t slot = slot_of(shader, piece->memory);
  place.is_atomic = shader->bindings[slot]->is_atomic;
  if (shader->bindings[slot]->members > 1)
    place.index = LET(shader, "$0 + $1.x", place.index,
                      wgsl_given(1 + shader->signature->variables.count + slot));
  return place;
}

static const char *word_at(Place place, int word) {
  return FORMAT(word ? "$0[$1 + $2u]" : "$0[$1]", place.words, place.index, c_number(word));
}

static const char *read_word(Shader *shader, Place place, int word, const char *gate) {
  return LET(shader, gate ? "select(0u, $0, $1)" : "$0",
             FORMAT(place.is_atomic ? "atomicLoad(&$0)" : "$0", word_at(place, word)), gate);
}

static void write_word(Shader *shader, Place place, int word, const char *value) {
  LINE(&shader->function.printer, place.is_atomic ? "atomicStore(&$0, $1);" : "$0 = $1;",
       word_at(place, word), value);
}

// Where it is gated off it reads the start of the memory, with no branch.
void wgsl_load(Emitter *self, const Piece *piece, const char **units) {
  Shader *shader = (Shader *)self;
  Place place = place_of(shader, piece, piece->gate);
  const char *packed = place.shift ? read_word(shader, place, 0, piece->gate) : NULL;
  for (int i = 0; i < piece->count; i++) {
    if (packed) {
      units[i] = wgsl_wrapped(shader, piece->unit,
                              LET(shader, "$0 >> ($1 + $2u)", packed, place.shift,
                                  c_number(i * dtype_bits(piece->unit))));
    } else if (is_wide(piece->unit)) {
      const char *low = read_word(shader, place, 2 * i, piece->gate);
      units[i] = LET(shader, "b64($0, $1)", low, read_word(shader, place, 2 * i + 1, piece->gate));
    } else {
      units[i] = read_word(shader, place, i, piece->gate);
    }
  }
}

// Bits that are the same before and after never change, so storing what is there disturbs no
// reader.
static void store_packed(Shader *shader, const Piece *piece, Place place,
                         const char *const *units) {
  int bits = dtype_bits(piece->unit), total = bits * piece->count;
  Text joined = {0};
  for (int i = 0; i < piece->count; i++)
    c_expand(&joined, "$0(($1 & $2u) << $3u)",
             STRINGS(i ? " | " : "", units[i], c_number((1 << bits) - 1), c_number(i * bits)));
  const char *value = LET(shader, "($0) << $1", text_string(&joined), place.shift);
  if (total == 32)
    write_word(shader, place, 0, value);
  else
    LINE(&shader->function.printer, "atomicAnd(&$0, $1 | ~($2u << $3)); atomicOr(&$0, $1);",
         word_at(place, 0), value, c_number((1 << total) - 1), place.shift);
}

void wgsl_store(Emitter *self, const Piece *piece, const char *const *units) {
  Shader *shader = (Shader *)self;
  CPrinter *printer = &shader->function.printer;
  if (piece->gate) {
    LINE(printer, "if $0 {", piece->gate);
    printer->depth++;
  }
  Place place = place_of(shader, piece, NULL);
  if (place.shift) {
    store_packed(shader, piece, place, units);
  } else if (is_wide(piece->unit)) {
    for (int i = 0; i < 2 * piece->count; i++)
      write_word(shader, place, i, FORMAT(i % 2 ? "$0.y" : "$0.x", units[i / 2]));
  } else {
    for (int i = 0; i < piece->count; i++) write_word(shader, place, i, units[i]);
  }
  if (piece->gate) c_close_block(printer);
}
