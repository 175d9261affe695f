// Finds the characters in a name, which may hold any bytes.
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct utf8_character {
  size_t bytes; // 0 if it is not valid
  uint32_t code;
} utf8_character;

utf8_character utf8_first(const char *string);
