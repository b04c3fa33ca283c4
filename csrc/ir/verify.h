// The type rules that ops.def names.
#pragma once

#include "ir/uop.h"

// Why the node breaks its op's rule, or NULL. Looks no deeper than the sources' own sources.
const char *type_error(const UOp *node);

// Fails, describing the node, if it is ill-typed.
void verify_node(const UOp *node, ErrorKind kind);
