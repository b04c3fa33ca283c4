// Loads lanes that lie close together as whole vectors, which are then blended and permuted.
#include "render/machine/select/select.h"

// Consecutive elements, a piece of them, that some of a piece's lanes are picked from.
typedef struct {
  int64_t start;          // in bytes
  uint64_t lanes, places; // a bit for each lane that it supplies, and for each element that is used
} Window;

enum { MAX_WINDOWS = 4, MAX_WINDOW_LANES = 16, MAX_DISTANCE = 1 << 30 };

typedef struct {
  Window windows[MAX_WINDOWS];
  int count;
  int places[MAX_WINDOW_LANES]; // of each lane in its window
  bool is_masked, places_collide;
  bool places_repeat; // two lanes read the same element
} Cover;

// Returns false if the lanes are too far apart. The last window is moved back to end with them.
static bool find_cover(const Selector *s, const Access *access, int first, DType t, Cover *cover) {
  const int64_t *distance = access->place.distance + first;
  int lanes = dtype_lanes(t), bytes = dtype_bytes(t);
  uint64_t left = lanes_on(access, first, lanes), used = 0;
  int64_t low = MAX_DISTANCE, high = -MAX_DISTANCE;
  for (int lane = 0; lane < lanes; lane++) {
    if (!(left >> lane & 1)) continue;
    if (distance[lane] > MAX_DISTANCE || distance[lane] < -MAX_DISTANCE) return false;
    low = MIN(low, distance[lane]);
    high = MAX(high, distance[lane] + bytes);
  }
  *cover = (Cover){.is_masked = has_live_gate(access) || high - low < piece_bytes(t)};
  if (cover->is_masked && !can_mask(s, t)) return false;
  for (int64_t start = low; left; start += piece_bytes(t)) {
    if (cover->count == MIN(MAX_WINDOWS, lanes / 2)) return false;
    Window *window = &cover->windows[cover->count++];
    window->start = MAX(MIN(start, high - piece_bytes(t)), low);
    for (int lane = 0; lane < lanes; lane++) {
      if (!(left >> lane & 1) || distance[lane] >= start + piece_bytes(t)) continue;
      int place = cover->places[lane] = (int)(distance[lane] - window->start) / bytes;
      cover->places_repeat |= window->places >> place & 1;
      window->lanes |= (uint64_t)1 << lane;
      window->places |= (uint64_t)1 << place;
    }
    cover->places_collide |= (used & window->places) != 0;
    used |= window->places;
    left &= ~window->lanes;
  }
  return true;
}

static Reg window_mask(Selector *s, const Access *access, int first, DType t, const Cover *cover,
                       const Window *window) {
  Reg used = constant_mask(s, t, window->places);
  if (!has_live_gate(access)) return used;
  DType bits = with_bytes(t, dtype_bytes(t));
  Reg gate = mask_of(s, access->gate, first, t), zero = splat(s, bits, 0), wanted = 0;
  if (s->has_mask_registers) gate = blend(s, bits, gate, splat(s, bits, UINT64_MAX), zero);
  // A place is loaded if any of the lanes that read it is on. Each round asks one more of them.
  int owners[MAX_WINDOW_LANES] = {0};
  for (uint64_t left = window->lanes; left;) {
    for (uint64_t lanes = left, asked = 0; lanes; lanes &= lanes - 1) {
      int lane = __builtin_ctzll(lanes), place = cover->places[lane];
      if (asked >> place & 1) continue;
      owners[place] = lane;
      asked |= (uint64_t)1 << place;
      left ^= (uint64_t)1 << lane;
    }
    Reg mask = permuted_piece(s, gate, width_of(t), t, owners);
    if (s->has_mask_registers) mask = compare_unequal(s, bits, mask, zero);
    wanted = wanted ? mask_logic(s, BIT_OR, t, wanted, mask) : mask;
  }
  return mask_logic(s, BIT_AND, t, wanted, used);
}

// Windows are blended first if they can be, so that one permutation does for all.
static Reg load_cover(Selector *s, const Access *access, int first, DType t, const Cover *cover) {
  Reg result = 0;
  for (const Window *window = cover->windows; window < cover->windows + cover->count; window++) {
    if (!window->lanes) continue;
    Address address = displaced(s, access->place.address, window->start);
    Reg reg =
        cover->is_masked
            ? s->set->load_masked(s, address, t, window_mask(s, access, first, t, cover, window))
            : load_bytes(s, address, piece_bytes(t));
    if (cover->places_collide) reg = permuted_piece(s, reg, width_of(t), t, cover->places);
    uint64_t taken = cover->places_collide ? window->lanes : window->places;
    result = result ? blend_lanes(s, t, taken, reg, result) : reg;
  }
  if (!result) return splat(s, t, 0);
  if (!cover->places_collide) result = permuted_piece(s, result, width_of(t), t, cover->places);
  if (cover->places_repeat && has_live_gate(access))
    return blend(s, t, gate_mask(s, access, first, t), result, splat(s, t, 0));
  int lanes = MIN(dtype_lanes(t), dtype_lanes(access->type) - first);
  uint64_t on = lanes_on(access, first, lanes);
  return on == low_bits(lanes) ? result : blend_lanes(s, t, on, result, splat(s, t, 0));
}

Value *load_near_lanes(Selector *s, const Access *access) {
  int bytes = dtype_bytes(access->type);
  Value *v = parted_value(access->type, bytes, bytes < 4 ? 16 : s->register_bytes);
  DType t = dtype_vector(v->type, v->part_lanes);
  Cover *covers = SCRATCH(Cover, part_count(v));
  for (int i = 0; i < part_count(v); i++)
    if (!find_cover(s, access, i * v->part_lanes, t, &covers[i])) return NULL;
  for (int i = 0; i < part_count(v); i++)
    v->parts[i] = load_cover(s, access, i * v->part_lanes, t, &covers[i]);
  return v;
}
