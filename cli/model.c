#include "model.h"

#include <inttypes.h>

tn_graph *load_model(const char *path) {
  tn_graph *graph = NULL;
  progress("Loading the model");
  require_of(path, tn_graph_load(path, &graph));
  progress_clear();
  return graph;
}

void refuse_unsupported(const char *path, const tn_graph *graph) {
  enum { MOST_NAMED = 500 };
  const char *names = "";
  size_t count = 0;
  for (size_t i = 0; i < tn_graph_get_info(graph)->operator_count; i++) {
    const tn_operator_use *use = tn_graph_operator(graph, i);
    if (!use->supported && ++count <= MOST_NAMED) names = listed(names, use->name);
  }
  if (count > MOST_NAMED) names = text_of("%s and %zu more", names, count - MOST_NAMED);
  if (count)
    quit(EXIT_BAD_INPUT, "%s: unsupported operator%s: %s. Export the model without %s.", path,
         count > 1 ? "s" : "", names, count > 1 ? "them" : "it");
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
