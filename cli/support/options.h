// The command line: commands, their flags, and the help that describes both.
#pragma once

#include "support/preprocess.h"

#include <tenon/image.h>
#include <tenon/limits.h>

// A command takes the flags of the groups that it names.
typedef enum flag_group {
  FLAGS_GENERAL = 1,
  FLAGS_COMPILE = 2,
  FLAGS_INPUT = 4,
  FLAGS_RUN = 8,
  FLAGS_CHECK = 16,
  FLAGS_BENCH = 32,
  FLAGS_EXPLAIN = 64,
  FLAGS_TARGET = 128,
  FLAGS_PACKAGE = 1 << 12,
  FLAGS_MODEL = 1 << 13,
  FLAGS_GENERATE = 1 << 14,
  FLAGS_VIDEO = 1 << 15,
  FLAGS_DOCTOR = 1 << 17,
  FLAGS_QUANTIZE = 1 << 20,
} flag_group;

// What a device can do at best.
typedef struct peaks {
  double gbytes_per_s, gpu_tflops, matrix_tflops;
} peaks;

// What a shader's function assumes of the matrix unit.
typedef struct matrix_unit {
  bool is_given;
  uint32_t shape[3], subgroup_size;
} matrix_unit;

typedef struct word_list {
  const char **words;
  size_t count;
} word_list;

void add_word(word_list *list, const char *word);

typedef struct integer_list {
  const int64_t *items;
  size_t count;
} integer_list;

typedef struct generate_options {
  integer_list ids, stop_ids;
  int64_t max_tokens, capacity, top_k;
  double temperature, top_p, repetition_penalty;
  bool greedy, no_stop;
} generate_options;

// Zero is each flag's default. All that it points to is kept memory.
typedef struct options {
  const char *model;
  bool json, trusted, untrusted;
  tn_limits limits;
  // Set by package_adopt.
  tn_package *package;
  double package_ms;
  bool has_own_shapes;

  tn_units units;
  bool has_units, has_precision;
  tn_precision precision;
  int64_t device, threads;
  tn_input_shape *shapes;
  size_t shape_count;
  tn_dim *dims;
  size_t dim_count;
  tn_dim_range *ranges; // each is among `dims` too, with its two ends
  size_t range_count;
  word_list fp32_layers;
  bool no_fusion, tune, validate;
  const char *placement, *plugin, *plugin_options;
  int64_t budget_ms;
  word_list pins;

  word_list inputs;
  word_list named_tensors; // the inputs of a folder of test data
  bool convert;
  preprocess_options image;
  int64_t seed;

  const char *output_folder, *labels;
  int64_t top, batch;
  uint64_t memory_budget;
  const char *format;
  int64_t depth, overlap;
  image_size blend;
  channel_numbers levels; // of black and white in an output

  const char *codec, *colour_matrix;
  int64_t rate;
  double cut;
  word_list states;

  double tolerance;
  bool outputs_only;

  int64_t runs;
  bool profile;
  const char *trace;
  peaks peaks;
  bool as_sweep;
  word_list more_models;

  bool passes, layers;
  const char *html;

  const char *samples;
  bool min_max, symmetric;
  int64_t weight_bits;

  generate_options generate;

  const char *output_file, *function_name;
  bool portable, just_in_time, glsl;
  word_list descriptions;
  tn_image_binding *images;
  size_t image_count;
  matrix_unit matrix;
} options;

typedef struct command {
  const char *name, *operand, *summary, *details; // `operand` is NULL if it takes no model
  unsigned flag_groups;
  exit_status (*run)(const options *given);
} command;

// `words` follow the command's name.
options parse_options(const command *chosen, char **words, int word_count);
// As --precision takes it.
const char *precision_name(tn_precision precision);

typedef struct flag_help {
  const char *name, *short_name, *value_name, *help; // the second and third may be NULL
} flag_help;

// Goes through a command's flags, from an `at` of 0. False after the last.
bool next_flag(const command *chosen, size_t *at, flag_help *found);
void print_command_help(const command *chosen);

// NULL if none has the name, or that is NULL.
const tn_dim_range *find_range(const tn_dim_range *ranges, size_t count, const char *name);
void add_range(options *given, tn_dim_range range);
