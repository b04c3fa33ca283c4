// Shared libraries, loaded at run time.
#pragma once

typedef struct SharedLibrary SharedLibrary;

// Its symbols stay private to it. After NULL, shared_library_error() names the cause.
SharedLibrary *shared_library_open(const char *path);
const char *shared_library_error(void);
void *shared_library_symbol(SharedLibrary *library, const char *name); // or NULL
void shared_library_close(SharedLibrary *library);
