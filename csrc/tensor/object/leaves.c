#include "tensor/object/leaves.h"

#include "base/scope.h"

// A number's low half is a place in the table, and its high half counts that place's tensors.
static const int64_t GENERATION = (int64_t)1 << 32;

typedef struct Place {
  Tensor *tensor;
  int64_t number;
  size_t next_free; // counted from 1
} Place;

static Place *places;
static size_t place_count, first_free;

int64_t register_leaf(Tensor *tensor) {
  if (!first_free) {
    Place added = {.number = (int64_t)place_count};
    HEAP_PUSH(places, place_count, added);
    first_free = place_count;
  }
  Place *place = &places[first_free - 1];
  first_free = place->next_free;
  place->tensor = tensor;
  return place->number += GENERATION;
}

void forget_leaf(int64_t number) {
  size_t at = (uint32_t)number;
  places[at].tensor = NULL;
  if (number > INT64_MAX - GENERATION) return; // the place has no numbers left
  places[at].next_free = first_free;
  first_free = at + 1;
}

Tensor *find_leaf(int64_t number) {
  size_t at = (uint32_t)number;
  return at < place_count && places[at].number == number ? places[at].tensor : NULL;
}
