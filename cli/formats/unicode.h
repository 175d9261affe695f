// Text encodings.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// The bytes of the valid UTF-8 character that the string starts with; 0 if it starts with none.
int utf8_length(const char *string);
// Writes up to four bytes, and returns their end. Half of a surrogate pair becomes the replacement character.
char *utf8_put(char *out, uint32_t code);

// Whether this is the first half of a surrogate pair, or the second.
bool utf16_is_lead(uint32_t unit);
bool utf16_is_trail(uint32_t unit);
uint32_t utf16_join(uint32_t lead, uint32_t trail);

uint32_t from_windows_1252(uint8_t byte);
