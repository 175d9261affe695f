#include "commands/commands.h"
#include "support/job.h"
#include "support/steering.h"

#include <inttypes.h>
#include <string.h>

#define USUAL_TOKENS 64
#define LEAST_CAPACITY 8

static const int32_t *as_ids(integer_list given) {
  int32_t *ids = keep(given.count, sizeof *ids);
  for (size_t i = 0; i < given.count; i++) {
    if (given.items[i] > INT32_MAX)
      quit(EXIT_BAD_INPUT, "the id %" PRId64 " is out of range", given.items[i]);
    ids[i] = (int32_t)given.items[i];
  }
  return ids;
}

static void check_flags(const options *given) {
  const generate_options *own = &given->generate;
  if (!own->ids.count && !given->inputs.count)
    quit(EXIT_BAD_INPUT,
         "generate needs a prompt. Give --ids 5,17,3. For text, use \"python -m tenon.chat\".");
  if (own->greedy && (own->temperature || own->top_k || own->top_p))
    quit(EXIT_BAD_INPUT, "--greedy takes the best token, so leave out --temperature, --top-k and --top-p.");
  if (given->package || given->samples || given->shape_count)
    quit(EXIT_BAD_INPUT, "generate takes an ONNX model or its folder, with no --samples or --shape.");
}

static size_t most_tokens(const options *given) {
  return given->generate.max_tokens ? (size_t)given->generate.max_tokens : USUAL_TOKENS;
}

static tn_generator *open_generator(job *work) {
  const options *given = work->given;
  tn_compile_desc compile = job_compile_desc(work);
  compile.dims = given->dims;
  compile.dim_count = given->dim_count;
  tn_generator_desc desc = {sizeof desc, .path = given->model, .limits = &given->limits, .compile = &compile,
                            .capacity = given->generate.capacity};
  if (!desc.capacity) desc.capacity = (int64_t)(given->generate.ids.count + most_tokens(given)) + 1;
  if (!given->generate.capacity && desc.capacity < LEAST_CAPACITY) desc.capacity = LEAST_CAPACITY;
  tn_generator *generator = NULL;
  require_of(given->model, tn_generator_create(job_device(work), &desc, &generator));
  return generator;
}

// Files go to the encoder. Without any, it takes the ids, and a mask of ones.
static void run_encoder(job *work, tn_graph *encoder, tn_generation *generation) {
  const options *given = work->given;
  size_t count = tn_graph_get_info(encoder)->input_count;
  tn_run_desc run = {sizeof run};
  if (given->inputs.count) {
    work->inputs = inputs_read(given, encoder, assign_input_files(given, encoder));
    run = inputs_complete(&work->inputs, given);
  } else {
    integer_list ids = given->generate.ids;
    tn_host_tensor *tensors = keep(count, sizeof *tensors);
    int64_t *ones = keep(ids.count, sizeof *ones);
    for (size_t i = 0; i < ids.count; i++) ones[i] = 1;
    for (size_t i = 0; i < count; i++) {
      const char *name = tn_graph_input(encoder, i)->name;
      bool is_mask = strcmp(name, "attention_mask") == 0;
      if (!is_mask && strcmp(name, "input_ids") != 0)
        quit(EXIT_BAD_INPUT, "the encoder takes \"%s\". Give its file with -i.", name);
      tensors[i] =
          (tn_host_tensor){name, TN_TYPE_I64, {2, {1, (int64_t)ids.count}}, is_mask ? ones : ids.items};
    }
    run = (tn_run_desc){sizeof run, tensors, count};
  }
  require_of(given->model, tn_generation_listen(generation, &run));
}

static bool print_token(void *user, int32_t id) {
  size_t *printed = user;
  progress_clear();
  printf("%s%" PRId32, (*printed)++ ? "," : "", id);
  return fflush(stdout) == 0;
}

static void report(const job *work, const tn_generation_info *info) {
  double rate = info->new_count > 1 ? (double)(info->new_count - 1) / info->decode_ms * 1e3 : 0;
  if (!work->given->json) {
    putchar('\n');
    note("Compiled in %.0f ms. The prompt took %.1f ms, and then %.1f tokens a second.", info->compile_ms,
         info->prompt_ms, rate);
    return;
  }
  json_t *ids = json_array();
  for (size_t i = info->id_count - info->new_count; i < info->id_count; i++)
    json_push(ids, json_integer(info->ids[i]));
  json_print(stdout,
             WITH(job_json(work, info->units), {"ids", ids}, {"tokens_per_s", json_figure(rate)},
                  {"prompt_ms", json_figure(info->prompt_ms)}, {"compile_ms", json_figure(info->compile_ms)},
                  {"weight_bytes", json_size(info->weight_bytes)},
                  {"cache_bytes", json_size(info->cache_bytes)},
                  {"compiles_while_decoding", json_size(info->compiles_while_decoding)}),
             JSON_INDENTED);
}

exit_status generate_command(const options *given) {
  const generate_options *own = &given->generate;
  check_flags(given);
  job work = {.given = given};
  tn_generator *generator = open_generator(&work);
  const tn_generator_info *model = tn_generator_get_info(generator);
  tn_generation *generation = NULL;
  require_of(given->model, tn_generation_create(generator, &generation));
  size_t printed = 0;
  tn_generate_desc desc = {sizeof desc,
                           as_ids(own->ids),
                           own->ids.count,
                           most_tokens(given),
                           model->stop_ids,
                           model->stop_id_count,
                           own->repetition_penalty,
                           own->greedy        ? 0
                           : own->temperature ? own->temperature
                                              : 1,
                           own->top_k,
                           own->top_p,
                           (uint64_t)given->seed,
                           given->json ? NULL : print_token,
                           &printed};
  if (own->stop_ids.count) {
    desc.stop_ids = as_ids(own->stop_ids);
    desc.stop_id_count = own->stop_ids.count;
  }
  if (own->no_stop) desc.stop_id_count = 0;
  if (!model->encoder && given->inputs.count)
    quit(EXIT_BAD_INPUT, "-i is for an encoder, and %s has none.", given->model);
  if (model->encoder) run_encoder(&work, model->encoder, generation);
  if (model->encoder && !(given->inputs.count && own->ids.count)) {
    desc.ids = &model->start_id;
    desc.id_count = 1;
  }
  tn_status status = tn_generate(generation, &desc);
  if (status != TN_OK && printed) putchar('\n');
  require_of(given->model, status);
  job_note_device(&work, tn_generation_get_info(generation)->units);
  report(&work, tn_generation_get_info(generation));
  tn_generation_release(generation);
  tn_generator_release(generator);
  job_close(&work);
  return EXIT_DONE;
}
