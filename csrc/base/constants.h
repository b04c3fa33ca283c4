// What rounding to a double takes from M_LN2 and M_LOG2E.
#pragma once

#define LN2_LOW 0x1.abc9e3b39803fp-56
#define LOG2E_LOW 0x1.777d0ffda0d24p-56
