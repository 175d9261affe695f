#include "support/model.h"

#include <inttypes.h>

tn_graph *load_model(const options *given) {
  tn_graph *graph = given->package ? tn_package_get_info(given->package)->graph : NULL;
  tn_graph_retain(graph);
  if (graph) return graph;
  progress("Loading the model");
  require_of(given->model, tn_graph_load_with_limits(given->model, &given->limits, &graph));
  progress_clear();
  return graph;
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
