#include "base/common/library.h"

#include <dlfcn.h>
#include <stddef.h>

void *library_open(const char *name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL); }

void *library_symbol(void *library, const char *name) { return library ? dlsym(library, name) : NULL; }

const char *library_error(void) {
  const char *error = dlerror();
  return error ? error : "no reason is known";
}
