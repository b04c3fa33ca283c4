// Hashes that are the same in every process. Not cryptographic.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline uint64_t hash_mix(uint64_t state, uint64_t value) {
  state = (state ^ value) * 0x9e3779b97f4a7c15u;
  state = (state ^ (state >> 32)) * 0xd6e8feb86659fd93u;
  return (state ^ (state >> 29)) + 0x2545f4914f6cdd1du;
}

static inline uint64_t hash_bytes(uint64_t state, const void *data, size_t length) {
  state = hash_mix(state, length);
  for (size_t at = 0; at < length; at += 8) {
    uint64_t word = 0;
    memcpy(&word, (const char *)data + at, length - at < 8 ? length - at : 8);
    state = hash_mix(state, word);
  }
  return state;
}
