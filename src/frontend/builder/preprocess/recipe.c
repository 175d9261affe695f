#include "frontend/builder/preprocess/recipe.h"

#include "base/type.h"

#include <math.h>

#define FIELD(type, name) {TN_TYPE_##type, offsetof(recipe, name)}
#define FOUR(type, name)                                                              \
  FIELD(type, frame.name[0]), FIELD(type, frame.name[1]), FIELD(type, frame.name[2]), \
      FIELD(type, frame.name[3])
#define RECT(name)                                                                  \
  FIELD(I32, frame.name.x), FIELD(I32, frame.name.y), FIELD(I32, frame.name.width), \
      FIELD(I32, frame.name.height)

// The order is part of the package format.
// clang-format off
static const struct {
  tn_type type;
  size_t offset;
} fields[] = {
    FIELD(I32, desc.format), FIELD(I32, desc.result.width), FIELD(I32, desc.result.height),
    FIELD(I32, desc.channels), FIELD(I32, desc.type), FIELD(I32, desc.filter), FIELD(BOOL, desc.antialias),
    FIELD(BOOL, desc.bgr), FIELD(BOOL, desc.channels_last), FIELD(BOOL, desc.dynamic),
    FIELD(I32, frame.size.width), FIELD(I32, frame.size.height), FIELD(I32, frame.pitch),
    FIELD(I32, frame.chroma_row), FIELD(I32, frame.yuv), RECT(crop), FIELD(I32, frame.fit),
    RECT(place), FOUR(F32, mean), FOUR(F32, scale), FOUR(U8, fill)};
// clang-format on

_Static_assert(COUNT_OF(fields) == RECIPE_FIELDS, "each field has its place");
_Static_assert(sizeof(tn_pixel_format) == sizeof(int32_t), "enumerations are stored as int32");

stored_recipe recipe_store(const recipe *r) {
  stored_recipe stored;
  for (size_t i = 0; i < RECIPE_FIELDS; i++)
    type_convert(TN_TYPE_F64, &stored.fields[i], fields[i].type, (const char *)r + fields[i].offset, 1);
  return stored;
}

bool recipe_restore(const stored_recipe *stored, recipe *r) {
  *r = (recipe){{sizeof r->desc}, {sizeof r->frame}};
  for (size_t i = 0; i < RECIPE_FIELDS; i++) {
    double number = stored->fields[i], again;
    void *field = (char *)r + fields[i].offset;
    type_convert(fields[i].type, field, TN_TYPE_F64, &number, 1);
    type_convert(TN_TYPE_F64, &again, fields[i].type, field, 1);
    if (again != number && !(isnan(again) && isnan(number))) return false;
  }
  return true;
}
