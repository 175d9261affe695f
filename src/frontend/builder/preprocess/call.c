// Preprocessing as a call of a built graph, and ahead of a loaded model.
#include "frontend/builder/calls/call.h"
#include "frontend/builder/preprocess/lower.h"
#include "frontend/builder/preprocess/recipe.h"
#include "runtime/pipeline/profiles.h"

enum { SOURCE, PARAMS };

// A size that is open fits anything.
static tn_status check_source(const tn_preprocess_desc *desc, tn_type type, const tn_shape *shape) {
  const pixel_layout *layout = pixel_layout_of(desc->format);
  bool fits = shape->rank < 0 ||
              (layout->is_yuv ? shape->rank == 3
                              : shape->rank == 4 && (shape->dims[3] < 0 || shape->dims[3] == layout->bytes));
  bool is_deep = !layout->is_yuv && (type == TN_TYPE_U16 || type == TN_TYPE_F32);
  if (fits && (type == TN_TYPE_U8 || type == TN_TYPE_NONE || is_deep)) return TN_OK;
  if (layout->is_yuv)
    return fail(TN_ERROR_ARGUMENT, "an %s source is uint8 [frames, height * 3 / 2, width], not %s %s",
                layout->name, tn_type_name(type), shape_describe(shape).chars);
  return fail(
      TN_ERROR_ARGUMENT,
      "a source of %s pixels is uint8 [frames, height, width, %d], or so in uint16 or fp32, not %s %s",
      layout->name, layout->bytes, tn_type_name(type), shape_describe(shape).chars);
}

static tn_status check_params(tn_type type, const tn_shape *shape) {
  bool fits =
      shape->rank < 0 || (shape->rank == 2 && (shape->dims[1] < 0 || shape->dims[1] == TN_PREPROCESS_PARAMS));
  if (fits && (type == TN_TYPE_F32 || type == TN_TYPE_NONE)) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "the parameters are fp32 [items, %d], not %s %s", TN_PREPROCESS_PARAMS,
              tn_type_name(type), shape_describe(shape).chars);
}

// Gives the description the source's size, and resolves a fixed frame against it.
static tn_status take_source(recipe *r, const tn_shape *shape, tn_preprocess_params *fixed) {
  int64_t rows = shape->dims[1], height = pixel_layout_of(r->desc.format)->is_yuv ? rows * 2 / 3 : rows;
  r->desc.source = (tn_extent){(int32_t)(shape->dims[2] > INT32_MAX ? INT32_MAX : shape->dims[2]),
                               (int32_t)(height > INT32_MAX ? INT32_MAX : height)};
  TRY(preprocess_check_size(r->desc.source, "source"));
  if (preprocess_source_rows(&r->desc) != rows)
    return fail(TN_ERROR_ARGUMENT, "the source has %lld rows, which are not a height and its half",
                (long long)rows);
  return r->desc.dynamic ? TN_OK : frame_resolve(&r->desc, r->frame, fixed);
}

static tn_status settle_recipe(bool has_params, recipe *r) {
  TRY(preprocess_settle(&r->desc));
  TRY(preprocess_check_size(r->desc.result, "result"));
  if (r->desc.dynamic == has_params) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "give parameters if the preprocessing is `dynamic`, and only then");
}

// The fields may come from a file, so nothing in them is trusted.
static tn_status read_recipe(const call_site *site, recipe *r) {
  if (site->operand_count != 2 || !recipe_from_fields(site->fields, r))
    return fail(TN_ERROR_MODEL, "the description of its preprocessing is damaged");
  return settle_recipe(site->operands[PARAMS] != IR_NONE, r);
}

static tn_status infer(call_ports *ports) {
  const tn_port *source = &ports->operands[SOURCE], *params = &ports->operands[PARAMS];
  recipe r;
  (void)recipe_from_fields(ports->fields, &r); // it was settled and stored just now
  TRY(check_source(&r.desc, source->type, &source->shape));
  TRY(check_params(params->type, &params->shape));
  if (source->shape.rank > 0 && source->shape.dims[1] >= 0 && source->shape.dims[2] >= 0)
    TRY(take_source(&r, &source->shape, &(tn_preprocess_params){0}));
  const tn_port *items = r.desc.dynamic ? params : source;
  int64_t count = items->shape.rank < 0 ? TN_OPEN : items->shape.dims[0];
  int64_t channels = r.desc.channels, height = r.desc.result.height, width = r.desc.result.width;
  ports->results[0] = (tn_port){.type = r.desc.type,
                                .shape = r.desc.channels_last ? *SHAPE(count, height, width, channels)
                                                              : *SHAPE(count, channels, height, width),
                                .dim_names = {items->dim_names[0]}};
  return TN_OK;
}

static tn_status check_site(const call_site *site, recipe *r, tn_preprocess_params *fixed) {
  const ir_graph *g = site->graph;
  ir_value source = site->operands[SOURCE], params = site->operands[PARAMS];
  TRY(read_recipe(site, r));
  TRY(check_source(&r->desc, ir_type(g, source), ir_shape(g, source)));
  if (params != IR_NONE) TRY(check_params(ir_type(g, params), ir_shape(g, params)));
  return take_source(r, ir_shape(g, source), fixed);
}

static void lower(call_site *site) {
  recipe r = {0};
  tn_preprocess_params fixed;
  tn_status status = check_site(site, &r, &fixed);
  if (status == TN_OK) {
    site->results[0] = preprocess_lower(site->graph, &r.desc, site->operands[SOURCE], site->operands[PARAMS],
                                        r.desc.dynamic ? NULL : &fixed);
    return;
  }
  phrase cause = {""};
  phrase_add(&cause, "", tn_last_error(), "");
  site->results[0] = ir_fail(site->graph, status, "%s", cause.chars);
}

const call_kind preprocess_call = {"preprocess", lower, infer, .fields = RECIPE_TYPES};

tn_value tn_preprocess(tn_graph *g, tn_value source, tn_value params, const tn_preprocess_desc *desc) {
  recipe r = {0};
  if (!RECORD_DESC(g, tn_preprocess_desc, desc, &r.desc) ||
      !RECORD_DESC(g, tn_frame_desc, r.desc.dynamic ? NULL : r.desc.frame, &r.frame))
    return TN_NO_VALUE;
  tn_status status = settle_recipe(params != TN_NO_VALUE, &r);
  if (status != TN_OK) return record_fail_with(g, __func__, status);
  if (r.frame.index) return record_fail(g, __func__, "a frame's `index` needs `dynamic` preprocessing");
  recipe_room room;
  return record_call(g,
                     &(call_desc){&preprocess_call, __func__, CALL_OPERANDS(source, params),
                                  recipe_to_fields(&r, &room), .optional_count = 1},
                     NULL);
}

static bool is_channel_count(int64_t size) { return size == 1 || size == 3 || size == 4; }

static tn_status agree_size(int32_t *wanted, int64_t declared, const char *noun) {
  if (*wanted == 0 && declared > 0 && declared <= INT32_MAX) *wanted = (int32_t)declared;
  if (declared < 0 || *wanted == declared) return TN_OK;
  return fail(TN_ERROR_ARGUMENT, "its %s is %lld, and the preprocessing gives %d", noun, (long long)declared,
              *wanted);
}

static tn_status fit_to_port(tn_preprocess_desc *desc, const tn_port *port) {
  desc->type = port->type;
  if (port->shape.rank < 0) return TN_OK;
  if (port->shape.rank != 4)
    return fail(TN_ERROR_ARGUMENT, "its shape is %s, and preprocessing gives four axes",
                shape_describe(&port->shape).chars);
  const int64_t *dims = port->shape.dims;
  if (is_channel_count(dims[1]) != is_channel_count(dims[3])) desc->channels_last = is_channel_count(dims[3]);
  int row = desc->channels_last ? 1 : 2;
  TRY(agree_size(&desc->channels, dims[desc->channels_last ? 3 : 1], "count of channels"));
  TRY(agree_size(&desc->result.height, dims[row], "height"));
  return agree_size(&desc->result.width, dims[row + 1], "width");
}

// The model's batch: its size and its name.
static tn_port batch_of(const tn_port *input, const char *name, tn_type type, int rank) {
  return (tn_port){
      name, type, {rank, {input->shape.rank < 0 ? TN_OPEN : input->shape.dims[0]}}, {input->dim_names[0]}};
}

static tn_port source_port(const tn_port *input, const tn_preprocess_desc *desc) {
  const pixel_layout *layout = pixel_layout_of(desc->format);
  tn_port port = batch_of(input, input->name, TN_TYPE_U8, layout->is_yuv ? 3 : 4);
  if (desc->dynamic && desc->frames) {
    port.shape.dims[0] = desc->frames;
    port.dim_names[0] = NULL;
  }
  port.shape.dims[1] = desc->source.height ? preprocess_source_rows(desc) : TN_OPEN;
  port.shape.dims[2] = desc->source.width ? desc->source.width : TN_OPEN;
  port.shape.dims[3] = layout->is_yuv ? 0 : layout->bytes;
  port.dim_names[1] = desc->source.height ? NULL : "source_rows";
  port.dim_names[2] = desc->source.width ? NULL : "source_width";
  return port;
}

typedef struct composition {
  tn_graph *model, *g;
  tn_preprocess_desc desc;
  size_t input;
  arena scratch;
} composition;

static tn_status compose(void *context) {
  composition *c = context;
  const tn_graph_info *info = &c->model->info;
  const tn_port *ports = c->model->ports, *input = &ports[c->input];
  tn_value *values = ARENA_NEW(&c->scratch, tn_value, info->input_count + info->output_count);
  tn_port source = source_port(input, &c->desc);
  tn_port params = batch_of(input, arena_format(&c->scratch, "%s.params", input->name), TN_TYPE_F32, 2);
  params.shape.dims[1] = TN_PREPROCESS_PARAMS;
  for (size_t i = 0; i < info->input_count; i++)
    values[i] = tn_input_like(c->g, i == c->input ? &source : &ports[i]);
  values[c->input] = tn_preprocess(c->g, values[c->input],
                                   c->desc.dynamic ? tn_input_like(c->g, &params) : TN_NO_VALUE, &c->desc);
  tn_call(c->g, c->model,
          TN_DESC(tn_call_desc, .inputs = values, .input_count = info->input_count,
                  .output_count = info->output_count),
          values + info->input_count);
  for (size_t i = info->input_count; i < info->input_count + info->output_count; i++)
    tn_output(c->g, ports[i].name, values[i]);
  return tn_graph_check(c->g);
}

tn_status tn_graph_preprocess(tn_graph *model, const char *input, const tn_preprocess_desc *desc,
                              tn_graph **graph) {
  CLEAR_RESULT(graph);
  composition c = {model};
  TRY(tn_graph_check(model));
  TRY(DESC_READ(tn_preprocess_desc, desc, &c.desc));
  TRY(input ? input_find(model, input, &c.input) : index_check(0, model->info.input_count, "input"));
  const tn_port *port = &model->ports[c.input];
  TRY(fail_context(fit_to_port(&c.desc, port), "input \"%s\"", port->name));
  TRY(fail_context(preprocess_settle(&c.desc), "input \"%s\"", port->name));
  tn_extent room = c.desc.source;
  TRY(preprocess_check_size((tn_extent){room.width ? room.width : 1, room.height ? room.height : 1},
                            "source"));
  TRY(tn_graph_create(&c.g));
  tn_status status = arena_guard(compose, &c);
  arena_free(&c.scratch);
  return OBJECT_FINISH(status, c.g, graph);
}
