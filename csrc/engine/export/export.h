// A function of tensors as a C file that needs only the C library, with a header and weights.
#pragma once

#include "base/text.h"
#include "engine/replay/replay.h"

// All of it lasts only for the call of `deliver`.
typedef struct {
  Text source, header, weights;
} ExportedFiles;

// Names may be any text. Only their letters and digits reach the files.
typedef struct {
  Recordable recordable;
  const ReplayArguments *arguments; // different tensors; their bound variables become arguments
  const char *name, *const *input_names;
  // These get the recordable's data, once its function has returned.
  const char *(*output_name)(size_t output, void *data);
  void (*deliver)(const ExportedFiles *files, void *data);
} ExportRequest;

// Fails with ERROR_JIT and the reason if the C could not do what the function does.
void export_function(ExportRequest *request);

// Whether this thread is recording for that. Ops should then be kernels, and not routines.
bool is_exporting(void);
