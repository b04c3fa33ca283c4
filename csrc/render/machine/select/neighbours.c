// A product can take one lane of a register for all its lanes. So where the words that a chain of
// dot products repeats lie side by side, they are loaded together and share a register.
#include <stdlib.h>

#include "ir/build.h"
#include "render/machine/select/select.h"

enum { WORD = 4, WORDS = CHUNK / WORD };

typedef struct {
  Reg reg;
  int unread; // of its lanes, since it was loaded: an unrolled loop is selected several times
} Group;

typedef struct {
  const UOp *load;
  uint64_t order[2]; // the positions of its pointer, and of its offset without the constant
  Wide constant;
  Group *group;
  int lane;
} Word;

static int compare_words(const void *left, const void *right) {
  const Word *a = left, *b = right;
  for (int i = 0; i < 2; i++)
    if (a->order[i] != b->order[i]) return a->order[i] < b->order[i] ? -1 : 1;
  return (a->constant > b->constant) - (a->constant < b->constant);
}

static bool follows(const Word *word, const Word *first, int lane) {
  return !memcmp(word->order, first->order, sizeof word->order) &&
         word->constant == first->constant + lane;
}

static void group_words(Selector *s, Word *words, size_t count) {
  qsort(words, count, sizeof *words, compare_words);
  for (size_t at = 0; at + WORDS <= count; at++) {
    int lanes = 1;
    while (lanes < WORDS && follows(&words[at + lanes], &words[at], lanes)) lanes++;
    if (lanes < WORDS) continue;
    Group *group = SCRATCH(Group, 1);
    for (int lane = 0; lane < WORDS; lane++) {
      Word *kept = SCRATCH(Word, 1);
      *kept = (Word){.group = group, .lane = lane};
      map_set(&s->neighbours, words[at + lane].load, kept);
    }
    at += WORDS - 1;
  }
}

// Values are in one array, in the program's order.
static Word word_of(const Selector *s, const UOp *load) {
  const UOp *pointer = load->src[0]->src[0], *offset = load->src[0]->src[1];
  Word word = {load, .order = {(uintptr_t)value_of(s, pointer)}};
  if (offset->op == OP_ADD && offset->src[1]->op == OP_CONST && bounds_prove_no_wrap(offset)) {
    word.constant = uop_min(offset->src[1]);
    offset = offset->src[0];
  }
  if (offset->op == OP_CONST)
    word.constant += uop_min(offset);
  else
    word.order[1] = (uintptr_t)value_of(s, offset);
  return word;
}

static bool is_repeated_word(const Selector *s, const UOp *node) {
  if (node->op != OP_LOAD || node->dtype != DT_INT32 || !value_of(s, node)->wanted_bytes)
    return false;
  const UOp *offset = node->src[0]->src[1];
  return !index_gate(node->src[0]) && !is_accumulator(offset) &&
         (offset->op != OP_ADD || !is_accumulator(offset->src[0]));
}

void find_neighbours(Selector *s, UOp *const *nodes, size_t count) {
  LIST(Word) words = {0};
  for (size_t at = 0; at < count; at++) {
    Op op = nodes[at]->op;
    if (is_repeated_word(s, nodes[at])) LIST_PUSH(words, word_of(s, nodes[at]));
    if (op != OP_STORE && op != OP_RANGE && op != OP_ENDRANGE && op != OP_IF && op != OP_ENDIF)
      continue;
    if (words.count >= WORDS) group_words(s, words.items, words.count);
    words.count = 0;
  }
}

Value *load_with_neighbours(Selector *s, const UOp *load, Address address) {
  const Word *word = map_get(&s->neighbours, load);
  if (!word) return NULL;
  Group *group = word->group;
  if (!group->unread)
    *group = (Group){load_bytes(s, displaced(s, address, -word->lane * WORD), CHUNK), WORDS};
  group->unread--;
  Value *v = parted_value(load->dtype, 1, 1);
  v->parts[0] = from_offset(s, group->reg, CHUNK, word->lane * WORD, WORD);
  return v;
}
