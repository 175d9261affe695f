#include "support/inputs.h"
#include "support/files.h"
#include "support/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NOT_FOUND SIZE_MAX

// The open dimensions that have a size so far. Those of --dim come first.
typedef struct dim_table {
  tn_dim *dims;
  int64_t *chosen; // -1 until an input's shape picks a size
  size_t count, flag_count;
  const options *given;
} dim_table;

static _Noreturn void no_such_input(const options *given, const tn_graph *graph, const char *name) {
  const char *names = "";
  size_t count = tn_graph_get_info(graph)->input_count;
  for (size_t i = 0; i < count && i < 100; i++)
    names = listed(names, text_of("\"%s\"", tn_graph_input(graph, i)->name));
  quit(EXIT_BAD_INPUT, "%s has no input \"%s\". It has %s.", given->model, name, count ? names : "none");
}

// Names and paths may both hold '=', so the word is matched against the model's names, longest first.
static size_t named_input(const options *given, const tn_graph *graph, const char *word) {
  size_t found = NOT_FOUND, longest = 0;
  for (size_t i = 0; i < tn_graph_get_info(graph)->input_count; i++) {
    const char *name = tn_graph_input(graph, i)->name;
    size_t length = strlen(name);
    if (length < longest || strncmp(word, name, length) != 0 || word[length] != '=') continue;
    found = i;
    longest = length;
  }
  if (found == NOT_FOUND && strchr(word, '=') && !path_exists(word))
    no_such_input(given, graph, text_of("%.*s", (int)strcspn(word, "="), word));
  return found;
}

const char **assign_input_files(const options *given, const tn_graph *graph) {
  size_t count = tn_graph_get_info(graph)->input_count, unnamed_count = 0;
  const char **files = keep(count, sizeof *files), **unnamed = keep(given->inputs.count, sizeof *unnamed);
  for (size_t i = 0; i < given->inputs.count; i++) {
    const char *word = given->inputs.words[i];
    size_t input = named_input(given, graph, word);
    if (input == NOT_FOUND) {
      unnamed[unnamed_count++] = word;
      continue;
    }
    const char *name = tn_graph_input(graph, input)->name;
    if (files[input]) quit(EXIT_BAD_INPUT, "input \"%s\" is given two files. Give one.", name);
    files[input] = word + strlen(name) + 1;
  }
  size_t next = 0, left = 0;
  for (size_t i = 0; i < unnamed_count; i++)
    if (!share_archive(unnamed[i], graph, files)) unnamed[left++] = unnamed[i];
  unnamed_count = left;
  for (size_t input = 0; input < count && next < unnamed_count; input++)
    if (!files[input]) files[input] = unnamed[next++];
  if (next < unnamed_count)
    quit(EXIT_BAD_INPUT, "%s has %zu input%s, so %s is one file too many", given->model, count,
         count == 1 ? "" : "s", unnamed[next]);
  for (size_t input = 0; input < count; input++) protect_file(files[input]);
  return files;
}

static const tn_shape **assign_shape_flags(const options *given, const tn_graph *graph) {
  size_t count = tn_graph_get_info(graph)->input_count;
  const tn_shape **shapes = keep(count, sizeof *shapes);
  for (const tn_input_shape *flag = given->shapes; flag < given->shapes + given->shape_count; flag++) {
    size_t input = 0;
    while (input < count && strcmp(tn_graph_input(graph, input)->name, flag->name) != 0) input++;
    if (input == count) no_such_input(given, graph, flag->name);
    if (shapes[input]) quit(EXIT_BAD_INPUT, "--shape gives input \"%s\" twice. Give it once.", flag->name);
    shapes[input] = &flag->shape;
  }
  return shapes;
}

static const char *dim_name(const tn_port *port, int axis) {
  return axis < port->shape.rank && port->shape.dims[axis] < 0 ? port->dim_names[axis] : NULL;
}

static size_t find_dim(const dim_table *table, const char *name) {
  for (size_t i = 0; name && i < table->count; i++)
    if (strcmp(table->dims[i].name, name) == 0) return i;
  return NOT_FOUND;
}

static dim_table dims_from_flags(const options *given, const tn_graph *graph) {
  size_t most = given->dim_count + tn_graph_get_info(graph)->input_count * TN_MAX_RANK;
  dim_table table = {keep(most, sizeof *table.dims), keep(most, sizeof *table.chosen), 0, given->dim_count,
                     given};
  for (const tn_dim *flag = given->dims; flag < given->dims + given->dim_count; flag++) {
    if (!inputs_have_dim(graph, flag->name))
      quit(EXIT_BAD_INPUT, "%s has no open dimension \"%s\". \"tenon inspect\" shows its inputs.",
           given->model, flag->name);
    if (find_dim(&table, flag->name) != NOT_FOUND)
      quit(EXIT_BAD_INPUT, "--dim gives \"%s\" twice. List its sizes once, as in %s=1,4.", flag->name,
           flag->name);
    table.dims[table.count] = *flag;
    table.chosen[table.count++] = -1;
  }
  return table;
}

static void check_fits(const tn_port *port, const tn_shape *shape, const char *source) {
  bool fits = port->shape.rank < 0 || port->shape.rank == shape->rank;
  for (int axis = 0; fits && axis < port->shape.rank; axis++)
    fits = port->shape.dims[axis] < 0 || port->shape.dims[axis] == shape->dims[axis];
  if (!fits)
    quit(EXIT_BAD_INPUT, "%s has the shape %s, and input \"%s\" takes %s", source, shape_text(shape),
         port->name, port_shape_text(port));
}

static void learn_dims(dim_table *table, const tn_port *port, const tn_shape *shape, const char *source) {
  for (int axis = 0; axis < port->shape.rank; axis++) {
    const char *name = dim_name(port, axis);
    if (!name) continue;
    size_t at = find_dim(table, name);
    if (at == NOT_FOUND) {
      at = table->count++;
      table->dims[at] = (tn_dim){name, &table->chosen[at], 1};
    } else if (at >= table->flag_count) {
      continue; // the compiler says whether the inputs agree
    }
    table->chosen[at] = shape->dims[axis];
    // The library knows what is in a range.
    bool among = find_range(table->given->ranges, table->given->range_count, name);
    for (size_t i = 0; i < table->dims[at].value_count; i++)
      among = among || table->dims[at].values[i] == shape->dims[axis];
    if (!among)
      quit(EXIT_BAD_INPUT, "%s gives input \"%s\" the shape %s, but --dim %s does not list %" PRId64, source,
           port->name, shape_text(shape), name, shape->dims[axis]);
  }
}

// For a name such as "2*h", the dimension h if that has a range.
static size_t find_multiple(const dim_table *table, const char *name, int64_t *factor) {
  char *rest;
  *factor = strtoll(name, &rest, 10);
  bool follows = *factor > 0 && *factor <= INT32_MAX && *rest == '*' &&
                 find_range(table->given->ranges, table->given->range_count, rest + 1);
  return follows ? find_dim(table, rest + 1) : NOT_FOUND;
}

static tn_shape shape_from_dims(const options *given, const dim_table *table, const tn_port *port) {
  tn_shape shape = port->shape;
  if (shape.rank < 0)
    quit(EXIT_BAD_INPUT, "%s: input \"%s\" declares no shape. Give --shape %s=SIZExSIZE, or an input file.",
         given->model, port->name, port->name);
  for (int axis = 0; axis < shape.rank; axis++) {
    if (shape.dims[axis] >= 0) continue;
    const char *name = dim_name(port, axis);
    if (!name)
      quit(EXIT_BAD_INPUT,
           "%s: input \"%s\" (%s) has an open dimension with no name. Give --shape %s=SIZExSIZE, or an input "
           "file.",
           given->model, port->name, port_shape_text(port), port->name);
    int64_t factor = 1;
    size_t at = find_dim(table, name);
    if (at == NOT_FOUND) at = find_multiple(table, name, &factor);
    if (at == NOT_FOUND)
      quit(EXIT_BAD_INPUT,
           "%s: input \"%s\" (%s) has the open dimension \"%s\". Give --dim %s=SIZE, or an input file.",
           given->model, port->name, port_shape_text(port), name, name);
    shape.dims[axis] = table->chosen[at];
    for (size_t i = 0; table->chosen[at] < 0 && i < table->dims[at].value_count; i++)
      if (table->dims[at].values[i] > shape.dims[axis]) shape.dims[axis] = table->dims[at].values[i];
    if (shape.dims[axis] <= INT32_MAX) shape.dims[axis] *= factor;
  }
  return shape;
}

static bool has_several_shapes(const dim_table *table, const tn_port *port) {
  for (int axis = 0; axis < port->shape.rank; axis++) {
    size_t at = find_dim(table, dim_name(port, axis));
    if (at != NOT_FOUND && table->dims[at].value_count > 1) return true;
  }
  return false;
}

static void take_known_shape(dim_table *table, const tn_port *port, const tn_shape *shape,
                             const char *source) {
  check_fits(port, shape, source);
  learn_dims(table, port, shape, source);
}

inputs inputs_read_on(struct job *work, const options *given, const tn_graph *graph,
                      const char *const *files) {
  size_t count = tn_graph_get_info(graph)->input_count;
  preprocessor engine = {work};
  const tn_shape **flagged = assign_shape_flags(given, graph);
  dim_table table = dims_from_flags(given, graph);
  inputs all = {.count = count,
                .values = allocate(count, sizeof *all.values),
                .tensors = keep(count, sizeof *all.tensors),
                .shapes = keep(count, sizeof *all.shapes),
                .dims = table.dims};
  for (size_t i = 0; i < count; i++) {
    const tn_port *port = tn_graph_input(graph, i);
    if (flagged[i]) take_known_shape(&table, port, flagged[i], "--shape");
    all.lacks_files |= !files[i];
    if (!files[i]) continue;
    all.values[i] =
        read_input_file(&engine, given, port, i, flagged[i] ? flagged[i] : &port->shape, files[i]);
    take_known_shape(&table, port, &all.values[i].shape, files[i]);
    if (flagged[i] && !same_shape(flagged[i], &all.values[i].shape))
      quit(EXIT_BAD_INPUT, "%s has the shape %s, and --shape gives input \"%s\" %s", files[i],
           shape_text(&all.values[i].shape), port->name, shape_text(flagged[i]));
  }
  // The flags may be for the samples alone.
  if (!given->samples || !all.lacks_files) preprocessor_check_used(&engine, &given->image);
  all.has_images = engine.images > 0;
  preprocessor_free(&engine);
  for (size_t i = 0; i < count; i++) {
    const tn_port *port = tn_graph_input(graph, i);
    if (!files[i])
      all.values[i] = (array){port->type, flagged[i] ? *flagged[i] : shape_from_dims(given, &table, port)};
    if (has_several_shapes(&table, port))
      all.dim_count = table.count;
    else
      all.shapes[all.shape_count++] = (tn_input_shape){port->name, all.values[i].shape};
  }
  return all;
}

inputs inputs_read(const options *given, const tn_graph *graph, const char *const *files) {
  return inputs_read_on(NULL, given, graph, files);
}

tn_run_desc inputs_complete(inputs *all, const options *given) {
  // Never 0, so that a model's random operators draw the same in each run that is compared.
  uint32_t seed = given->seed ? (uint32_t)given->seed : 1;
  for (size_t i = 0; i < all->count; i++) {
    array *values = &all->values[i];
    if (!values->data) *values = array_random(values->type, &values->shape, (uint64_t)seed << 32 | i);
    all->tensors[i] = (tn_host_tensor){.type = values->type, .shape = values->shape, .data = values->data};
  }
  return (tn_run_desc){
      .struct_size = sizeof(tn_run_desc), .inputs = all->tensors, .input_count = all->count, .seed = seed};
}

void inputs_free(inputs *all) {
  arrays_free(all->values, all->count);
  *all = (inputs){0};
}
