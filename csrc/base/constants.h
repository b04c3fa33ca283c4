// What rounding to a double takes from M_LN2, M_LOG2E and M_SQRT1_2.
#pragma once

#define LN2_LOW 0x1.abc9e3b39803fp-56
#define LOG2E_LOW 0x1.777d0ffda0d24p-56
#define SQRT1_2_LOW (-0x1.bdd3413b26456p-55)
