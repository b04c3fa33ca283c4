// Declares what the table API_FILE lists: its constants, the struct API_NAME with a pointer for
// each function, and API_SYMBOLS to give to library_load(). A test checks the tables against the
// vendors' headers.
#include "runtime/gpu/library.h"

#define CONSTANT(name, value) enum { name = value };
#define FUNCTION(result, name, ...)
#include API_FILE
#undef CONSTANT
#undef FUNCTION

#define CONSTANT(name, value)
#define FUNCTION(result, name, ...) result (*name)(__VA_ARGS__);
static struct {
#include API_FILE
} API_NAME;
#undef FUNCTION

#define FUNCTION(result, name, ...) {#name, &API_NAME.name},
static const Symbol API_SYMBOLS[] = {
#include API_FILE
};
#undef CONSTANT
#undef FUNCTION
#undef API_FILE
#undef API_NAME
#undef API_SYMBOLS
