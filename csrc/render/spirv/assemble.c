// From SPIR-V's assembly syntax to its words.
#include <stdlib.h>

#include "render/spirv/spirv.h"

enum { MAGIC = 0x07230203, VERSION = 0x00010500, HEADER_WORDS = 5, BOUND_WORD = 3 };

#define REFUSAL "VULKAN could not compile the kernel:\n"

typedef enum { INSTRUCTIONS, OPERANDS, MODES, VOCABULARY_COUNT } Vocabulary;

typedef struct {
  const char *name;
  uint32_t value;
  Vocabulary vocabulary;
  bool has_result, has_type;
} Name;

static const Name names[] = {
#define STATEMENT(name, value) {#name, value, INSTRUCTIONS, false, false},
#define DEFINITION(name, value) {#name, value, INSTRUCTIONS, true, false},
#define VALUE(name, value) {#name, value, INSTRUCTIONS, true, true},
#define OPERAND(kind, name, value) {#name, value, OPERANDS, false, false},
#define MODE(name, value) {#name, value, MODES, false, false},
#include "render/spirv/names.def"
};

typedef struct {
  const char *next;
  size_t line;
  Map names[VOCABULARY_COUNT], ids;
  Vocabulary operands; // of the instruction being read
  LIST(Arg) id_names;
  LIST(bool) is_defined;
  LIST(uint32_t) words;
} Assembler;

typedef struct {
  const char *start;
  size_t length; // 0 at the end of a line
} Token;

static _Noreturn void reject(const Assembler *assembler, const char *problem, Token token) {
  fail(ERROR_COMPILE, REFUSAL "line %zu has %s: %.*s", assembler->line, problem,
       (int)MIN(token.length, 80), token.start);
}

static Token next_token(Assembler *assembler) {
  const char *start = assembler->next;
  while (*start == ' ' || *start == '\t' || *start == '\r') start++;
  if (*start == ';') start += strcspn(start, "\n");
  const char *end = start;
  if (*start == '"') end += 1 + strcspn(start + 1, "\"\n");
  while ((unsigned char)*end > ' ' && *end != ';') end++;
  assembler->next = end;
  return (Token){start, (size_t)(end - start)};
}

static const Name *name_of(const Assembler *assembler, Token token, Vocabulary vocabulary) {
  const Name *name =
      map_get(&assembler->names[vocabulary], arg_bytes(token.start, token.length).box);
  if (!name)
    reject(assembler, vocabulary == INSTRUCTIONS ? "an unknown instruction" : "an unknown operand",
           token);
  return name;
}

static uint32_t id_of(Assembler *assembler, Token token) {
  Arg name = arg_bytes(token.start, token.length);
  MapEntry *entry = map_insert(&assembler->ids, name.box);
  if (!entry->position) {
    entry->position = assembler->ids.count;
    LIST_PUSH(assembler->id_names, name);
    LIST_PUSH(assembler->is_defined, false);
  }
  return (uint32_t)entry->position;
}

static void add_string(Assembler *assembler, Token token) {
  if (token.length < 2 || token.start[token.length - 1] != '"')
    reject(assembler, "a string with no end", token);
  for (size_t at = 1; at < token.length; at += sizeof(uint32_t)) {
    uint32_t word = 0;
    memcpy(&word, token.start + at, MIN(sizeof word, token.length - 1 - at));
    LIST_PUSH(assembler->words, word);
  }
}

static uint32_t word_of(Assembler *assembler, Token token) {
  if (*token.start == '%') return id_of(assembler, token);
  const char *digits = token.start + (*token.start == '!');
  if (*digits < '0' || *digits > '9') return name_of(assembler, token, assembler->operands)->value;
  char *end;
  unsigned long long number = strtoull(digits, &end, 0);
  if (end != token.start + token.length || number > UINT32_MAX)
    reject(assembler, "a number that is not one word", token);
  return (uint32_t)number;
}

static void add_operand(Assembler *assembler, Token token) {
  if (*token.start == '"')
    add_string(assembler, token);
  else
    LIST_PUSH(assembler->words, word_of(assembler, token));
}

static void add_instruction(Assembler *assembler, Token first) {
  bool has_result = *first.start == '%';
  if (has_result && *next_token(assembler).start != '=') reject(assembler, "no = after", first);
  const Name *name = name_of(assembler, has_result ? next_token(assembler) : first, INSTRUCTIONS);
  assembler->operands = strcmp(name->name, "OpExecutionMode") == 0 ? MODES : OPERANDS;
  if (has_result != name->has_result)
    reject(assembler, has_result ? "a result where there is none" : "no result for", first);
  size_t start = assembler->words.count;
  LIST_PUSH(assembler->words, name->value);
  if (name->has_type) add_operand(assembler, next_token(assembler));
  if (has_result) {
    uint32_t id = id_of(assembler, first);
    if (assembler->is_defined.items[id - 1]) reject(assembler, "a second definition", first);
    assembler->is_defined.items[id - 1] = true;
    LIST_PUSH(assembler->words, id);
  }
  for (Token token; (token = next_token(assembler)).length;) add_operand(assembler, token);
  size_t count = assembler->words.count - start;
  if (count > UINT16_MAX) reject(assembler, "too many operands", first);
  assembler->words.items[start] |= (uint32_t)count << 16;
}

Text spirv_assemble(const char *source) {
  Assembler assembler = {.next = source, .line = 1};
  for (size_t i = 0; i < COUNT_OF(names); i++)
    map_set(&assembler.names[names[i].vocabulary], arg_string(names[i].name).box,
            (void *)&names[i]);
  const uint32_t header[HEADER_WORDS] = {MAGIC, VERSION};
  for (int i = 0; i < HEADER_WORDS; i++) LIST_PUSH(assembler.words, header[i]);
  while (*assembler.next) {
    Token first = next_token(&assembler);
    if (first.length)
      add_instruction(&assembler, first);
    else if (*assembler.next)
      assembler.line += *assembler.next++ == '\n';
  }
  for (size_t i = 0; i < assembler.ids.count; i++)
    if (!assembler.is_defined.items[i])
      fail(ERROR_COMPILE, REFUSAL "it does not define %s", arg_chars(assembler.id_names.items[i]));
  if (!strstr(source, "\"" C_KERNEL_NAME "\""))
    fail(ERROR_COMPILE, REFUSAL "it has no entry point named " C_KERNEL_NAME);
  assembler.words.items[BOUND_WORD] = (uint32_t)assembler.ids.count + 1;
  Text code = {0};
  text_append(&code, (const char *)assembler.words.items, assembler.words.count * sizeof(uint32_t));
  return code;
}
