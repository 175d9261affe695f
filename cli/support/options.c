#include "support/options.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Stores a flag's value in its field of the options, or returns false if the value is malformed.
typedef bool value_parser(const char *value, void *field);

typedef struct flag {
  flag_group group;
  const char *name, *short_name, *value_name, *help;
  value_parser *parse; // NULL for a switch
  size_t field;
} flag;

// Returns how many whole numbers lie between the separators; -1 if there is anything else, or more than
// `most`.
static int split_integers(const char *text, const char *separators, int64_t *values, int most) {
  for (int count = 0; count < most && isdigit((unsigned char)*text);) {
    char *end = NULL;
    errno = 0;
    values[count++] = strtoll(text, &end, 10);
    if (errno || !strchr(separators, *end)) break;
    if (!*end) return count;
    text = end + 1;
  }
  return -1;
}

// The same for finite numbers between commas.
static int split_numbers(const char *text, double *values, int most) {
  for (int count = 0; count < most;) {
    char *end = NULL;
    values[count] = strtod(text, &end);
    if (end == text || !isfinite(values[count++]) || !strchr(",", *end)) break;
    if (!*end) return count;
    text = end + 1;
  }
  return -1;
}

// Returns the kept list with room for one more item. It doubles when it reaches a power of two.
static void *with_room(void *items, size_t count, size_t size) {
  if (count & (count - 1)) return items;
  void *larger = keep(2 * count + 1, size);
  return count ? memcpy(larger, items, count * size) : larger;
}

static bool parse_text(const char *value, void *field) {
  *(const char **)field = value;
  return *value != 0;
}

static bool parse_index(const char *value, void *field) {
  return split_integers(value, "", field, 1) == 1 && *(int64_t *)field <= INT32_MAX;
}

static bool parse_count(const char *value, void *field) {
  return parse_index(value, field) && *(int64_t *)field > 0;
}

static bool parse_positive(const char *value, void *field) {
  return split_numbers(value, field, 1) == 1 && *(double *)field > 0;
}

void add_word(word_list *list, const char *word) {
  list->words = with_room(list->words, list->count, sizeof *list->words);
  list->words[list->count++] = word;
}

static bool parse_word(const char *value, void *field) {
  add_word(field, value);
  return *value != 0;
}

// Reads a character, "\xNN" or a backslash and a character, and moves `at` to the last that it used.
static char take_character(const char **at) {
  const char *text = *at;
  if (text[0] != '\\' || !text[1]) return text[0];
  if (text[1] != 'x' || strspn(text + 2, "0123456789abcdefABCDEF") < 2) return *++*at;
  *at += 3;
  return (char)strtol((char[]){text[2], text[3], 0}, NULL, 16);
}

static bool parse_words(const char *value, void *field) {
  char *word = keep(strlen(value) + 1, 1), *end = word;
  for (;; value++) {
    if (*value && *value != ',') {
      *end++ = take_character(&value);
      continue;
    }
    if (!parse_word(word, field)) return false;
    if (!*value) return true;
    word = ++end;
  }
}

static bool parse_units(const char *value, void *field) {
  options *given = field;
  tn_units *units = &given->units;
  word_list names = {0};
  given->has_units = true;
  *units = 0;
  if (strcmp(value, "all") == 0) return true;
  if (!parse_words(value, &names)) return false;
  for (size_t i = 0; i < names.count; i++) {
    tn_units unit = TN_UNIT_NPU;
    while (unit && strcmp(names.words[i], tn_unit_name((tn_unit)unit)) != 0) unit >>= 1;
    if (!unit) return false;
    *units |= unit;
  }
  return true;
}

const char *precision_name(tn_precision precision) {
  static const char *const names[] = {[TN_PRECISION_MODEL] = "model",
                                      [TN_PRECISION_FP32] = "fp32",
                                      [TN_PRECISION_FP16] = "fp16",
                                      [TN_PRECISION_INT8] = "int8"};
  return names[precision];
}

static bool parse_precision(const char *value, void *field) {
  options *given = field;
  given->has_precision = true;
  for (tn_precision precision = TN_PRECISION_MODEL; precision <= TN_PRECISION_INT8; precision++) {
    given->precision = precision;
    if (strcmp(value, precision_name(precision)) == 0) return true;
  }
  return false;
}

static bool parse_shape(const char *value, void *field) {
  options *given = field;
  const char *equals = strrchr(value, '=');
  if (!equals) return false;
  given->shapes = with_room(given->shapes, given->shape_count, sizeof *given->shapes);
  tn_input_shape *added = &given->shapes[given->shape_count++];
  added->name = text_of("%.*s", (int)(equals - value), value);
  added->shape.rank = strcmp(equals + 1, "scalar") == 0
                          ? 0
                          : split_integers(equals + 1, "x,", added->shape.dims, TN_MAX_RANK);
  return added->shape.rank >= 0;
}

const tn_dim_range *find_range(const tn_dim_range *ranges, size_t count, const char *name) {
  for (size_t i = 0; name && i < count; i++)
    if (strcmp(ranges[i].name, name) == 0) return &ranges[i];
  return NULL;
}

void add_range(options *given, tn_dim_range range) {
  int64_t *ends = keep(2, sizeof *ends);
  ends[0] = range.low;
  ends[1] = range.high;
  given->dims = with_room(given->dims, given->dim_count, sizeof *given->dims);
  given->dims[given->dim_count++] = (tn_dim){range.name, ends, 2};
  given->ranges = with_room(given->ranges, given->range_count, sizeof *given->ranges);
  given->ranges[given->range_count++] = range;
}

// LOW..HIGH or LOW..HIGH:STEP.
static bool parse_range(options *given, const char *name, const char *sizes, const char *dots) {
  int64_t low, rest[2] = {0, 1};
  if (split_integers(text_of("%.*s", (int)(dots - sizes), sizes), "", &low, 1) < 0 ||
      split_integers(dots + 2, ":", rest, 2) < 0 || rest[1] < 1)
    return false;
  add_range(given, (tn_dim_range){name, low, rest[0], rest[1]});
  return true;
}

static bool parse_dim(const char *value, void *field) {
  options *given = field;
  const char *equals = strrchr(value, '=');
  if (!equals) return false;
  const char *name = text_of("%.*s", (int)(equals - value), value), *dots = strstr(equals, "..");
  if (dots) return parse_range(given, name, equals + 1, dots);
  int64_t *sizes = keep(strlen(equals), sizeof *sizes);
  int count = split_integers(equals + 1, ",", sizes, (int)strlen(equals));
  given->dims = with_room(given->dims, given->dim_count, sizeof *given->dims);
  given->dims[given->dim_count++] = (tn_dim){name, sizes, (size_t)count};
  return count > 0;
}

static bool parse_image(const char *value, void *field) {
  options *given = field;
  const char *equals = strrchr(value, '=');
  word_list words = {0};
  if (equals && equals[1] && !parse_words(equals + 1, &words)) return false;
  tn_image_binding added = {equals ? text_of("%.*s", (int)(equals - value), value) : value};
  for (size_t i = 0; i < words.count; i++) {
    bool is_last = strcmp(words.words[i], "channels_last") == 0;
    if (!is_last && strcmp(words.words[i], "srgb_model") != 0) return false;
    added.flags |= is_last ? TN_IMAGE_CHANNELS_LAST : TN_IMAGE_SRGB_MODEL;
  }
  given->images = with_room(given->images, given->image_count, sizeof *given->images);
  given->images[given->image_count++] = added;
  return *added.name != 0;
}

static bool parse_integers(const char *value, void *field) {
  int64_t *items = keep(strlen(value) + 1, sizeof *items);
  int count = split_integers(value, ",", items, (int)strlen(value));
  *(integer_list *)field = (integer_list){items, count > 0 ? (size_t)count : 0};
  return count > 0;
}

static bool parse_resize(const char *value, void *field) {
  int64_t sides[2] = {0};
  int count = split_integers(value, "x", sides, 2);
  *(image_size *)field = (image_size){sides[0], sides[1]};
  return count > 0 && sides[0] > 0 && sides[count - 1] > 0;
}

static bool parse_crop(const char *value, void *field) {
  image_size *size = field;
  if (!parse_resize(value, size)) return false;
  if (!size->height) size->height = size->width;
  return true;
}

static bool parse_filter(const char *value, void *field) {
  *(resize_filter *)field = strcmp(value, "bicubic") == 0 ? FILTER_BICUBIC : FILTER_BILINEAR;
  return strcmp(value, "bicubic") == 0 || strcmp(value, "bilinear") == 0;
}

static bool parse_preset(const char *value, void *field) {
  *(bool *)field = true;
  return strcmp(value, "imagenet") == 0;
}

static bool parse_mean(const char *value, void *field) {
  channel_numbers *numbers = field;
  numbers->count = split_numbers(value, numbers->values, MAX_CHANNELS);
  return numbers->count > 0;
}

static bool parse_deviation(const char *value, void *field) {
  const channel_numbers *numbers = field;
  bool valid = parse_mean(value, field);
  for (int i = 0; i < numbers->count; i++) valid = valid && numbers->values[i] > 0;
  return valid;
}

static bool parse_levels(const char *value, void *field) {
  const channel_numbers *numbers = field;
  return parse_mean(value, field) && numbers->count == 2 && numbers->values[0] != numbers->values[1];
}

static bool parse_depth(const char *value, void *field) {
  const int64_t *bits = field;
  return parse_count(value, field) && (*bits == 8 || *bits == 16 || *bits == 32);
}

static bool parse_rate(const char *value, void *field) {
  size_t length = strlen(value);
  const int64_t *rate = field;
  return length > 1 && value[length - 1] == 'x' &&
         parse_count(text_of("%.*s", (int)length - 1, value), field) && *rate >= 2 && *rate <= 64;
}

static bool parse_peaks(const char *value, void *field) {
  double numbers[3] = {0};
  int count = split_numbers(value, numbers, 3);
  *(peaks *)field = (peaks){numbers[0], numbers[1], numbers[2]};
  return count >= 2 && numbers[0] > 0 && numbers[1] > 0 && numbers[count - 1] > 0;
}

static bool parse_bytes(const char *value, void *field) {
  static const char letters[] = "KMGT";
  char *end = NULL;
  double number = strtod(value, &end);
  const char *letter = *end ? strchr(letters, toupper((unsigned char)*end)) : NULL;
  if (letter) number = ldexp(number, 10 * (int)(letter - letters + 1));
  if (letter) end += end[1] == 'i' ? 2 : 1;
  if (!(number >= 1 && number < 0x1p62)) return false;
  *(uint64_t *)field = (uint64_t)number;
  return !*end || strcmp(end, "B") == 0;
}

// A whole number is taken exactly, and anything else as a size.
static bool parse_limit(const char *value, void *field) {
  const char *equals = strchr(value, '=');
  if (!equals) return false;
  int64_t whole = 0;
  uint64_t amount = 0;
  if (split_integers(equals + 1, "", &whole, 1) == 1)
    amount = (uint64_t)whole;
  else if (!parse_bytes(equals + 1, &amount))
    return false;
  require_of("--limit", tn_limits_set(field, text_of("%.*s", (int)(equals - value), value), amount));
  return amount > 0;
}

static bool parse_matrix(const char *value, void *field) {
  int64_t sizes[4] = {0, 0, 0, 32};
  int count = split_integers(value, "x,", sizes, 4);
  *(matrix_unit *)field = (matrix_unit){true, {sizes[0], sizes[1], sizes[2]}, sizes[3]};
  for (int i = 0; i < count; i++)
    if (sizes[i] < 1 || sizes[i] > UINT16_MAX) return false;
  return count >= 3;
}

#define FIELD(name) offsetof(options, name)
#define ALL_FIELDS 0

// In the order of the help.
static const flag flags[] = {
    {FLAGS_RUN, "--output", "-o", "FILE|DIR", "write a picture, or DIR/output_0.npy and so on", parse_text,
     FIELD(output_folder)},
    {FLAGS_RUN, "--top", NULL, "K", "print the K likeliest classes", parse_count, FIELD(top)},
    {FLAGS_RUN, "--labels", NULL, "FILE", "the classes' names: one a line, or CSV, JSON or YAML", parse_text,
     FIELD(labels)},
    {FLAGS_RUN, "--batch", NULL, "N", "of a folder's files, run N at a time (default: 8)", parse_count,
     FIELD(batch)},
    {FLAGS_RUN, "--memory", NULL, "SIZE", "run in tiles that fit this, as in 512M", parse_bytes,
     FIELD(memory_budget)},
    {FLAGS_RUN, "--blend", NULL, "N|WxH", "run a picture in tiles of this size, and blend them", parse_crop,
     FIELD(blend)},
    {FLAGS_RUN, "--overlap", NULL, "N", "by this many pixels (default: a quarter of a tile)", parse_count,
     FIELD(overlap)},
    {FLAGS_RUN, "--format", NULL, "ENDING", "of a folder's outputs: png, jpg, webp, tiff, exr or npy",
     parse_text, FIELD(format)},
    {FLAGS_RUN, "--depth", NULL, "8|16|32", "bits of a written picture (default: the input's)", parse_depth,
     FIELD(depth)},
    {FLAGS_RUN, "--levels", NULL, "BLACK,WHITE", "in the output that is written as a picture", parse_levels,
     FIELD(levels)},
    {FLAGS_VIDEO, "--input", "-i", "[NAME=]FILE", "the clip; or a number or a file for another input",
     parse_word, FIELD(inputs)},
    {FLAGS_VIDEO, "--output", "-o", "FILE", "the clip to write", parse_text, FIELD(output_file)},
    {FLAGS_VIDEO, "--codec", NULL, "NAME[:KEY=VALUE]", "an FFmpeg encoder, as in libx265:crf=18", parse_text,
     FIELD(codec)},
    {FLAGS_VIDEO, "--rate", NULL, "Nx", "interpolate to 2x, or up to 64x, as many frames", parse_rate,
     FIELD(rate)},
    {FLAGS_VIDEO, "--cut", NULL, "X", "the change in luma at a scene cut (default: 0.1)", parse_positive,
     FIELD(cut)},
    {FLAGS_VIDEO, "--state", NULL, "INPUT=OUTPUT", "feed an output to the next frame", parse_word,
     FIELD(states)},
    {FLAGS_VIDEO, "--matrix", NULL, "601|709|2020", "the clip's colours, whatever its tag", parse_text,
     FIELD(colour_matrix)},
    {FLAGS_VIDEO, "--white", NULL, "X", "the model's pixels go from 0 to X (default: 1)", parse_positive,
     FIELD(image.white)},
    {FLAGS_VIDEO, "--mean", NULL, "R[,G,B]", "less this", parse_mean, FIELD(image.mean)},
    {FLAGS_VIDEO, "--std", NULL, "R[,G,B]", "divided by this", parse_deviation, FIELD(image.deviation)},
    {FLAGS_VIDEO, "--bgr", NULL, NULL, "with blue first", NULL, FIELD(image.bgr)},
    {FLAGS_PACKAGE, "--output", "-o", "FILE", "the file to write", parse_text, FIELD(output_file)},
    {FLAGS_PACKAGE, "--for", NULL, "REPORT|baseline",
     "compile for this GPU, from \"tenon doctor\"; repeat it", parse_word, FIELD(descriptions)},
    {FLAGS_PACKAGE, "--image", NULL, "NAME[=FLAGS]", "bind it to an image: channels_last,srgb_model",
     parse_image, ALL_FIELDS},
    {FLAGS_PACKAGE, "--portable", NULL, NULL, "use no device: keep only the graph and the options", NULL,
     FIELD(portable)},
    {FLAGS_PACKAGE, "--just-in-time", NULL, NULL, "let dimensions stay open, and allow other shapes", NULL,
     FIELD(just_in_time)},
    {FLAGS_PACKAGE, "--glsl", NULL, NULL, "write a GLSL function, and its weights in a .bin", NULL,
     FIELD(glsl)},
    {FLAGS_PACKAGE, "--name", NULL, "NAME", "of that function (default: network)", parse_text,
     FIELD(function_name)},
    {FLAGS_PACKAGE, "--matrix-shape", NULL, "MxNxK[,SUBGROUP]", "its matrix unit (default: the device's)",
     parse_matrix, FIELD(matrix)},
    {FLAGS_DOCTOR, "--output", "-o", "FILE", "the report (default: named after the GPU)", parse_text,
     FIELD(output_file)},
    {FLAGS_DOCTOR, "--device", NULL, "N", "a number from \"tenon devices\" (default: 0)", parse_index,
     FIELD(device)},
    {FLAGS_DOCTOR, "--validate", NULL, NULL, "turn on Vulkan's validation layer", NULL, FIELD(validate)},
    {FLAGS_QUANTIZE, "--output", "-o", "FILE", "the ONNX file to write", parse_text, FIELD(output_file)},
    {FLAGS_QUANTIZE, "--weight-bits", NULL, "4|8", "round the weights alone, which needs no samples",
     parse_count, FIELD(weight_bits)},
    {FLAGS_QUANTIZE, "--min-max", NULL, NULL, "keep each value's whole range, and clip no extremes", NULL,
     FIELD(min_max)},
    {FLAGS_QUANTIZE, "--symmetric", NULL, NULL, "give activations the zero point 0", NULL, FIELD(symmetric)},
    {FLAGS_GENERATE, "--ids", NULL, "ID[,ID]", "the prompt", parse_integers, FIELD(generate.ids)},
    {FLAGS_GENERATE, "--input", "-i", "[NAME=]FILE", "a file for an input of the encoder", parse_word,
     FIELD(inputs)},
    {FLAGS_GENERATE, "--max-tokens", NULL, "N", "the most new ids (default: 64)", parse_count,
     FIELD(generate.max_tokens)},
    {FLAGS_GENERATE, "--stop-ids", NULL, "ID[,ID]", "end after one of these (default: the model's)",
     parse_integers, FIELD(generate.stop_ids)},
    {FLAGS_GENERATE, "--no-stop", NULL, NULL, "go on after those too", NULL, FIELD(generate.no_stop)},
    {FLAGS_GENERATE, "--capacity", NULL, "N", "ids in the cache (default: just enough)", parse_count,
     FIELD(generate.capacity)},
    {FLAGS_GENERATE, "--greedy", NULL, NULL, "take the best token, and draw none", NULL,
     FIELD(generate.greedy)},
    {FLAGS_GENERATE, "--temperature", NULL, "X", "(default: 1)", parse_positive, FIELD(generate.temperature)},
    {FLAGS_GENERATE, "--top-k", NULL, "K", "draw among the K best", parse_count, FIELD(generate.top_k)},
    {FLAGS_GENERATE, "--top-p", NULL, "P", "and among the best whose shares come to P", parse_positive,
     FIELD(generate.top_p)},
    {FLAGS_GENERATE, "--repetition-penalty", NULL, "X", "lower the scores of ids that the text has",
     parse_positive, FIELD(generate.repetition_penalty)},
    {FLAGS_GENERATE, "--seed", NULL, "N", "to repeat the draws", parse_count, FIELD(seed)},
    {FLAGS_CHECK, "--outputs-only", NULL, NULL, "don't look for the cause of a difference", NULL,
     FIELD(outputs_only)},
    {FLAGS_BENCH, "--runs", NULL, "N", "time N runs (default: half a second's worth)", parse_count,
     FIELD(runs)},
    {FLAGS_BENCH, "--profile", NULL, NULL, "time each step, against the roofline", NULL, FIELD(profile)},
    {FLAGS_BENCH, "--trace", NULL, "FILE", "also write the profile as a trace for Perfetto", parse_text,
     FIELD(trace)},
    {FLAGS_BENCH, "--peaks", NULL, "B,G[,M]", "the roofline: GB/s, then TFLOP/s of gpu and matrix",
     parse_peaks, FIELD(peaks)},
    {FLAGS_BENCH, "--matrix", NULL, NULL, "time one or more models on each set of units and precision", NULL,
     FIELD(as_sweep)},
    {FLAGS_EXPLAIN, "--layers", NULL, NULL, "list the layers, with their times on each unit", NULL,
     FIELD(layers)},
    {FLAGS_EXPLAIN, "--html", NULL, "FILE", "write a page with the graph and a timeline", parse_text,
     FIELD(html)},
    {FLAGS_EXPLAIN, "--passes", NULL, NULL, "print the graph after each pass, on standard error", NULL,
     FIELD(passes)},
    {FLAGS_INPUT, "--input", "-i", "[NAME=]FILE", "a .npy, .npz, .pb or image file, or a number", parse_word,
     FIELD(inputs)},
    {FLAGS_INPUT, "--convert", NULL, NULL, "round any numbers to a float input's type, not only fp64", NULL,
     FIELD(convert)},
    {FLAGS_INPUT, "--preset", NULL, "imagenet", "resize, crop and normalise images as for ImageNet",
     parse_preset, FIELD(image.imagenet)},
    {FLAGS_INPUT, "--resize", NULL, "N|WxH", "resize an image, or its shorter side to N", parse_resize,
     FIELD(image.resize)},
    {FLAGS_INPUT, "--filter", NULL, "bilinear|bicubic", "for --resize (default: bilinear)", parse_filter,
     FIELD(image.filter)},
    {FLAGS_INPUT, "--letterbox", NULL, NULL, "resize keeping proportions, and fill the rest grey", NULL,
     FIELD(image.letterbox)},
    {FLAGS_INPUT, "--crop", NULL, "N|WxH", "then keep this much of its middle", parse_crop,
     FIELD(image.crop)},
    {FLAGS_INPUT, "--white", NULL, "X", "then scale pixels from 0 to X (default: 1)", parse_positive,
     FIELD(image.white)},
    {FLAGS_INPUT, "--mean", NULL, "R[,G,B]", "then subtract this", parse_mean, FIELD(image.mean)},
    {FLAGS_INPUT, "--std", NULL, "R[,G,B]", "then divide by this, which is above 0", parse_deviation,
     FIELD(image.deviation)},
    {FLAGS_INPUT, "--bgr", NULL, NULL, "put blue first, in --mean and --std too", NULL, FIELD(image.bgr)},
    {FLAGS_INPUT, "--seed", NULL, "N", "for generated inputs and random operators", parse_count, FIELD(seed)},
    {FLAGS_TARGET, "--units", NULL, "LIST", "any of cpu,gpu,matrix,npu, or all (the default)", parse_units,
     ALL_FIELDS},
    {FLAGS_TARGET, "--precision", NULL, "model|fp32|fp16|int8", "(default: the model's own)", parse_precision,
     ALL_FIELDS},
    {FLAGS_TARGET, "--shape", NULL, "NAME=1x3x8x8", "an input's shape", parse_shape, ALL_FIELDS},
    {FLAGS_TARGET, "--dim", NULL, "NAME=1[,4,8]",
     "the sizes of an open dimension; or a range, as in h=540..1080", parse_dim, ALL_FIELDS},
    {FLAGS_TARGET, "--device", NULL, "N", "a number from \"tenon devices\" (default: 0)", parse_index,
     FIELD(device)},
    {FLAGS_COMPILE, "--samples", NULL, "DIR", "typical inputs, to calibrate fp16 or int8 on", parse_text,
     FIELD(samples)},
    {FLAGS_COMPILE, "--tolerance", NULL, "X", "the largest error allowed, over the largest output",
     parse_positive, FIELD(tolerance)},
    {FLAGS_COMPILE, "--keep-fp32", NULL, "LAYER[,LAYER]", "layers that keep fp32 whatever the precision",
     parse_words, FIELD(fp32_layers)},
    {FLAGS_COMPILE, "--pin", NULL, "LAYERS=UNIT", "put a layer, or a pattern such as conv*, on a unit",
     parse_word, FIELD(pins)},
    {FLAGS_COMPILE, "--placement", NULL, "HOW", "auto (the default), measure or estimate", parse_text,
     FIELD(placement)},
    {FLAGS_COMPILE, "--budget", NULL, "MS", "the time that placement may spend measuring", parse_count,
     FIELD(budget_ms)},
    {FLAGS_COMPILE, "--plugin", NULL, "FILE", "a shared library that provides the npu unit", parse_text,
     FIELD(plugin)},
    {FLAGS_COMPILE, "--plugin-options", NULL, "TEXT", "for that library, such as device=CPU", parse_text,
     FIELD(plugin_options)},
    {FLAGS_COMPILE, "--tune", NULL, NULL, "time each kernel's variants, and cache the fastest", NULL,
     FIELD(tune)},
    {FLAGS_COMPILE, "--threads", NULL, "N", "host threads (default: one for each core)", parse_count,
     FIELD(threads)},
    {FLAGS_COMPILE, "--no-fusion", NULL, NULL, "give every value a step of its own", NULL, FIELD(no_fusion)},
    {FLAGS_COMPILE, "--validate", NULL, NULL, "turn on Vulkan's validation layer", NULL, FIELD(validate)},
    {FLAGS_MODEL, "--trusted", NULL, NULL, "use a package's compiled code, as you would a library", NULL,
     FIELD(trusted)},
    {FLAGS_MODEL, "--untrusted", NULL, NULL, "overrule --trusted", NULL, FIELD(untrusted)},
    {FLAGS_MODEL, "--limit", NULL, "NAME=N", "raise or lower a limit, as in nodes=5000 or host_bytes=2G",
     parse_limit, FIELD(limits)},
    {FLAGS_GENERAL, "--json", NULL, NULL, "print the result as JSON", NULL, FIELD(json)},
};

static bool takes(const command *chosen, const flag *one) {
  return one->group & (chosen->flag_groups | (chosen->operand ? FLAGS_MODEL : 0));
}

static const flag *find_flag(const command *chosen, const char *name) {
  for (const flag *each = flags; each < flags + COUNT_OF(flags); each++) {
    bool named = strcmp(name, each->name) == 0 || (each->short_name && strcmp(name, each->short_name) == 0);
    if (named && takes(chosen, each)) return each;
  }
  quit(EXIT_BAD_INPUT, "\"%s\" has no flag %s. See \"tenon %s --help\".", chosen->name, name, chosen->name);
}

// Takes "--flag", "--flag value" or "--flag=value" from the words, and moves `at` to the last that it used.
static const flag *parse_flag(const command *chosen, char **words, int word_count, int *at, options *given) {
  const char *word = words[*at], *equals = strchr(word, '=');
  const flag *found = find_flag(chosen, text_of("%.*s", (int)strcspn(word, "="), word));
  void *field = (char *)given + found->field;
  if (!found->parse) {
    if (equals) quit(EXIT_BAD_INPUT, "%s takes no value", found->name);
    *(bool *)field = true;
    return found;
  }
  const char *usage = text_of("%s %s: %s", found->name, found->value_name, found->help);
  if (!equals && ++*at == word_count) quit(EXIT_BAD_INPUT, "%s needs a value. Give %s.", word, usage);
  const char *value = equals ? equals + 1 : words[*at];
  if (!found->parse(value, field))
    quit(EXIT_BAD_INPUT, "%s can't be \"%s\". Give %s.", found->name, value, usage);
  return found;
}

options parse_options(const command *chosen, char **words, int word_count) {
  options given = {.limits.struct_size = sizeof given.limits};
  bool flags_ended = false, listing_inputs = false;
  for (int at = 0; at < word_count; at++) {
    const char *word = words[at];
    if (!flags_ended && strcmp(word, "--") == 0)
      flags_ended = true;
    else if (!flags_ended && word[0] == '-')
      listing_inputs = parse_flag(chosen, words, word_count, &at, &given)->field == FIELD(inputs);
    else if (chosen->operand && !given.model)
      given.model = word;
    else if (listing_inputs)
      parse_word(word, &given.inputs);
    else if (chosen->flag_groups & FLAGS_BENCH)
      parse_word(word, &given.more_models);
    else
      quit(EXIT_BAD_INPUT, "\"%s\" was not expected here. See \"tenon %s --help\".", word, chosen->name);
  }
  if (chosen->operand && !given.model)
    quit(EXIT_BAD_INPUT, "\"%s\" needs a model: tenon %s %s", chosen->name, chosen->name, chosen->operand);
  if (given.tolerance && !given.samples && !(chosen->flag_groups & FLAGS_CHECK))
    quit(EXIT_BAD_INPUT, "--tolerance is measured on samples. Give --samples DIR too.");
  return given;
}

bool next_flag(const command *chosen, size_t *at, flag_help *found) {
  while (*at < COUNT_OF(flags) && !takes(chosen, &flags[*at])) ++*at;
  if (*at >= COUNT_OF(flags)) return false;
  const flag *one = &flags[(*at)++];
  *found = (flag_help){one->name, one->short_name, one->value_name, one->help};
  return true;
}

void print_command_help(const command *chosen) {
  printf("Usage: tenon %s %s%s[FLAGS]\n\n%s.\n%s", chosen->name, chosen->operand ? chosen->operand : "",
         chosen->operand ? " " : "", chosen->summary, chosen->details);
  unsigned group = 0;
  for (const flag *each = flags; each < flags + COUNT_OF(flags); each++) {
    if (!takes(chosen, each)) continue;
    if (each->group != group) putchar('\n');
    group = each->group;
    const char *names = listed(each->short_name ? each->short_name : "", each->name);
    const char *usage = text_of("%s %s", names, each->value_name ? each->value_name : "");
    printf(strlen(usage) > 26 ? "  %s\n%29s%s\n" : "  %-26s%1s%s\n", usage, "", each->help);
  }
}
