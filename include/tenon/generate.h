// Generating tokens from a decoder, with its cache and its sampling on the device.
//
//   tn_generator_create(device, TN_DESC(tn_generator_desc, .path = "SmolLM2"), &generator);
//   tn_generation_create(generator, &text);
//   status = tn_generate(text, TN_DESC(tn_generate_desc, .ids = prompt, .id_count = 3, .max_tokens = 20));
#ifndef TENON_GENERATE_H
#define TENON_GENERATE_H

#include <tenon/limits.h>
#include <tenon/queue.h>
#include <tenon/run.h>
#include <tenon/state.h>

#ifdef __cplusplus
extern "C" {
#endif

// A compiled decoder. Threads may share it.
typedef struct tn_generator tn_generator;
// One text: its ids and its cache. It keeps its generator alive, and one thread uses it at a time.
typedef struct tn_generation tn_generation;

typedef struct tn_generator_desc {
  size_t struct_size;
  // A model's folder, or its decoder's ONNX file. The encoder and the configuration are found beside that.
  const char *path;
  const tn_limits *limits; // for those files; may be NULL
  // In place of `path`: a loaded ONNX model that takes a past and gives a present, and its encoder if it
  // takes "encoder_hidden_states".
  tn_graph *decoder, *encoder;
  // The most tokens in a text, from 8 on; 0 means 2048. It is lowered to what a configuration allows.
  int64_t capacity;
  const tn_state_pair *pairs; // if there are none, they are found as in tn_graph_with_state
  size_t pair_count;
  // May be NULL. Its `dims` give the sizes that a cache leaves open, other than its batch and its length. It
  // may have no shapes, profiles, images or samples.
  const tn_compile_desc *compile;
} tn_generator_desc;

TN_API tn_status tn_generator_create(tn_device *device, const tn_generator_desc *desc,
                                     tn_generator **generator);
TN_API void tn_generator_retain(tn_generator *generator);
TN_API void tn_generator_release(tn_generator *generator);

typedef struct tn_generator_info {
  const char *folder; // with a separator at its end; NULL if it was given graphs
  tn_graph *encoder;  // or NULL
  // From the configuration: the ids that end a text, and the one with which an encoder's decoder starts.
  const int32_t *stop_ids;
  size_t stop_id_count;
  int32_t start_id;
} tn_generator_info;

TN_API const tn_generator_info *tn_generator_get_info(const tn_generator *generator);

TN_API tn_status tn_generation_create(tn_generator *generator, tn_generation **generation);
TN_API void tn_generation_retain(tn_generation *generation);
TN_API void tn_generation_release(tn_generation *generation);

// Runs the encoder on one item, and empties the text. A generator that has an encoder needs this first.
TN_API tn_status tn_generation_listen(tn_generation *generation, const tn_run_desc *inputs);
// Keeps only the first ids. The cache keeps its part for those.
TN_API tn_status tn_generation_truncate(tn_generation *generation, size_t count);

// Called on the thread of tn_generate, while later tokens are being computed. It returns true to go on, and
// must not use the generation.
typedef bool (*tn_token_fn)(void *user, int32_t id);

typedef struct tn_generate_desc {
  size_t struct_size;
  const int32_t *ids; // added to the text first, which must not stay empty
  size_t id_count;
  size_t max_tokens;       // 0 only reads the ids, and prepares tn_generation_pass
  const int32_t *stop_ids; // one of these is the last that is added
  size_t stop_id_count;
  // These apply in this order. 0 turns each off.
  double repetition_penalty; // divides the positive scores of the ids in the text, and multiplies the others
  double temperature;        // without one, the best id is taken
  int64_t top_k;
  double top_p;
  uint64_t seed; // 0 draws anew
  tn_token_fn on_token;
  void *user;
} tn_generate_desc;

// An id out of range is TN_ERROR_ARGUMENT, and ids that don't fit are TN_ERROR_LIMIT; then nothing has
// changed. Filling the text before `max_tokens` or a stop is TN_ERROR_LIMIT too. After that or any other
// failure, the text has the ids that were given and made, and can go on.
TN_API tn_status tn_generate(tn_generation *generation, const tn_generate_desc *desc);

typedef struct tn_generation_info {
  const int32_t *ids; // all of the text
  size_t id_count, capacity;
  tn_units units;
  uint64_t weight_bytes, cache_bytes, heap_bytes;
  // Of the last tn_generate.
  size_t new_count;
  double compile_ms, prompt_ms, decode_ms; // the prompt's time includes the first new token's
  uint64_t compiles_while_decoding;
} tn_generation_info;

TN_API const tn_generation_info *tn_generation_get_info(const tn_generation *generation);

// Sets the pipeline, the arguments and the heap of the pass that adds one token, with the sampling of the
// last tn_generate. Submit or encode it any number of times, in whole or in parts; once those have finished,
// call tn_generation_collect before any other function. It is TN_ERROR_UNSUPPORTED on the cpu unit.
TN_API tn_status tn_generation_pass(tn_generation *generation, tn_submit_desc *pass);
// Adds those passes' tokens to the text. After TN_ERROR_RANGE they are dropped and the layer is widened: call
// tn_generate with no tokens, and take the pass again.
TN_API tn_status tn_generation_collect(tn_generation *generation);

#ifdef __cplusplus
}
#endif

#endif
