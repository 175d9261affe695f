#include "generation/step.h"

#include "frontend/onnx/growth/growth.h"
#include "frontend/onnx/operators/terms.h"
#include "generation/sampling.h"
#include "ir/block.h"

#include <string.h>

typedef struct step_lowering {
  decoder *d;
  ir_graph *g;
  ir_value *bound; // the step's inputs, with state as variables
  int64_t count;   // of the ids that it reads
  int64_t past;    // the longest
  bool is_first;
} step_lowering;

// A vector, in the type of a port and with its leading axes of one.
static ir_value as_port(ir_graph *g, ir_value vector, const tn_port *port) {
  int rank = port->shape.rank < 0 ? 2 : port->shape.rank;
  return ir_cast(g, rank ? ir_along(g, vector, rank - 1, rank) : ir_reshape(g, vector, SCALAR_SHAPE),
                 port->type);
}

static ir_value decoder_input_value(step_lowering *l, size_t index, ir_axes *grows) {
  ir_graph *g = l->g;
  const decoder_input *input = &l->d->inputs[index];
  const tn_port *port = &l->d->model->ports[index];
  ir_value places = ir_add(g, l->bound[STEP_LENGTH], ir_iota(g, l->count));
  switch (input->role) {
  case ROLE_IDS: return as_port(g, ir_take(g, l->bound[STEP_IDS], places, 0), port);
  case ROLE_POSITIONS: return as_port(g, places, port);
  case ROLE_BRANCH: return as_port(g, ir_full(g, TN_TYPE_BOOL, SHAPE(1), !l->is_first), port);
  case ROLE_KEPT_ROWS: return as_port(g, ir_full(g, TN_TYPE_I64, SHAPE(1), 1), port);
  case ROLE_MASK: {
    ir_value end = plus(g, l->bound[STEP_LENGTH], (double)l->count);
    ir_value mask = as_port(g, ir_less(g, ir_iota(g, l->past + l->count), end), port);
    *grows = 1u << (ir_rank(g, mask) - 1);
    return mask;
  }
  case ROLE_CACHE:
    *grows = 1u << input->axis;
    return ir_narrow(g, l->bound[input->binding], input->axis, 0, l->past);
  default: return l->bound[input->binding];
  }
}

static void store_state(step_lowering *l, const ir_value *outputs) {
  ir_graph *g = l->g;
  const tn_graph *model = l->d->model;
  for (size_t i = 0; i < model->info.input_count && g->status == TN_OK; i++) {
    const decoder_input *input = &l->d->inputs[i];
    if (input->role < ROLE_CROSS_CACHE || (input->role == ROLE_CROSS_CACHE && !l->is_first)) continue;
    ir_value variable = l->bound[input->binding], next = outputs[input->output];
    if (l->is_first && input->role == ROLE_CACHE)
      next = onnx_pad_axis(g, next, input->axis, 0, l->d->capacity - l->count, 0);
    if (g->status == TN_OK && !shape_equal(ir_shape(g, next), ir_shape(g, variable)))
      ir_fail(g, TN_ERROR_UNSUPPORTED, "output \"%s\" is not input \"%s\" with a place for each new token",
              model->ports[model->info.input_count + input->output].name, model->ports[i].name);
    ir_assign(g, variable, next);
  }
}

static ir_value choose_token(step_lowering *l, ir_value logits, ir_value end) {
  ir_graph *g = l->g;
  const ir_value *bound = l->bound;
  ir_begin_layer(g, "sampling", "Sampling");
  g->layers.items[g->current_layer].precision = IR_LAYER_WIDE;
  l->d->vocabulary = ir_dim(g, logits, -1);
  ir_value place = ir_reshape(g, end, SHAPE(1));
  sampling how = {bound[STEP_PENALTY],
                  bound[STEP_TEMPERATURE],
                  bound[STEP_TOP_K],
                  bound[STEP_TOP_P],
                  bound[STEP_IDS],
                  end,
                  ir_take(g, bound[STEP_DRAWS], place, 0)};
  ir_value token = sampling_choose(g, &how, ir_reshape(g, logits, SHAPE(ir_dim(g, logits, -1))));
  ir_assign(g, bound[STEP_IDS], ir_put(g, bound[STEP_IDS], place, token, 0));
  return token;
}

static tn_status lower_step(void *context, const onnx_request *request, ir_graph *g) {
  decoder *d = context;
  const tn_graph *model = d->model, *step = d->step;
  step_lowering l = {d, g, ARENA_NEW(g->memory, ir_value, step->info.input_count),
                     request->input_shapes[STEP_CHUNK].dims[0]};
  l.is_first = request->input_shapes[STEP_IS_FIRST].dims[0] > 0;
  l.past = l.is_first ? 0 : d->capacity - l.count;
  for (size_t i = 0; i < step->info.input_count; i++) {
    l.bound[i] = ir_input(g, step->ports[i].name, step->ports[i].type, &request->input_shapes[i]);
    if (step->is_state[i]) l.bound[i] = pairs_variable(g, l.bound[i]);
  }
  ir_begin_layer(g, "text", "Text");
  ir_value *inputs = ARENA_NEW(g->memory, ir_value, model->info.input_count);
  ir_value *outputs = ARENA_NEW(g->memory, ir_value, model->info.output_count);
  ir_axes *axes = ARENA_NEW(g->memory, ir_axes, model->info.input_count);
  for (size_t i = 0; i < model->info.input_count; i++) inputs[i] = decoder_input_value(&l, i, &axes[i]);
  TRY(g->status);
  if (l.is_first)
    onnx_lower_call(g, model->model, &(onnx_call){inputs, .extension = model->extension}, outputs);
  else
    onnx_lower_growing(g, model->model,
                       &(onnx_growing_call){inputs, axes, l.past, l.bound[STEP_LENGTH], model->extension},
                       outputs);
  TRY(g->status);
  store_state(&l, outputs);
  ir_value end = plus(g, l.bound[STEP_LENGTH], (double)l.count);
  // A prompt's passes choose nothing, so the last layers and the scores drop out of them.
  bool chooses = !l.is_first && l.count == 1;
  ir_value token = chooses ? choose_token(&l, outputs[d->logits], end) : ir_full(g, TN_TYPE_I32, SHAPE(1), 0);
  ir_assign(g, l.bound[STEP_LENGTH], end);
  ir_output(g, "token", token);
  return g->status;
}

typedef struct reading {
  const tn_generator_desc *desc;
  decoder *d;
  ARRAY(tn_port) ports;
  ARRAY(bool) is_state;
} reading;

static void add_port(reading *r, tn_port port, bool is_state) {
  ARRAY_PUSH(&r->d->memory, r->ports, port);
  ARRAY_PUSH(&r->d->memory, r->is_state, is_state);
}

static tn_status role_by_name(const char *name, input_role *role) {
  static const struct {
    const char *name;
    input_role role;
  } known[] = {{"input_ids", ROLE_IDS},
               {"decoder_input_ids", ROLE_IDS},
               {"attention_mask", ROLE_MASK},
               {"decoder_attention_mask", ROLE_MASK},
               {"position_ids", ROLE_POSITIONS},
               {"cache_position", ROLE_POSITIONS},
               {"use_cache_branch", ROLE_BRANCH},
               {"logits_to_keep", ROLE_KEPT_ROWS},
               {"num_logits_to_keep", ROLE_KEPT_ROWS},
               {"encoder_hidden_states", ROLE_HEARD},
               {"encoder_attention_mask", ROLE_HEARD_MASK}};
  for (size_t i = 0; i < COUNT_OF(known); i++) {
    *role = known[i].role;
    if (strcmp(name, known[i].name) == 0) return TN_OK;
  }
  return fail(TN_ERROR_UNSUPPORTED,
              "input \"%s\" is not a past, nor one that a decoder is known to take, such as "
              "\"input_ids\", \"attention_mask\" or \"position_ids\"",
              name);
}

static int64_t given_size(const tn_compile_desc *options, const char *name) {
  for (size_t i = 0; name && options->dims && i < options->dim_count; i++) {
    const tn_dim *dim = &options->dims[i];
    if (dim->name && dim->values && dim->value_count && strcmp(dim->name, name) == 0) return dim->values[0];
  }
  return -1;
}

// Of the sizes that stay open, the first is the batch and the other the length.
static tn_status size_state(const reading *r, decoder_input *input, tn_port *port) {
  tn_shape *shape = &port->shape;
  if (shape->rank < 0) return fail(TN_ERROR_UNSUPPORTED, "input \"%s\" declares no shape", port->name);
  input->role = ROLE_RECURRENT;
  for (int axis = 0; axis < shape->rank; axis++) {
    if (shape->dims[axis] < 0) shape->dims[axis] = given_size(r->desc->compile, port->dim_names[axis]);
    if (shape->dims[axis] < 0 && axis == 0) shape->dims[axis] = 1;
    if (shape->dims[axis] >= 0) continue;
    if (input->role != ROLE_RECURRENT)
      return fail(TN_ERROR_ARGUMENT,
                  "input \"%s\" has an open size besides its length. Give the dimension \"%s\" a size.",
                  port->name, port->dim_names[axis] ? port->dim_names[axis] : "");
    input->role = strstr(port->name, ".encoder.") ? ROLE_CROSS_CACHE : ROLE_CACHE;
    input->axis = axis;
    if (input->role == ROLE_CACHE) shape->dims[axis] = r->d->capacity;
  }
  if (strstr(port->name, ".encoder.")) input->role = ROLE_CROSS_CACHE;
  return TN_OK;
}

static tn_status read_inputs(reading *r) {
  decoder *d = r->d;
  size_t *outputs;
  uint32_t roles = 0;
  TRY(pairs_find(d->model, r->desc->pairs, r->desc->pair_count, &d->memory, &outputs));
  d->inputs = ARENA_NEW(&d->memory, decoder_input, d->model->info.input_count);
  for (size_t i = 0; i < d->model->info.input_count; i++) {
    decoder_input *input = &d->inputs[i];
    tn_port port = d->model->ports[i];
    *input = (decoder_input){.output = outputs[i], .binding = r->ports.count};
    TRY(outputs[i] == NO_OUTPUT ? role_by_name(port.name, &input->role) : size_state(r, input, &port));
    memset((void *)port.dim_names, 0, sizeof port.dim_names);
    if (role_has_tensor(input->role)) add_port(r, port, input->role >= ROLE_CROSS_CACHE);
    d->reads_one_id |= input->role == ROLE_IDS && port.shape.rank == 2 && port.shape.dims[1] == 1;
    roles |= 1u << input->role;
  }
  d->has_branch = roles >> ROLE_BRANCH & 1;
  d->is_recurrent = roles >> ROLE_RECURRENT & 1;
  d->needs_encoder = roles >> ROLE_HEARD & 1;
  // The branch with a past was traced on one token, and may lack its causal mask.
  d->reads_one_id |= d->has_branch;
  if (!(roles >> ROLE_IDS & 1)) return fail(TN_ERROR_UNSUPPORTED, "the decoder has no input \"input_ids\"");
  if (roles >> ROLE_CROSS_CACHE & 1 && !(d->has_branch && d->needs_encoder))
    return fail(TN_ERROR_UNSUPPORTED,
                "the decoder can't make its cache of the encoder's output. Use the merged decoder.");
  return TN_OK;
}

static tn_status read_decoder(void *context) {
  reading *r = context;
  decoder *d = r->d;
  const tn_shape open = {1, {-1}}, places = {1, {d->capacity + 1}};
  add_port(r, (tn_port){"chunk", TN_TYPE_U8, open}, false);
  add_port(r, (tn_port){"is_first", TN_TYPE_U8, open}, false);
  static const char *const settings[] = {"repetition_penalty", "temperature", "top_k", "top_p"};
  for (size_t i = 0; i < COUNT_OF(settings); i++)
    add_port(r, (tn_port){settings[i], TN_TYPE_F32, open}, false);
  add_port(r, (tn_port){"draws", TN_TYPE_F32, places}, false);
  add_port(r, (tn_port){"length", TN_TYPE_I64}, true);
  add_port(r, (tn_port){"ids", TN_TYPE_I32, places}, true);
  TRY(read_inputs(r));
  TRY(tn_graph_check(d->model));
  const tn_port *outputs = d->model->ports + d->model->info.input_count;
  for (size_t i = 0; i < d->model->info.output_count; i++)
    if (strcmp(outputs[i].name, "logits") == 0) d->logits = i;
  tn_graph_info info = d->model->info;
  info.input_count = r->ports.count;
  info.output_count = 1;
  info.operator_count = 0;
  add_port(r, (tn_port){"token", TN_TYPE_I32, {1, {1}}}, false);
  TRY(graph_create_derived(d->model, &info, r->ports.items, lower_step, d, &d->step));
  d->step->is_decoder = true;
  d->step->is_state = r->is_state.items;
  return TN_OK;
}

static void clear_decoder(void *self) { arena_free(&((decoder *)self)->memory); }

tn_status step_graph_create(const tn_generator_desc *desc, tn_graph **graph) {
  decoder *d = object_create(sizeof *d, clear_decoder, NULL);
  if (!d) return TN_ERROR_MEMORY;
  d->model = desc->decoder;
  d->capacity = desc->capacity;
  tn_status status = arena_guard(read_decoder, &(reading){desc, d});
  *graph = d->step;
  object_release(d);
  return status;
}
