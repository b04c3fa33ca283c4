#include "base/text.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { IDENTIFIER_LIMIT = 64 };

void text_reserve(Text *text, size_t extra) {
  size_t capacity = MAX(MAX(text->capacity * 2, 128), text->length + extra + 1);
  text->chars = scratch_grow(text->chars, text->capacity, capacity);
  text->capacity = capacity;
}

void text_int(Text *text, __int128 value) {
  char digits[41], *end = digits + sizeof digits, *start = end;
  unsigned __int128 wide = value < 0 ? -(unsigned __int128)value : (unsigned __int128)value;
  for (; wide > UINT64_MAX; wide /= 10) *--start = (char)('0' + wide % 10);
  uint64_t narrow = (uint64_t)wide;
  do *--start = (char)('0' + narrow % 10);
  while (narrow /= 10);
  if (value < 0) *--start = '-';
  text_append(text, start, (size_t)(end - start));
}

void text_double(Text *text, double value) {
  if (fabs(value) < 1e15 && value == trunc(value)) {
    if (signbit(value)) text_char(text, '-');
    text_int(text, (int64_t)fabs(value));
    text_put(text, ".0");
    return;
  }
  char digits[40];
  for (int precision = 15; precision <= 17; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, value);
    if (strtod(digits, NULL) == value) break;
  }
  bool is_whole = true;
  for (const char *c = digits; *c; c++) {
    if (strchr("0123456789+-e", *c))
      text_char(text, *c);
    else if (is_whole)
      text_char(text, '.'); // the locale's separator may be anything
    is_whole &= strchr("0123456789-", *c) != NULL;
  }
  if (is_whole) text_put(text, ".0");
}

void text_identifier(Text *text, const char *name) {
  for (size_t i = 0; name[i] && i < IDENTIFIER_LIMIT; i++) {
    char c = name[i];
    bool is_plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    text_char(text, (char)(is_plain ? c : '_'));
  }
}

static void append_formatted(Text *text, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  size_t length = (size_t)vsnprintf(NULL, 0, format, again);
  va_end(again);
  if (text->length + length >= text->capacity) text_reserve(text, length);
  vsnprintf(text->chars + text->length, length + 1, format, arguments);
  text->length += length;
}

void text_printf(Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append_formatted(text, format, arguments);
  va_end(arguments);
}

const char *text_string(Text *text) {
  if (!text->chars) return "";
  text->chars[text->length] = '\0';
  return text->chars;
}

const char *format_string(const char *format, ...) {
  Text text = {0};
  va_list arguments;
  va_start(arguments, format);
  append_formatted(&text, format, arguments);
  va_end(arguments);
  return text_string(&text);
}
