// A package as a command's MODEL.
#pragma once

#include "formats/json.h"
#include "support/options.h"

// If the model is a package, loads it, and takes its options for the flags that were not given.
void package_adopt(options *given);
// Takes the rest of the package's options: those that no flag has set in `desc`.
void package_complete(const tn_package *package, tn_compile_desc *desc);

const char *package_text(const tn_package *package);
// Adds the key "package".
json_t *package_json(const tn_package *package);
