// Errors that only data can show, such as an index that is out of range.
//
// CHECK(witness) is a small stored tensor, which the host reads as soon as it has been computed.
// It passes if its first element is 0. AFTER(check, value) is the value, which cannot be computed
// until the check has passed. Kernels stay safe without either.
#pragma once

#include "tensor/graph/lazy.h"

// The error is ERROR_INDEX or ERROR_VALUE. The witness's last elements replace each {} in turn.
UOp *tensor_checked(UOp *value, UOp *witness, ErrorKind error, const char *message);
// Fails unless the CHECK passes with these contents.
void check_witness(const UOp *check, const void *contents);
// Whether it is a CHECK, or a loop that has one in its body.
bool tensor_can_fail(const UOp *node);
// The checks that a tensor waits for. None while a body is traced, which may never run.
UOpList pending_checks(UOp *node);
