#include "support/model.h"

#include <inttypes.h>
#include <string.h>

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
