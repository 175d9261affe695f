// The command's flags, a word a line, and the profiles that --shape and --dim then make for a model.
#include "command.h"
#include "profiles.h"
#include "support/options.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_WORDS = 32 };

static void check_shapes(const options *given) {
  for (size_t i = 0; i < given->shape_count; i++) {
    const tn_shape *shape = &given->shapes[i].shape;
    HOLDS(given->shapes[i].name && shape->rank >= 0 && shape->rank <= TN_MAX_RANK);
    for (int axis = 0; axis < shape->rank; axis++) HOLDS(shape->dims[axis] >= 0);
  }
  for (const tn_dim *dim = given->dims; given->dim_count && dim < given->dims + given->dim_count; dim++) {
    HOLDS(dim->name && dim->value_count > 0);
    for (size_t i = 0; i < dim->value_count; i++) HOLDS(dim->values[i] >= 0);
  }
  HOLDS(given->image.resize.width >= 0 && given->image.resize.height >= 0);
  HOLDS(given->image.crop.width >= 0 && given->image.crop.height >= 0);
}

static void parse(void *text) {
  static const command commands[] = {{"most", "MODEL", "", "", ~(unsigned)FLAGS_BENCH},
                                     {"bench", "MODEL", "", "", FLAGS_BENCH | FLAGS_TARGET | FLAGS_INPUT}};
  char *words[MOST_WORDS] = {text};
  int count = 1;
  for (char *end = strchr(text, '\n'); end && count < MOST_WORDS; end = strchr(end + 1, '\n')) {
    *end = 0;
    words[count++] = end + 1;
  }
  options given = parse_options(&commands[*(char *)text == 'b'], words, count);
  check_shapes(&given);
  if (!given.shape_count && !given.dim_count) return;
  check_profiles(TN_DESC(tn_compile_desc, .shapes = given.shapes, .shape_count = given.shape_count,
                         .dims = given.dims, .dim_count = given.dim_count,
                         .just_in_time = given.just_in_time));
}

void fuzz_one(const uint8_t *data, size_t size) {
  char *text = memcpy(allocate(size + 1, 1), data, size);
  fuzz_attempt(parse, text);
  free(text);
}
