// Gives a harness each file that is named, for a compiler without libFuzzer.
#include "harness.h"

#include <stdio.h>
#include <stdlib.h>

static void replay(const char *path) {
  FILE *file = fopen(path, "rb");
  HOLDS(file && fseek(file, 0, SEEK_END) == 0);
  size_t size = (size_t)ftell(file);
  uint8_t *data = malloc(size);
  HOLDS(data && fseek(file, 0, SEEK_SET) == 0 && fread(data, 1, size, file) == size && fclose(file) == 0);
  LLVMFuzzerTestOneInput(data, size);
  free(data);
}

int main(int argc, char **argv) {
  for (int i = 1; i < argc; i++) {
    puts(argv[i]);
    HOLDS(fflush(stdout) == 0);
    replay(argv[i]);
  }
  return 0;
}
