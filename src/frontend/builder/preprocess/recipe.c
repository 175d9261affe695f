#include "frontend/builder/preprocess/recipe.h"

#include "base/type.h"

#include <string.h>

// NOLINTNEXTLINE(bugprone-macro-parentheses): a member's name can't have them
#define MEMBER(part, name, type, count) {#name, TN_TYPE_##type, offsetof(recipe, part.name), count}

// clang-format off
static const struct member {
  const char *name;
  tn_type type;
  size_t offset, count;
} members[] = {
    MEMBER(desc, format, I32, 1), MEMBER(desc, result, I32, 2), MEMBER(desc, channels, I32, 1),
    MEMBER(desc, type, I32, 1), MEMBER(desc, filter, I32, 1), MEMBER(desc, antialias, BOOL, 1),
    MEMBER(desc, bgr, BOOL, 1), MEMBER(desc, channels_last, BOOL, 1), MEMBER(desc, dynamic, BOOL, 1),
    MEMBER(frame, size, I32, 2), MEMBER(frame, pitch, I32, 1), MEMBER(frame, chroma_row, I32, 1),
    MEMBER(frame, yuv, I32, 1), MEMBER(frame, crop, I32, 4), MEMBER(frame, fit, I32, 1),
    MEMBER(frame, place, I32, 4), MEMBER(frame, mean, F32, 4), MEMBER(frame, scale, F32, 4),
    MEMBER(frame, fill, U8, 4)};
// clang-format on

_Static_assert(COUNT_OF(members) == RECIPE_FIELDS, "each member has its room");
_Static_assert(sizeof(tn_pixel_format) == sizeof(int32_t), "enumerations are read as int32");

static tn_type field_type(const struct member *m) {
  return m->type == TN_TYPE_F32 ? TN_TYPE_F64 : TN_TYPE_I64;
}

call_fields recipe_to_fields(const recipe *r, recipe_room *room) {
  for (size_t i = 0; i < RECIPE_FIELDS; i++) {
    const struct member *m = &members[i];
    tn_attribute_kind kind = m->type == TN_TYPE_F32 ? TN_ATTRIBUTE_FLOATS
                             : m->count > 1         ? TN_ATTRIBUTE_INTS
                                                    : TN_ATTRIBUTE_INT;
    type_convert(field_type(m), room->numbers[i], m->type, (const char *)r + m->offset, m->count);
    room->fields[i] = (tn_attribute){m->name, kind, room->numbers[i], m->count};
  }
  return (call_fields){room->fields, RECIPE_FIELDS};
}

bool recipe_from_fields(call_fields fields, recipe *r) {
  *r = (recipe){{sizeof r->desc}, {sizeof r->frame}};
  for (const struct member *m = members; m < members + RECIPE_FIELDS; m++) {
    const tn_attribute *field = field_named(fields, m->name);
    int64_t again[RECIPE_LONGEST_LIST];
    if (!field->count) continue;
    if (field->count != m->count) return false;
    type_convert(m->type, (char *)r + m->offset, field_type(m), field->items, m->count);
    type_convert(field_type(m), again, m->type, (const char *)r + m->offset, m->count);
    if (m->type != TN_TYPE_F32 && memcmp(again, field->items, m->count * sizeof *again) != 0) return false;
  }
  return true;
}
