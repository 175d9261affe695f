// Reads a prompt into the cache, and then queues one pass for each token.
#include "generation/generation.h"

#include "base/interrupt.h"
#include "base/number.h"
#include "frontend/onnx/growth/growth.h"
#include "runtime/execute/arguments.h"
#include "runtime/execute/sequence.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_REPAIRS 16

ENDS_WITH(tn_generate_desc, user);

static const decoder *decoder_of(const tn_generation *self) { return self->generator->decoder; }

static tn_status set_length(tn_generation *self, size_t length) {
  return generation_set(self, STEP_LENGTH, SCALAR_SHAPE, &(int64_t){(int64_t)length});
}

// Compiles the pass if it is new.
static tn_status prepare_pass(tn_generation *self, int64_t count, bool is_first) {
  double start = clock_seconds();
  TRY(generation_bind(self, STEP_CHUNK, SHAPE(count)));
  TRY(generation_bind(self, STEP_IS_FIRST, SHAPE(is_first)));
  TRY(tn_arguments_prepare(self->arguments));
  self->info.compile_ms += (clock_seconds() - start) * 1e3;
  uint64_t bytes = tn_arguments_heap_size(self->arguments);
  if (self->heap && tn_heap_size(self->heap) >= bytes) return TN_OK;
  tn_heap_release(self->heap);
  self->info.heap_bytes = bytes;
  return tn_heap_create(self->generator->device, bytes, &self->heap);
}

static tn_status run_pass(tn_generation *self, int64_t start, int64_t count, bool is_first) {
  tn_sequence *pass;
  TRY(prepare_pass(self, count, is_first));
  TRY(tn_sequence_create(self->generator->device, &pass));
  tn_sequence_upload(pass, self->tensors[STEP_LENGTH], &start, sizeof start);
  tn_status status =
      tn_sequence_evaluate(tn_sequence_pass(pass, self->generator->pipeline, self->arguments, self->heap));
  tn_sequence_release(pass);
  return status;
}

// Reading an id again writes the same into a cache, so a pass may start earlier to fill one of the few sizes.
static int64_t chunk_size(const tn_generation *self, int64_t left, bool is_first) {
  static const int64_t sizes[] = {4, 16, 64, 256, 512};
  const decoder *d = decoder_of(self);
  int64_t most = min_i64(d->is_recurrent ? left : (int64_t)self->info.id_count,
                         d->capacity - ONNX_SHORT_PAST - 1),
          size = 1;
  while (is_first && 2 * size <= most) size *= 2;
  for (size_t i = 0; !d->reads_one_id && i < COUNT_OF(sizes) && size < left && sizes[i] <= most; i++)
    size = sizes[i];
  return size;
}

static tn_status clear_cache(tn_generation *self) {
  const decoder *d = decoder_of(self);
  for (const decoder_input *input = d->inputs; input < d->inputs + d->model->info.input_count; input++)
    if (input->role >= ROLE_CACHE)
      TRY(generation_set(self, input->binding, &d->step->ports[input->binding].shape, NULL));
  self->cached = 0;
  self->is_spoilt = self->has_made_first = false;
  return TN_OK;
}

static tn_status set_ids(tn_generation *self) {
  const decoder *d = decoder_of(self);
  memset(self->ids + self->info.id_count, 0,
         ((size_t)d->capacity + 1 - self->info.id_count) * sizeof *self->ids);
  return generation_set(self, STEP_IDS, SHAPE(d->capacity + 1), self->ids);
}

// Leaves all of the text but its last id in the cache.
static tn_status read_prompt(tn_generation *self) {
  const decoder *d = decoder_of(self);
  size_t wanted = self->info.id_count - 1;
  if (self->is_spoilt || (d->is_recurrent && self->cached > wanted)) TRY(clear_cache(self));
  if (self->cached > wanted) self->cached = wanted;
  TRY(set_ids(self));
  for (;;) {
    bool is_first = d->has_branch && !self->cached && (wanted || (d->needs_encoder && !self->has_made_first));
    if (!is_first && self->cached == wanted) break;
    int64_t count = chunk_size(self, (int64_t)(wanted - self->cached), is_first);
    TRY(interrupt_check());
    int64_t start = min_i64((int64_t)self->cached, (int64_t)self->info.id_count - count);
    TRY(run_pass(self, start, count, is_first));
    self->has_made_first |= is_first;
    self->cached = (size_t)min_i64(start + count, (int64_t)wanted);
    // A pass of one id has put its own choice in the place of the next.
    if (count == 1) TRY(set_ids(self));
  }
  TRY(set_length(self, wanted));
  return prepare_pass(self, 1, false);
}

// A draw belongs to its place in the text, so a seed gives the same text however it is cut into calls.
static tn_status set_draws(tn_generation *self, uint64_t seed) {
  int64_t count = decoder_of(self)->capacity + 1;
  float *draws = malloc((size_t)count * sizeof *draws);
  if (!draws) return fail(TN_ERROR_MEMORY, "the host has no memory left for a text");
  if (!seed) seed = device_choose_seed(self->base.device, 0);
  for (int64_t i = 0; i < count; i++)
    draws[i] = (float)(hash_bytes((hash128){0}, (uint64_t[]){seed, (uint64_t)i}, 2 * sizeof seed).low >> 40) *
               0x1p-24f;
  tn_status status = generation_set(self, STEP_DRAWS, SHAPE(count), draws);
  free(draws);
  return status;
}

static tn_status set_sampling(tn_generation *self, const tn_generate_desc *desc) {
  bool draws = (float)desc->temperature > 0;
  float settings[] = {desc->repetition_penalty == 1 ? 0 : (float)desc->repetition_penalty,
                      (float)desc->temperature, draws ? (float)desc->top_k : 0,
                      draws && desc->top_p < 1 ? (float)desc->top_p : 0};
  for (size_t i = 0; i < COUNT_OF(settings); i++)
    TRY(generation_set(self, STEP_PENALTY + i, SHAPE(settings[i] > 0), &settings[i]));
  return draws ? set_draws(self, desc->seed)
               : generation_bind(self, STEP_DRAWS, SHAPE(decoder_of(self)->capacity + 1));
}

// Passes in flight, each of which brings its token to the host. The caller's thread starts and finishes them,
// since on a busy host it takes longer to wake another than to make a token.
typedef struct token_queue {
  script *steps[TOKENS_AHEAD];
  playback *flying[TOKENS_AHEAD];
  int32_t tokens[TOKENS_AHEAD];
  uint64_t depth, started, taken;
} token_queue;

static tn_status open_queue(tn_generation *self, token_queue *q) {
  tn_device *device = self->generator->device;
  // On the host, or with a state that can't go back, a pass too many would cost more than the wait.
  q->depth = device->vulkan && !decoder_of(self)->is_recurrent ? TOKENS_AHEAD : 1;
  for (size_t i = 0; i < q->depth; i++) {
    tn_sequence *step;
    TRY(tn_sequence_create(device, &step));
    tn_sequence_pass(step, self->generator->pipeline, self->arguments, self->heap);
    tn_sequence_download(step, &q->tokens[i], self->tensors[generation_input_count(self)], sizeof *q->tokens);
    tn_status status = sequence_script(step, &q->steps[i]);
    tn_sequence_release(step);
    TRY(status);
  }
  return TN_OK;
}

static tn_status next_token(token_queue *q, uint64_t most, int32_t *token) {
  TRY(interrupt_check());
  for (; q->started < most && q->started < q->taken + q->depth; q->started++)
    TRY(playback_start(q->steps[q->started % q->depth], &q->flying[q->started % q->depth]));
  size_t slot = q->taken++ % q->depth;
  TRY(playback_finish(q->flying[slot]));
  *token = q->tokens[slot];
  return TN_OK;
}

static void close_queue(tn_generation *self, token_queue *q, tn_status status) {
  phrase message = {""};
  phrase_add(&message, "", tn_last_error(), "");
  for (; q->taken < q->started; q->taken++)
    self->is_spoilt |= playback_finish(q->flying[q->taken % q->depth]) != TN_OK;
  if (status != TN_OK) fail(status, "%s", message.chars);
  for (size_t i = 0; i < TOKENS_AHEAD; i++) object_release(q->steps[i]);
}

typedef struct request {
  tn_generate_desc desc;
  double start, first_token; // by the clock
  bool has_stopped;
} request;

static void take_token(tn_generation *self, request *r, int32_t id) {
  self->cached = self->info.id_count;
  self->ids[self->info.id_count++] = id;
  if (!self->info.new_count++) r->first_token = clock_seconds();
  for (size_t i = 0; i < r->desc.stop_id_count; i++) r->has_stopped |= id == r->desc.stop_ids[i];
  if (r->desc.on_token && !r->desc.on_token(r->desc.user, id)) r->has_stopped = true;
}

static tn_status decode(tn_generation *self, request *r) {
  tn_generation_info *info = &self->info;
  uint64_t left = r->desc.max_tokens - info->new_count, room = info->capacity - info->id_count;
  uint64_t most = left < room ? left : room, plans = self->generator->device->specialisations;
  token_queue q = {0};
  tn_status status = most ? open_queue(self, &q) : TN_OK;
  while (status == TN_OK && q.taken < most && !r->has_stopped) {
    int32_t token = 0;
    status = next_token(&q, most, &token);
    if (status == TN_OK) take_token(self, r, token);
  }
  close_queue(self, &q, status);
  info->compiles_while_decoding += self->generator->device->specialisations - plans;
  return status;
}

static tn_status check_request(const tn_generation *self, const tn_generate_desc *desc) {
  if ((desc->id_count && !desc->ids) || (desc->stop_id_count && !desc->stop_ids))
    return fail(TN_ERROR_ARGUMENT, "a list of ids is NULL, but its count is not 0");
  if (!isfinite((float)desc->temperature) || desc->temperature < 0 ||
      !isfinite((float)desc->repetition_penalty) || desc->repetition_penalty < 0 || desc->top_k < 0 ||
      !(desc->top_p >= 0 && desc->top_p <= 1))
    return fail(TN_ERROR_ARGUMENT,
                "the temperature, the penalty and top_k can't be negative, and top_p is from 0 to 1");
  if (decoder_of(self)->needs_encoder && !self->has_listened)
    return fail(TN_ERROR_ARGUMENT, "the encoder has not run. Give it its input first.");
  if (!desc->id_count && !self->info.id_count)
    return fail(TN_ERROR_ARGUMENT, "the text is empty. Give at least one id.");
  if (desc->id_count > self->info.capacity - self->info.id_count)
    return fail(TN_ERROR_LIMIT,
                "%zu more ids don't fit a text that has %zu of %zu. Shorten it, or raise the capacity.",
                desc->id_count, self->info.id_count, self->info.capacity);
  return TN_OK;
}

// The pass that adds a token comes first, since only that tells how many ids there are.
static tn_status add_ids(tn_generation *self, const tn_generate_desc *desc) {
  TRY(set_sampling(self, desc));
  TRY(generation_bind(self, STEP_IDS, SHAPE(decoder_of(self)->capacity + 1)));
  TRY(generation_bind(self, STEP_LENGTH, SCALAR_SHAPE));
  TRY(prepare_pass(self, 1, false));
  self->info.units = self->arguments->chosen->units;
  self->info.weight_bytes = self->arguments->chosen->weight_bytes;
  int64_t vocabulary = decoder_of(self)->vocabulary;
  for (size_t i = 0; i < desc->id_count; i++)
    if (desc->ids[i] < 0 || desc->ids[i] >= vocabulary)
      return fail(TN_ERROR_ARGUMENT, "the id %" PRId32 " is out of range: the model has 0 to %" PRId64,
                  desc->ids[i], vocabulary - 1);
  for (size_t i = 0; i < desc->id_count; i++) self->ids[self->info.id_count++] = desc->ids[i];
  return TN_OK;
}

static tn_status extend(tn_generation *self, request *r) {
  tn_status status = TN_ERROR_RANGE;
  for (int repairs = 0; status == TN_ERROR_RANGE && repairs <= MOST_REPAIRS; repairs++) {
    if (repairs) TRY(tn_pipeline_repair(self->generator->pipeline));
    status = read_prompt(self);
    if (status == TN_OK) status = decode(self, r);
    self->is_spoilt |= status != TN_OK;
  }
  return status;
}

tn_status tn_generate(tn_generation *generation, const tn_generate_desc *desc) {
  request r = {.start = clock_seconds()};
  TRY(object_check(generation, "generation"));
  TRY(DESC_READ(tn_generate_desc, desc, &r.desc));
  TRY(check_request(generation, &r.desc));
  tn_generation_info *info = &generation->info;
  info->new_count = info->compiles_while_decoding = 0;
  info->compile_ms = 0;
  generation->is_ready = false;
  TRY(add_ids(generation, &r.desc));
  tn_status status = extend(generation, &r);
  double end = clock_seconds(), turn = info->new_count ? r.first_token : end;
  info->prompt_ms = fmax((turn - r.start) * 1e3 - info->compile_ms, 0);
  info->decode_ms = (end - turn) * 1e3;
  TRY(status);
  generation->is_ready = true;
  if (r.has_stopped || info->new_count == r.desc.max_tokens) return TN_OK;
  return fail(TN_ERROR_LIMIT, "the text is full at %zu ids. Shorten it, or raise the capacity.",
              info->capacity);
}

tn_status tn_generation_pass(tn_generation *generation, tn_submit_desc *pass) {
  TRY(object_check(generation, "generation"));
  if (!pass) return fail(TN_ERROR_ARGUMENT, "the description that takes the pass is NULL");
  if (!generation->generator->device->vulkan)
    return fail(TN_ERROR_UNSUPPORTED, "the generator is on the cpu unit, which has no pass to encode");
  if (!generation->is_ready)
    return fail(TN_ERROR_ARGUMENT, "the text has no pass yet. Call tn_generate first.");
  // Passes that were queued ahead may have gone on past the text.
  TRY(read_prompt(generation));
  pass->pipeline = generation->generator->pipeline;
  pass->arguments = generation->arguments;
  pass->heap = generation->heap;
  return TN_OK;
}

tn_status tn_generation_collect(tn_generation *generation) {
  TRY(object_check(generation, "generation"));
  if (!generation->is_ready)
    return fail(TN_ERROR_ARGUMENT, "the text has no pass yet. Call tn_generate first.");
  tn_generation_info *info = &generation->info;
  int64_t length;
  TRY(tn_tensor_read(generation->tensors[STEP_LENGTH], NULL, &length, sizeof length));
  bool is_full = length >= (int64_t)info->capacity;
  tn_status status = tn_arguments_check_fault(generation->arguments);
  generation->is_spoilt |= status != TN_OK || is_full;
  generation->is_ready = !generation->is_spoilt;
  if (status == TN_ERROR_RANGE) TRY(tn_pipeline_repair(generation->generator->pipeline));
  if (!is_full || status == TN_ERROR_RANGE) TRY(status);
  TRY(tn_tensor_read(generation->tensors[STEP_IDS], NULL, generation->ids,
                     (info->capacity + 1) * sizeof *generation->ids));
  size_t count = is_full ? info->capacity : (size_t)length + 1;
  info->new_count = count - info->id_count;
  info->id_count = count;
  generation->cached = count - 1;
  return is_full
             ? fail(TN_ERROR_LIMIT, "the text is full at %zu ids. Shorten it, or raise the capacity.", count)
             : TN_OK;
}
