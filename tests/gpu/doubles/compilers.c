// Doubles of NVRTC and of comgr 3. Their "code" is the name of the language and then the source.
#define _GNU_SOURCE
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long compiles;
long double_compiles(void) { return compiles; }

#ifndef MAJOR
#define MAJOR 13
#define CAPABILITIES 75, 80, 86
#endif
static const int capabilities[] = {CAPABILITIES};

int nvrtcVersion(int *major, int *minor) { return *major = MAJOR, *minor = 1, 0; }
int nvrtcGetNumSupportedArchs(int *count) { return !(*count = sizeof capabilities / sizeof(int)); }
int nvrtcGetSupportedArchs(int *out) { return !memcpy(out, capabilities, sizeof capabilities); }
const char *nvrtcGetErrorString(int status) { return "NVRTC_ERROR"; }
int nvrtcCreateProgram(char **code, const char *source) {
  return sprintf(*code = malloc(strlen(source) + 100), "CUDA\n%s", source) < 0;
}
int nvrtcCompileProgram(char *code, int count, char **options) {
  sprintf(strchr(code, 0), "\n// NVRTC %d for %s\n", MAJOR, strchr(options[0], '=') + 1);
  compiles++;
  return !strstr(code, "__global__");
}
int nvrtcGetProgramLogSize(char *code, size_t *bytes) { return !(*bytes = sizeof "no entry"); }
int nvrtcGetProgramLog(char *code, char *log) { return !strcpy(log, "no entry"); }
int nvrtcGetCUBINSize(char *code, size_t *bytes) { return !(*bytes = strlen(code)); }
int nvrtcGetCUBIN(char *code, char *out) {
  assert(strstr(code, " for sm_"));
  return !memcpy(out, code, strlen(code));
}
int nvrtcGetPTXSize(char *code, size_t *bytes) { return !(*bytes = strlen(code) + 1); }
int nvrtcGetPTX(char *code, char *out) { return !strcpy(out, code); }
int nvrtcDestroyProgram(char **code) { return free(*code), 0; }

// One type serves as a piece of data, a set of those and the settings of an action.
typedef struct {
  int kind, last_action;
  char *text;
} Data;

enum { SOURCE = 1, LOG = 5, EXECUTABLE = 8, HIP = 3, COMPILE = 12, CODEGEN = 4, LINK = 7 };

void amd_comgr_get_version(size_t *major, size_t *minor) { *major = 3, *minor = 0; }
int amd_comgr_create_data(int kind, Data **data) {
  *data = calloc(1, sizeof(Data));
  (*data)->kind = kind;
  return 0;
}
int amd_comgr_create_data_set(Data **set) { return amd_comgr_create_data(0, set); }
int amd_comgr_create_action_info(Data **info) { return amd_comgr_create_data(0, info); }
int amd_comgr_release_data(Data *data) { return free(data), 0; }
int amd_comgr_destroy_data_set(Data *set) { return free(set), 0; }
int amd_comgr_destroy_action_info(Data *info) { return free(info), 0; }
int amd_comgr_set_data(Data *data, size_t bytes, const char *text) {
  return asprintf(&data->text, "HIP\n%.*s", (int)bytes, text) < 0;
}
int amd_comgr_set_data_name(Data *data, const char *name) { return 0; }
int amd_comgr_get_data(Data *data, size_t *bytes, char *out) {
  *bytes = strlen(data->text);
  if (out) memcpy(out, data->text, *bytes);
  return 0;
}
int amd_comgr_data_set_add(Data *set, Data *data) {
  if (data->kind == SOURCE) *set = *data;
  return 0;
}
int amd_comgr_action_data_count(Data *set, int kind, size_t *count) {
  *count = set->kind == kind;
  return 0;
}
int amd_comgr_action_data_get_data(Data *set, int kind, size_t index, Data **data) {
  return !(*data = memcpy(malloc(sizeof *set), set, sizeof *set));
}
int amd_comgr_action_info_set_language(Data *info, int language) { return language != HIP; }
int amd_comgr_action_info_set_isa_name(Data *info, const char *name) {
  return strstr(name, "amdgcn-amd-amdhsa--gfx90a") != name;
}
int amd_comgr_action_info_set_logging(Data *info, _Bool is_on) { return 0; }
int amd_comgr_action_info_set_option_list(Data *info, char **options, size_t count) { return 0; }
int amd_comgr_do_action(int action, Data *info, Data *in, Data *out) {
  assert(action == (!in->last_action ? COMPILE : in->last_action == COMPILE ? CODEGEN : LINK));
  compiles += action == COMPILE;
  *out = strstr(in->text, "__global__") ? (Data){action == LINK ? EXECUTABLE : 0, action, in->text}
                                        : (Data){LOG, action, "no entry"};
  return out->kind == LOG;
}
