// Stores with a small stride, such as those of a pixel's channels, would go a lane at a time. Where
// neighbours in the program fill one another's gaps, they are shuffled and stored as whole vectors.
#include "render/machine/select/select.h"

// In elements, or 0 if the store is not of that kind.
static int stride_of(const Access *access) {
  const int64_t *distance = access->place.distance;
  int lanes = dtype_lanes(access->type), bytes = dtype_bytes(access->type);
  if (!distance || access->gate || !is_power_of_two(lanes)) return 0;
  int stride = 2;
  while (stride <= MOST_INTERLEAVED && distance[1] != (int64_t)stride * bytes) stride++;
  for (int lane = 0; lane < lanes; lane++)
    if (distance[lane] != (int64_t)lane * stride * bytes) return 0;
  return stride <= MOST_INTERLEAVED ? stride : 0;
}

static bool joins(const Selector *s, const Access *access, int stride) {
  Address own = access->place.address;
  for (int i = 0; i < s->held_count; i++) {
    const Access *other = &s->held[i].access;
    Address held = other->place.address;
    int64_t gap = (int64_t)own.displacement - held.displacement, bytes = dtype_bytes(access->type);
    if (other->type != access->type || stride_of(other) != stride || held.base != own.base ||
        held.index != own.index || held.scale != own.scale || !gap || gap % bytes ||
        wide_abs(gap / bytes) >= stride)
      return false;
  }
  return true;
}

static Reg zipped_half(Selector *s, DType t, Reg a, Reg b, int half) {
  int bytes = piece_bytes(t);
  if (bytes == CHUNK) return zipped(s, a, b, CHUNK, dtype_bytes(t), half);
  return from_offset(s, zipped(s, a, b, CHUNK, dtype_bytes(t), false), 2 * bytes, half * bytes,
                     bytes);
}

// Piece `at` of the rows in turn, of which there are 2 or 4.
static Reg from_pairs(Selector *s, DType t, const Reg *rows, int count, int at) {
  if (count == 2) return zipped_half(s, t, rows[0], rows[1], at);
  Reg even = zipped_half(s, t, rows[0], rows[2], at / 2);
  return zipped_half(s, t, even, zipped_half(s, t, rows[1], rows[3], at / 2), at % 2);
}

// No two elements of a row go to the same lane, so one permutation of it serves all three pieces.
static Reg from_three(Selector *s, DType t, const Reg *rows, int at) {
  int lanes = dtype_lanes(t), sources[CHUNK];
  Reg result = 0;
  for (int row = 0; row < 3; row++) {
    uint64_t taken = 0;
    for (int lane = 0; lane < lanes; lane++) {
      int place = 3 * lane + row;
      sources[place % lanes] = lane;
      if (place / lanes == at) taken |= (uint64_t)1 << place % lanes;
    }
    if (!taken) continue;
    Reg moved = permuted_piece(s, rows[row], CHUNK, t, sources);
    result = result ? blend_lanes(s, t, taken, moved, result) : moved;
  }
  return result;
}

static void store_interleaved(Selector *s) {
  DType whole = s->held->access.type;
  int count = s->held_count, bytes = dtype_bytes(whole),
      lanes = MIN(dtype_lanes(whole), CHUNK / bytes);
  DType t = dtype_vector(whole, lanes);
  for (int first = 0; first < dtype_lanes(whole); first += lanes) {
    Reg rows[MOST_INTERLEAVED] = {0};
    for (int row = 0; row < count; row++) rows[row] = piece_of(s, s->held[row].value, first, lanes);
    for (int at = 0; at < count; at++) {
      Reg piece = count == 3 ? from_three(s, t, rows, at) : from_pairs(s, t, rows, count, at);
      int64_t start = (int64_t)first * count + (int64_t)at * lanes;
      store_bytes(s, displaced(s, s->held->access.place.address, start * bytes), piece_bytes(t),
                  piece);
    }
  }
  s->held_count = 0;
}

bool hold_store(Selector *s, const Access *access, const Value *v) {
  int stride = stride_of(access);
  if (!stride || !joins(s, access, stride)) release_stores(s);
  if (!stride) return false;
  int at = s->held_count++;
  for (;
       at && s->held[at - 1].access.place.address.displacement > access->place.address.displacement;
       at--)
    s->held[at] = s->held[at - 1];
  s->held[at] = (HeldStore){*access, v};
  if (s->held_count == stride) store_interleaved(s);
  return true;
}

void release_stores(Selector *s) {
  for (int i = 0; i < s->held_count; i++) store_lanes(s, &s->held[i].access, s->held[i].value);
  s->held_count = 0;
}
