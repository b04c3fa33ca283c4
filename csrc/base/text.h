// A string builder in scratch memory. Zero-initialised is empty.
#pragma once

#include "base/scope.h"

typedef struct {
  char *chars;
  size_t length, capacity;
} Text;

void text_reserve(Text *text, size_t extra);

static inline void text_append(Text *text, const char *chars, size_t length) {
  if (text->length + length >= text->capacity) text_reserve(text, length);
  memcpy(text->chars + text->length, chars, length);
  text->length += length;
}

static inline void text_put(Text *text, const char *string) {
  text_append(text, string, strlen(string));
}

static inline void text_char(Text *text, char c) {
  if (text->length + 1 >= text->capacity) text_reserve(text, 1);
  text->chars[text->length++] = c;
}

void text_int(Text *text, __int128 value);
// The shortest decimal that reads back as the same finite double, whatever the locale.
void text_double(Text *text, double value);
// Letters, digits and underscores, with anything else replaced: safe in any source language.
void text_identifier(Text *text, const char *name);
void text_printf(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));
const char *text_string(Text *text);

const char *format_string(const char *format, ...) __attribute__((format(printf, 1, 2)));
