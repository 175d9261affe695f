// Each option is three strings that end in a zero byte: its key, a name, and numbers between commas.
#include "formats/package_options.h"

#include "base/limit.h"
#include "base/number.h"
#include "runtime/objects/object.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/image.h>

#define PLAIN(key, field, most) \
  {key, offsetof(tn_compile_desc, field), sizeof((tn_compile_desc *)0)->field, most}

// The options that are one unsigned number. Zero is never stored. A key stays, whatever its field is called.
static const struct plain_option {
  const char *key;
  size_t offset, size;
  uint64_t most;
} plain_options[] = {
    PLAIN("units", units, UINT32_MAX),
    PLAIN("precision", precision, INT32_MAX),
    PLAIN("just_in_time", just_in_time, 1),
    PLAIN("cache_capacity", cache_capacity, UINT32_MAX),
    PLAIN("no_fusion", no_fusion, 1),
    PLAIN("bounded_outputs", bounded_outputs, 1),
    PLAIN("layer_outputs", layer_outputs, 1),
    PLAIN("loop_bound", loop_bound, INT64_MAX),
    PLAIN("placement", placement, INT32_MAX),
    PLAIN("data_home", data_home, INT32_MAX),
    PLAIN("placement_budget_ns", placement_budget_ns, UINT64_MAX),
};

typedef struct option {
  const char *key, *name;
  const int64_t *numbers;
  size_t count;
} option;

void options_add_string(text *out, const char *string) {
  text_format(out, "%s ", string);
  out->chars[out->length - 1] = 0;
}

static tn_status put(text *out, option given) {
  if (!given.name || (given.count && !given.numbers))
    return fail(TN_ERROR_ARGUMENT, "a \"%s\" of the options has a NULL name or list", given.key);
  options_add_string(out, given.key);
  options_add_string(out, given.name);
  for (size_t i = 0; i < given.count; i++) text_format(out, "%s%" PRId64, i ? "," : "", given.numbers[i]);
  options_add_string(out, "");
  return TN_OK;
}

static tn_status check_list(const void *items, size_t count) {
  return items || !count ? TN_OK
                         : fail(TN_ERROR_ARGUMENT, "a list in the options is NULL, but its count is not 0");
}

static tn_status put_profile(text *out, const tn_profile *profile) {
  TRY(check_list(profile->shapes, profile->shape_count));
  TRY(check_list(profile->dims, profile->dim_count));
  for (size_t i = 0; i < profile->shape_count; i++) {
    const tn_input_shape *each = &profile->shapes[i];
    uint64_t bytes;
    TRY(tensor_bytes(TN_TYPE_U8, &each->shape, &bytes));
    TRY(put(out, (option){"shape", each->name, each->shape.dims, (size_t)each->shape.rank}));
  }
  for (size_t i = 0; i < profile->dim_count; i++)
    TRY(put(out,
            (option){"dim", profile->dims[i].name, profile->dims[i].values, profile->dims[i].value_count}));
  return TN_OK;
}

tn_status options_write(const tn_compile_desc *desc, text *out) {
  for (const struct plain_option *each = plain_options; each < plain_options + COUNT_OF(plain_options);
       each++) {
    int64_t value = 0;
    memcpy(&value, (const char *)desc + each->offset, each->size);
    if (value) TRY(put(out, (option){each->key, "", &value, 1}));
  }
  TRY(check_list((const void *)desc->fp32_layers, desc->fp32_layer_count));
  for (size_t i = 0; i < desc->fp32_layer_count; i++)
    TRY(put(out, (option){"fp32_layer", desc->fp32_layers[i]}));
  TRY(check_list(desc->widenings, desc->widening_count));
  for (size_t i = 0; i < desc->widening_count; i++) {
    const tn_widening *each = &desc->widenings[i];
    TRY(put(out, (option){"widening", each->layer, (int64_t[]){each->need, each->reach}, 2}));
  }
  TRY(check_list(desc->pins, desc->pin_count));
  for (size_t i = 0; i < desc->pin_count; i++)
    TRY(put(out, (option){"pin", desc->pins[i].layers, &(int64_t){desc->pins[i].unit}, 1}));
  TRY(check_list(desc->images, desc->image_count));
  for (size_t i = 0; i < desc->image_count; i++)
    TRY(put(out, (option){"image", desc->images[i].name, &(int64_t){(int64_t)desc->images[i].flags}, 1}));
  TRY(check_list(desc->ranges, desc->range_count));
  for (size_t i = 0; i < desc->range_count; i++) {
    const tn_dim_range *each = &desc->ranges[i];
    TRY(put(out, (option){"range", each->name, (int64_t[]){each->low, each->high, each->step}, 3}));
  }
  TRY(put_profile(out, &(tn_profile){desc->shapes, desc->shape_count, desc->dims, desc->dim_count}));
  TRY(check_list(desc->profiles, desc->profile_count));
  for (size_t i = 0; i < desc->profile_count; i++) {
    TRY(put(out, (option){"profile", ""}));
    TRY(put_profile(out, &desc->profiles[i]));
  }
  return TN_OK;
}

typedef struct reading {
  arena *memory;
  tn_compile_desc *desc;
  ARRAY(const char *) fp32_layers;
  ARRAY(tn_widening) widenings;
  ARRAY(tn_pin) pins;
  ARRAY(tn_image_binding) images;
  ARRAY(tn_profile) profiles; // the first is what all have in common
  ARRAY(tn_input_shape) shapes;
  ARRAY(tn_dim) dims;
  ARRAY(tn_dim_range) ranges;
} reading;

static tn_status damaged(void) {
  return fail(TN_ERROR_MODEL, "the package is damaged: its options can't be read. Compile it again.");
}

static tn_status parse_numbers(const char *digits, arena *memory, option *found) {
  int64_t *numbers = ARENA_NEW(memory, int64_t, strlen(digits));
  found->numbers = numbers;
  while (*digits) {
    char *end;
    errno = 0;
    numbers[found->count++] = strtoll(digits, &end, 10);
    if (errno || end == digits || (*end && *end != ',')) return damaged();
    digits = end + (*end != 0);
  }
  return TN_OK;
}

static void end_profile(reading *r) {
  ARRAY_PUSH(r->memory, r->profiles,
             (tn_profile){r->shapes.items, r->shapes.count, r->dims.items, r->dims.count});
  memset(&r->shapes, 0, sizeof r->shapes);
  memset(&r->dims, 0, sizeof r->dims);
}

static tn_status take_plain(reading *r, const option *found) {
  for (const struct plain_option *each = plain_options; each < plain_options + COUNT_OF(plain_options);
       each++) {
    if (strcmp(found->key, each->key) != 0) continue;
    if (found->count != 1 || (uint64_t)found->numbers[0] > each->most) return damaged();
    memcpy((char *)r->desc + each->offset, found->numbers, each->size);
    return TN_OK;
  }
  return fail(TN_ERROR_UNSUPPORTED,
              "the package has the option \"%s\", which is newer than Tenon %s can read. Update Tenon, or "
              "compile the model again.",
              found->key, tn_version());
}

static tn_status take(reading *r, const option *found) {
  if (strcmp(found->key, "shape") == 0) {
    if (found->count > TN_MAX_RANK) return damaged();
    tn_input_shape shape = {found->name, {(int32_t)found->count}};
    memcpy(shape.shape.dims, found->numbers, found->count * sizeof(int64_t));
    ARRAY_PUSH(r->memory, r->shapes, shape);
  } else if (strcmp(found->key, "dim") == 0) {
    ARRAY_PUSH(r->memory, r->dims, (tn_dim){found->name, found->numbers, found->count});
  } else if (strcmp(found->key, "range") == 0) {
    if (found->count != 3) return damaged();
    ARRAY_PUSH(r->memory, r->ranges,
               (tn_dim_range){found->name, found->numbers[0], found->numbers[1], found->numbers[2]});
  } else if (strcmp(found->key, "profile") == 0) {
    end_profile(r);
  } else if (strcmp(found->key, "fp32_layer") == 0) {
    ARRAY_PUSH(r->memory, r->fp32_layers, found->name);
  } else if (strcmp(found->key, "widening") == 0) {
    if (found->count != 2 || (uint64_t)found->numbers[0] > INT32_MAX ||
        found->numbers[1] != (int32_t)found->numbers[1])
      return damaged();
    ARRAY_PUSH(r->memory, r->widenings,
               (tn_widening){found->name, (tn_need)found->numbers[0], (int32_t)found->numbers[1]});
  } else if (strcmp(found->key, "pin") == 0) {
    if (found->count != 1 || (uint64_t)found->numbers[0] > INT32_MAX) return damaged();
    ARRAY_PUSH(r->memory, r->pins, (tn_pin){found->name, (tn_unit)found->numbers[0]});
  } else if (strcmp(found->key, "image") == 0) {
    if (found->count != 1 || (uint64_t)found->numbers[0] > UINT32_MAX) return damaged();
    ARRAY_PUSH(r->memory, r->images, (tn_image_binding){found->name, (uint32_t)found->numbers[0]});
  } else {
    return take_plain(r, found);
  }
  return TN_OK;
}

tn_status options_read(const char *data, size_t bytes, arena *memory, tn_compile_desc *desc) {
  *desc = (tn_compile_desc){sizeof *desc};
  if (bytes && data[bytes - 1]) return damaged();
  reading r = {memory, desc};
  for (size_t at = 0; at < bytes;) {
    const char *strings[3];
    for (size_t i = 0; i < COUNT_OF(strings); i++) {
      if (at == bytes) return damaged();
      strings[i] = data + at;
      at += strlen(strings[i]) + 1;
    }
    option found = {strings[0], strings[1]};
    TRY(parse_numbers(strings[2], memory, &found));
    TRY(take(&r, &found));
  }
  end_profile(&r);
  const tn_profile *common = r.profiles.items;
  uint64_t repeated = saturating_mul(common->shape_count + common->dim_count, r.profiles.count);
  TRY(limit_check(LIMIT_FIELDS, repeated, "the profiles of the package's options have"));
  desc->shapes = common->shapes;
  desc->shape_count = common->shape_count;
  desc->dims = common->dims;
  desc->dim_count = common->dim_count;
  desc->profiles = common + 1;
  desc->profile_count = r.profiles.count - 1;
  desc->ranges = r.ranges.items;
  desc->range_count = r.ranges.count;
  desc->images = r.images.items;
  desc->image_count = r.images.count;
  desc->widenings = r.widenings.items;
  desc->widening_count = r.widenings.count;
  desc->pins = r.pins.items;
  desc->pin_count = r.pins.count;
  desc->fp32_layers = r.fp32_layers.items;
  desc->fp32_layer_count = r.fp32_layers.count;
  return TN_OK;
}
