#include "support/model.h"
#include "formats/input_file.h"

#include <inttypes.h>
#include <string.h>
#include <tenon/ports.h>

static bool names_input(const options *given, const char *name, word_list members) {
  size_t length = strlen(name);
  bool found = false;
  for (size_t i = 0; i < given->inputs.count; i++)
    found |= strncmp(given->inputs.words[i], name, length) == 0 && given->inputs.words[i][length] == '=';
  for (size_t i = 0; i < given->shape_count; i++) found |= strcmp(given->shapes[i].name, name) == 0;
  for (size_t i = 0; i < members.count; i++) found |= strcmp(members.words[i], name) == 0;
  return found;
}

// An input that has an initializer is a weight, unless the command gives it a file or a shape.
static tn_graph *with_named_inputs(const options *given, tn_graph *loaded) {
  size_t defaults = 0, count = 0;
  while (tn_graph_default_input(loaded, defaults)) defaults++;
  if (!defaults) return loaded;
  const char **names = keep(defaults, sizeof *names);
  word_list members = given->named_tensors.count ? given->named_tensors : archive_members(given->inputs);
  for (size_t i = 0; i < defaults; i++)
    if (names_input(given, tn_graph_default_input(loaded, i), members))
      names[count++] = tn_graph_default_input(loaded, i);
  if (!count) return loaded;
  if (given->package)
    quit(EXIT_BAD_INPUT,
         "%s holds \"%s\" as a weight. To feed it, give it a --shape when you compile the package.",
         given->model, names[0]);
  tn_graph *graph = NULL;
  require_of(given->model, tn_graph_with_inputs(loaded, names, count, &graph));
  tn_graph_release(loaded);
  return graph;
}

tn_graph *load_model(const options *given) {
  tn_graph *graph = given->package ? tn_package_get_info(given->package)->graph : NULL;
  tn_graph_retain(graph);
  if (graph) return with_named_inputs(given, graph);
  progress("Loading the model");
  require_of(given->model, tn_graph_load_with_limits(given->model, &given->limits, &graph));
  progress_clear();
  return with_named_inputs(given, graph);
}

const char *port_shape_text(const tn_port *port) {
  if (port->shape.rank < 0) return "any shape";
  bool open = false;
  const char *text = "";
  for (int axis = 0; axis < port->shape.rank; axis++) {
    int64_t size = port->shape.dims[axis];
    const char *name = port->dim_names[axis] ? port->dim_names[axis] : "?";
    text = text_of("%s%s%s", text, axis ? " x " : "", size < 0 ? name : text_of("%" PRId64, size));
    open = open || size < 0;
  }
  return open ? text : shape_text(&port->shape);
}

bool port_has_dim(const tn_port *port, const char *name) {
  for (int axis = 0; name && axis < port->shape.rank; axis++)
    if (port->shape.dims[axis] < 0 && port->dim_names[axis] && strcmp(port->dim_names[axis], name) == 0)
      return true;
  return false;
}

bool inputs_have_dim(const tn_graph *graph, const char *name) {
  for (size_t i = 0; i < tn_graph_get_info(graph)->input_count; i++)
    if (port_has_dim(tn_graph_input(graph, i), name)) return true;
  return false;
}
