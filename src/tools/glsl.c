// The calls of <tenon/glsl.h>.
#include "compiler/tiling/panes.h"
#include "runtime/pipeline/profiles.h"
#include "units/cpu/portable/cpu.h"
#include "units/vulkan/inline/network.h"

#include <string.h>

// The size at which an open dimension is tried, to see whether its places depend on each other.
#define TRIAL_SIZE 16
#define LONGEST_NAME 64
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

struct tn_glsl {
  object base;
  arena memory;
  tn_glsl_info info;
};

typedef struct writing {
  tn_graph *graph;
  tn_glsl_desc desc;
  tn_glsl *glsl;
  arena scratch;
  tn_shape *shapes; // of the inputs; -1 where nothing gives a size
} writing;

static void clear_glsl(void *self) { arena_free(&((tn_glsl *)self)->memory); }

static tn_status check_name(const char *name) {
  size_t length = strlen(name);
  bool is_word =
      strspn(name, LETTERS) && strspn(name, LETTERS "0123456789_") == length && length <= LONGEST_NAME;
  // GLSL keeps double underscores and "gl_" for itself.
  if (is_word && !strstr(name, "__") && name[length - 1] != '_' &&
      !((name[0] | ' ') == 'g' && (name[1] | ' ') == 'l' && (length == 2 || name[2] == '_')))
    return TN_OK;
  return fail(TN_ERROR_ARGUMENT,
              "\"%s\" can't name a GLSL function. Use letters, digits and single underscores.", name);
}

static tn_status take_matrix_shape(tn_glsl_desc *desc) {
  uint32_t *shape = desc->matrix_shape;
  if (!shape[0] && !shape[1] && !shape[2]) shape[0] = shape[1] = shape[2] = 16;
  if (!desc->subgroup_size) desc->subgroup_size = 32;
  bool fits = shape[0] && desc->subgroup_size % shape[0] == 0 && desc->subgroup_size <= 128;
  for (int i = 1; i < 3; i++) fits = fits && shape[i] && shape[i] % 8 == 0 && shape[i] <= 64;
  if (fits) return TN_OK;
  return fail(
      TN_ERROR_ARGUMENT,
      "matrices of %u x %u x %u don't suit subgroups of %u: M must divide that size, and N and K must be "
      "multiples of 8 up to 64",
      shape[0], shape[1], shape[2], desc->subgroup_size);
}

static tn_status take_dim(writing *w, const tn_dim *dim) {
  if (!dim->name || !dim->values || dim->value_count != 1 || dim->values[0] < 1)
    return fail(TN_ERROR_ARGUMENT,
                "for a shader's function, each dimension needs a name and one size above 0");
  bool is_known = false;
  for (size_t i = 0; i < w->graph->info.input_count; i++) {
    const tn_port *port = &w->graph->ports[i];
    for (int axis = 0; axis < port->shape.rank; axis++) {
      if (!port->dim_names[axis] || strcmp(port->dim_names[axis], dim->name) != 0) continue;
      w->shapes[i].dims[axis] = dim->values[0];
      is_known = true;
    }
  }
  return is_known ? TN_OK : fail(TN_ERROR_ARGUMENT, "the model has no open dimension \"%s\"", dim->name);
}

static tn_status take_shapes(writing *w) {
  const tn_graph *graph = w->graph;
  if ((w->desc.shape_count && !w->desc.shapes) || (w->desc.dim_count && !w->desc.dims))
    return fail(TN_ERROR_ARGUMENT, "a list of shapes or dimensions is NULL, but its count is not 0");
  w->shapes = ARENA_NEW(&w->scratch, tn_shape, graph->info.input_count);
  for (size_t i = 0; i < graph->info.input_count; i++) w->shapes[i] = graph->ports[i].shape;
  for (size_t i = 0; i < w->desc.dim_count; i++) TRY(take_dim(w, &w->desc.dims[i]));
  for (size_t i = 0; i < w->desc.shape_count; i++) {
    size_t index = 0;
    uint64_t bytes;
    TRY(input_find(graph, w->desc.shapes[i].name, &index));
    TRY(input_check(&graph->ports[index], graph->ports[index].type, &w->desc.shapes[i].shape, &bytes));
    w->shapes[index] = w->desc.shapes[i].shape;
  }
  for (size_t i = 0; i < graph->info.input_count; i++)
    if (w->shapes[i].rank < 0)
      return fail(TN_ERROR_ARGUMENT, "input \"%s\" declares no shape. Give it one.", graph->ports[i].name);
  return TN_OK;
}

static tn_status lower(writing *w, int64_t open_size, ir_graph **g) {
  size_t count = w->graph->info.input_count;
  tn_shape *shapes = ARENA_NEW(&w->scratch, tn_shape, count);
  for (size_t i = 0; i < count; i++) {
    shapes[i] = w->shapes[i];
    for (int axis = 0; axis < shapes[i].rank; axis++)
      if (shapes[i].dims[axis] < 0) shapes[i].dims[axis] = open_size;
  }
  *g = ir_graph_create(&w->scratch, cpu_folder(NULL));
  return graph_lower(w->graph, &(onnx_request){.input_shapes = shapes}, *g);
}

// At a size of 1, a convolution or a pool would quietly lose its neighbours.
static tn_status check_pointwise(writing *w) {
  ir_graph *g = NULL;
  for (size_t i = 0; i < w->graph->info.input_count; i++) {
    for (int axis = 0; axis < w->shapes[i].rank; axis++) {
      if (w->shapes[i].dims[axis] >= 0) continue;
      if (!g && lower(w, TRIAL_SIZE, &g) != TN_OK) return TN_OK; // the model may allow only one size
      const char *mixing = pane_find_mixing(g, i, axis);
      if (mixing)
        return fail(TN_ERROR_UNSUPPORTED,
                    "the model is not a function of one pixel: %s. Give that dimension the size of a patch.",
                    mixing);
    }
  }
  return TN_OK;
}

static tn_status write_function(void *context) {
  writing *w = context;
  tn_glsl_info *info = &w->glsl->info;
  ir_graph *g;
  TRY(take_shapes(w));
  TRY(check_pointwise(w));
  TRY(lower(w, 1, &g));
  TRY(network_write(g, &w->desc, info));
  info->source = arena_string(&w->glsl->memory, info->source);
  info->weights = arena_copy(&w->glsl->memory, info->weights, info->weight_bytes);
  return TN_OK;
}

tn_status tn_glsl_create(tn_graph *graph, const tn_glsl_desc *desc, tn_glsl **glsl) {
  CLEAR_RESULT(glsl);
  writing w = {0};
  TRY(tn_graph_check(graph));
  TRY(DESC_READ(tn_glsl_desc, desc, &w.desc));
  if (!w.desc.name) w.desc.name = "network";
  TRY(check_name(w.desc.name));
  TRY(take_matrix_shape(&w.desc));
  w.glsl = object_create(sizeof *w.glsl, clear_glsl, NULL);
  if (!w.glsl) return TN_ERROR_MEMORY;
  tn_status status = graph_settle(graph, &w.graph);
  if (status == TN_OK) status = limits_guard(&graph->limits, write_function, &w);
  object_release(w.graph);
  arena_free(&w.scratch);
  return OBJECT_FINISH(status, w.glsl, glsl);
}

void tn_glsl_retain(tn_glsl *glsl) { object_retain(glsl); }
void tn_glsl_release(tn_glsl *glsl) { object_release(glsl); }

const tn_glsl_info *tn_glsl_get_info(const tn_glsl *glsl) {
  return object_check(glsl, "function") == TN_OK ? &glsl->info : NULL;
}
