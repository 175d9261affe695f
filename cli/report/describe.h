// The manual page and the shells' completions, made from the tables of commands and flags.
#pragma once

#include "support/options.h"

// `form` is "--man", "--bash", "--zsh" or "--fish". False, with nothing printed, for anything else.
bool print_description(const char *form, const command *commands, size_t count);
