// From a recording to the ports, weights and steps of an export.
#include "engine/export/writer.h"
#include "engine/replay/recording.h"
#include "ir/build.h"

enum { LONGEST_NAME = 100 };

static _Thread_local bool exports;

bool is_exporting(void) { return exports; }

static bool is_letter(char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; }

// Its words of ASCII letters and digits, after `start` and joined by underscores.
static const char *identifier(const char *start, const char *name) {
  Text out = {0};
  text_put(&out, start);
  for (bool is_new_word = true; *name && out.length < LONGEST_NAME; name++) {
    bool is_kept = is_letter(*name) || (*name >= '0' && *name <= '9');
    if (is_kept && is_new_word && out.length) text_char(&out, '_');
    if (is_kept) text_char(&out, *name);
    is_new_word = !is_kept;
  }
  return text_string(&out);
}

// The kind and the number keep it apart from keywords, macros and other ports.
static void add_port(Ports *ports, const char *kind, const char *name, UOp *node) {
  Port port = {identifier(format_string("%s%zu", kind, ports->count), name), node};
  LIST_PUSH(*ports, port);
}

static void add_sizes(Writer *writer, UOpList binds) {
  for (size_t i = 0; i < binds.count; i++) {
    const UOp *variable = binds.items[i]->src[0];
    if (!dtype_is_int(variable->dtype))
      fail(ERROR_TYPE, "the Variable '%.100s' is not an integer, so it must be given as a Tensor",
           uop_name(variable));
    for (size_t k = 0; k < i; k++)
      if (binds.items[k]->src[0] == variable)
        fail(ERROR_VALUE, "the Variable '%.100s' is bound to two values", uop_name(variable));
    add_port(&writer->sizes, "size", uop_name(variable), binds.items[i]);
  }
}

static Operand operand_at(Writer *writer, Port port) {
  return (Operand){FORMAT("((char *)$0)", port.name),
                   write_bytes_of(writer, port.node->tensor->tracker, port.node->dtype, &(Map){0})};
}

// Gives the operand of each argument's BUFFER.
static Map add_inputs(Writer *writer, const Recording *finished, const char *const *names) {
  Map operands = {0};
  for (size_t i = 0; i < finished->replay->input_count; i++) {
    const Input *input = &finished->replay->inputs[i];
    UOp *node = finished->bindings[i].first_node;
    if (input->kind == INPUT_DRAW) fail(ERROR_JIT, "exported code cannot draw random numbers");
    if (input->new_value >= 0)
      fail(ERROR_JIT,
           "exported code cannot assign to an argument or a weight: return the new value");
    if (input->kind != INPUT_ARGUMENT) continue;
    add_port(&writer->inputs, "in", names[input->index], node);
    Operand *operand = SCRATCH(Operand, 1);
    *operand = operand_at(writer, LIST_LAST(writer->inputs));
    map_set(&operands, node->tensor->base, operand);
  }
  return operands;
}

static void write_outputs(Writer *writer, const Map *arguments) {
  UOpList roots = {0};
  LIST(Operand) results = {0};
  for (size_t i = 0; i < writer->outputs.count; i++) {
    UOp *node = writer->outputs.items[i].node;
    if (!tensor_size(node)) continue;
    LIST_PUSH(roots, tensor_will_be_in_order(node) ? node : tensor_snapshot(node));
    LIST_PUSH(results, operand_at(writer, writer->outputs.items[i]));
  }
  if (!roots.count) return;
  Canonical canonical = canonical_of(roots.items, roots.count);
  Map values = {0};
  for (size_t i = 0; i < canonical.variables.binds.count; i++)
    map_set(&values, canonical.variables.replacements.items[i], canonical.variables.binds.items[i]);
  Operand *inputs = SCRATCH(Operand, canonical.inputs.count);
  for (size_t i = 0; i < canonical.inputs.count; i++) {
    const Operand *argument = map_get(arguments, canonical.inputs.items[i]);
    inputs[i] = argument ? *argument : add_weight(writer, buffer_of(canonical.inputs.items[i]));
  }
  write_graph(writer, &canonical, &values, inputs, results.items, 0);
}

typedef struct {
  ExportRequest *request;
  size_t output_count;
} Exporting;

static void write_files(const Recording *finished, UOpList products, void *data) {
  const Exporting *exporting = data;
  const ExportRequest *request = exporting->request;
  const char *words = identifier("", request->name);
  Writer writer = {is_letter(*words) ? words : identifier("model", words),
                   .condition = finished->replay->condition, .options = current_options(),
                   .steps = number_printer()};
  add_sizes(&writer, request->arguments->variables.binds);
  writer.numbers = checked_sizes(&writer);
  Map arguments = add_inputs(&writer, finished, request->input_names);
  for (size_t i = 0; i < exporting->output_count; i++)
    add_port(&writer.outputs, "out", request->output_name(i, request->recordable.data),
             products.items[i]);
  start_weights(&writer);
  write_outputs(&writer, &arguments);
  ExportedFiles files = finish_files(&writer);
  request->deliver(&files, request->recordable.data);
}

static void stop_exporting(void *data) {
  (void)data;
  exports = false;
}

// Each result becomes a tensor of its own, and so one of the recording's first products.
static TensorList call_function(Tensor *const *arguments, void *data) {
  Exporting *exporting = data;
  const Recordable *recordable = &exporting->request->recordable;
  defer(stop_exporting, NULL);
  exports = true;
  TensorList results = recordable->function(arguments, recordable->data);
  for (size_t i = 0; i < results.count; i++)
    results.items[i] = make_tensor(node_of(stand_in_for(results.items[i])));
  exporting->output_count = results.count;
  return results;
}

void export_function(ExportRequest *request) {
  Exporting exporting = {request, 0};
  record_with(&(Recordable){call_function, &exporting, NULL}, request->arguments, write_files,
              &exporting);
}
