// For the harnesses of the command's readers, which quit where the library would return.
#pragma once

#include "harness.h"
#include "support/array.h"

// Runs the work, checks the message if it quits, and frees what it kept.
void fuzz_attempt(void (*work)(void *context), void *context);
// The array has a type, a shape and the elements that those call for.
void check_array(const array *values);
