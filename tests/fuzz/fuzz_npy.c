// The command's readers of .npy and .npz files, and the conversions that follow them.
#include "command.h"
#include "formats/npy.h"
#include "formats/npz.h"
#include "support/attempt.h"

#include <stdlib.h>
#include <string.h>

static void free_array(void *values) { array_free(values); }

// What the command would write for this array reads as the same.
static void check_written(const array *values) {
  if (values->type == TN_TYPE_BF16) return;
  file_bytes file = {"written"};
  FILE *stream = open_memstream((char **)&file.data, &file.size);
  npy_write(stream, values);
  fclose(stream);
  array again = npy_read(&file);
  HOLDS(again.type == values->type && same_shape(&again.shape, &values->shape));
  HOLDS(memcmp(again.data, values->data, array_bytes(values)) == 0);
  array_free(&again);
  free(file.data);
}

static void use(array values) {
  guard(free_array, &values);
  check_array(&values);
  check_written(&values);
  if (values.type != TN_TYPE_BOOL && array_count(&values) < 256)
    array_convert(&values, is_float(values.type) ? TN_TYPE_F16 : TN_TYPE_I32, "input");
  unguard();
  array_free(&values);
}

static void read_arrays(void *context) {
  const file_bytes *file = context;
  if (starts_with(file, NPY_MAGIC)) use(npy_read(file));
  if (!starts_with(file, ZIP_MAGIC)) return;
  npz_index index = npz_list(file);
  for (size_t i = 0; i < index.count && i < 4; i++) {
    HOLDS(npz_find(index, index.members[i].name));
    use(npz_read(file, &index.members[i]));
  }
}

void fuzz_one(const uint8_t *data, size_t size) {
  file_bytes file = {"input", memcpy(allocate(size + 1, 1), data, size), size};
  fuzz_attempt(read_arrays, &file);
  free(file.data);
}
