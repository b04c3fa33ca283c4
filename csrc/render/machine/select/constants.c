// Registers that hold constants.
#include "render/machine/select/select.h"

Reg number(Selector *s, int64_t value) {
  return machine_constant(&s->machine, BANK_GENERAL, &value, sizeof value);
}

bool is_number(const Selector *s, Reg reg, int64_t *value) {
  const uint8_t *data = machine_register(&s->machine, reg)->data;
  if (data) memcpy(value, data, sizeof *value);
  return data;
}

Reg splat(Selector *s, DType t, uint64_t bits) {
  uint64_t words[8], lane = low_bits(dtype_bits(t));
  for (size_t i = 0; i < COUNT_OF(words); i++) words[i] = (bits & lane) * (UINT64_MAX / lane);
  return machine_constant(&s->machine, BANK_VECTOR, words, width_of(t));
}

Reg splat_real(Selector *s, DType t, double value) {
  return splat(s, t, scalar_to_bits(t, (Scalar){.f = value}));
}

bool is_filled_with(const Selector *s, Reg reg, uint8_t byte) {
  const Register *found = machine_register(&s->machine, reg);
  return found->data && found->data[0] == byte &&
         !memcmp(found->data, found->data + 1, found->bytes - 1);
}
