#include "commands/commands.h"
#include "report/table.h"
#include "support/job.h"
#include "support/model.h"
#include "support/package.h"
#include "support/ports.h"

#include <inttypes.h>

typedef struct port_list {
  tn_port *items; // kept
  size_t count;
  tn_port_kind *kinds;
  bool are_outputs;
} port_list;

typedef struct interface {
  port_list inputs, outputs;
} interface;

static port_list declared_ports(const tn_graph *graph, port_getter *get, size_t count) {
  port_list ports = {keep(count, sizeof *ports.items), count, keep(count, sizeof *ports.kinds),
                     get == tn_graph_output};
  for (size_t i = 0; i < count; i++) {
    ports.items[i] = *get(graph, i);
    ports.kinds[i] = (ports.are_outputs ? tn_graph_output_kind : tn_graph_input_kind)(graph, i);
  }
  return ports;
}

static void settle_shapes(job *work, interface *ports) {
  require_of(work->given->model, tn_graph_check(work->graph));
  job_read_inputs(work, assign_input_files(work->given, work->graph));
  ports->inputs = declared_ports(work->graph, tn_graph_input, tn_graph_get_info(work->graph)->input_count);
  tn_compile_desc desc = job_compile_desc(work);
  desc.range_count = 0;
  job_take_shapes(&desc, &(tn_profile){work->inputs.shapes, work->inputs.shape_count, work->inputs.dims,
                                       work->inputs.dim_count});
  if (!desc.units) desc.units = TN_UNIT_CPU; // shapes need no shaders
  tn_pipeline *pipeline = job_compile(work, &desc);
  size_t profile = job_profile(work, pipeline), first_output = ports->inputs.count;
  for (size_t i = 0; i < first_output + ports->outputs.count; i++) {
    tn_port *port = i < first_output ? &ports->inputs.items[i] : &ports->outputs.items[i - first_output];
    const tn_binding *binding = tn_pipeline_profile_binding(pipeline, profile, i);
    port->type = binding->type;
    port->shape = binding->shape;
  }
  tn_pipeline_release(pipeline);
}

// False where the size depends on an open dimension.
static bool port_bytes(const tn_port *port, size_t *bytes) {
  return port->type != TN_TYPE_NONE && port->shape.rank >= 0 &&
         shape_bytes(&port->shape, tn_type_size(port->type), bytes) && *bytes <= INT64_MAX;
}

static json_t *port_shape_json(const tn_port *port) {
  json_t *list = port->shape.rank < 0 ? json_null() : json_array();
  for (int axis = 0; axis < port->shape.rank; axis++) {
    int64_t size = port->shape.dims[axis];
    json_push(list, size < 0 ? json_text(port->dim_names[axis]) : json_integer(size));
  }
  return list;
}

static json_t *ports_json(port_list ports) {
  json_t *list = json_array();
  for (size_t i = 0; i < ports.count; i++) {
    const tn_port *port = &ports.items[i];
    size_t bytes = 0;
    json_t *item = OBJECT({"index", json_size(i)}, {"name", json_text(port->name)});
    if (ports.kinds[i]) WITH(item, {"kind", json_text(port_kind_name(ports.kinds[i]))});
    json_push(list,
              WITH(item, {"type", json_text(tn_type_name(port->type))}, {"shape", port_shape_json(port)},
                   {"bytes", port_bytes(port, &bytes) ? json_size(bytes) : json_null()}));
  }
  return list;
}

static void print_json(const options *given, const tn_graph *graph, const interface *ports) {
  const tn_graph_info *info = tn_graph_get_info(graph);
  json_t *report = OBJECT({"model", json_text(given->model)}), *operators = json_array();
  if (given->package) WITH(report, {"package", package_json(given->package)});
  for (size_t i = 0; i < info->operator_count; i++) {
    const tn_operator_use *use = tn_graph_operator(graph, i);
    json_push(operators, OBJECT({"name", json_text(use->name)}, {"count", json_size(use->count)},
                                {"supported", json_boolean(use->supported)}));
  }
  WITH(report, {"producer", json_text(info->producer)}, {"opset", json_integer(info->opset)},
       {"weight_bytes", json_size(info->weight_bytes)}, {"inputs", ports_json(ports->inputs)},
       {"outputs", ports_json(ports->outputs)}, {"operators", operators});
  json_print(stdout, report, JSON_INDENTED);
}

static void add_ports(table *rows, const char *role, port_list ports) {
  for (size_t i = 0; i < ports.count; i++) {
    const tn_port *port = &ports.items[i];
    size_t bytes = 0;
    TABLE_ROW(rows, role, text_of("%zu", i), port->name,
              port_type_text(ports.kinds[i], port->type, ports.are_outputs), port_shape_text(port),
              port_bytes(port, &bytes) ? text_of("%zu", bytes) : "?");
  }
}

static void print_tables(const options *given, const tn_graph *graph, const interface *ports) {
  const tn_graph_info *info = tn_graph_get_info(graph);
  printf("%s: opset %" PRId64 ", %s of weights", printable(given->model), info->opset,
         bytes_text(info->weight_bytes));
  if (info->producer && *info->producer) printf(", from %s", printable(info->producer));
  if (given->package) printf("\nIt is %s.", package_text(given->package));
  puts("\n");
  table rows = {.alignment = "lrlllr"};
  TABLE_ROW(&rows, "", "#", "name", "type", "shape", "bytes");
  add_ports(&rows, "input", ports->inputs);
  add_ports(&rows, "output", ports->outputs);
  table_print(&rows);
  putchar('\n');
  table operators = {.alignment = "lrl"};
  TABLE_ROW(&operators, "operator", "count", "");
  for (size_t i = 0; i < info->operator_count; i++) {
    const tn_operator_use *use = tn_graph_operator(graph, i);
    TABLE_ROW(&operators, use->name, text_of("%zu", use->count), use->supported ? "" : "unsupported");
  }
  table_print(&operators);
}

static void refuse_unsupported(const char *path, const tn_graph *graph) {
  require_of(path, tn_graph_check(graph));
  enum { MOST_NAMED = 500 };
  const char *names = "";
  for (size_t i = 0, named = 0; i < tn_graph_get_info(graph)->operator_count; i++) {
    const tn_operator_use *use = tn_graph_operator(graph, i);
    if (!use->supported && named++ < MOST_NAMED) names = listed(names, use->name);
  }
  if (*names)
    quit(EXIT_BAD_INPUT,
         "%s: unsupported in a branch: %s. The model runs only if a constant condition avoids that branch.",
         path, names);
}

exit_status inspect_command(const options *given) {
  job work = {.given = given, .graph = load_model(given)};
  const tn_graph_info *info = tn_graph_get_info(work.graph);
  interface ports = {declared_ports(work.graph, tn_graph_input, info->input_count),
                     declared_ports(work.graph, tn_graph_output, info->output_count)};
  if (given->package ? given->has_own_shapes : given->shape_count || given->dim_count)
    settle_shapes(&work, &ports);
  (given->json ? print_json : print_tables)(given, work.graph, &ports);
  refuse_unsupported(given->model, work.graph);
  job_close(&work);
  return EXIT_DONE;
}
