// Fits a line through csrc/uopc.h, with no Python. Each line of output is a name and what was
// found.
#include <stdio.h>

#include "uopc.h"

enum { ROWS = 4, FEATURES = 2, STEPS = 5 };

typedef struct {
  Device *device;
  Tensor *weights;
  Replay *step;
  int steps_done, calls;
} Model;

static void show(const char *name, Tensor *tensor) {
  size_t count = (size_t)tensor_size(outline_of(tensor));
  float *numbers = SCRATCH(float, count);
  read_tensor(tensor, numbers, count * sizeof(float));
  printf("%s:", name);
  for (size_t i = 0; i < count; i++) printf(" %.9g", numbers[i]);
  printf("\n");
}

static Tensor *batch(const Model *model, int number) {
  float numbers[ROWS * FEATURES];
  for (int i = 0; i < ROWS * FEATURES; i++) numbers[i] = (float)((i * 3 + number) % 5 - 2);
  return load_tensor(model->device, DT_FLOAT32, TUPLE(arg_int(ROWS), arg_int(FEATURES)), numbers,
                     sizeof numbers);
}

static UOp *multiply(UOp *a, UOp *b) { return tensor_binary(OP_MUL, arg_uop(a), arg_uop(b)); }

// The sum of (x @ weights - 1) squared.
static Tensor *loss_of(const Model *model, Tensor *x) {
  UOp *guess = tensor_reduce(multiply(operand_of(x), operand_of(model->weights)), OP_ADD, 1 << 1);
  UOp *error = tensor_binary(OP_SUB, arg_uop(guess), arg_int(1));
  return make_tensor(tensor_reduce(multiply(error, error), OP_ADD, 1 << 0));
}

static void make_model(void *data) {
  Model *model = data;
  const float weights[FEATURES] = {0.5f, -1};
  model->weights = keep_tensor(
      load_tensor(model->device, DT_FLOAT32, TUPLE(arg_int(FEATURES)), weights, sizeof weights));
  set_grad_request(model->weights, GRAD_REQUIRED);
}

static void take_a_gradient(void *data) {
  Model *model = data;
  Tensor *loss = loss_of(model, batch(model, 0));
  Tensor *slope = gradients_of(loss, NULL, &model->weights, 1)[0];
  realize_tensors((Tensor *[]){loss, slope}, 2);
  show("loss", loss);
  show("slope", slope);
}

static void update_a_view(void *data) {
  Tensor *x = batch(data, 0);
  UOp *before = node_of(x);
  Tensor *row = move_tensor(
      x, OP_SHRINK, TUPLE(TUPLE(arg_int(1), arg_int(2)), TUPLE(arg_int(0), arg_int(FEATURES))));
  assign_tensor(row, make_tensor(tensor_binary(OP_ADD, arg_uop(operand_of(row)), arg_int(10))));
  show("updated", x);
  show("before", make_tensor(before));
}

static TensorList train(Tensor *const *arguments, void *data) {
  Model *model = data;
  model->calls++;
  set_grad(model->weights, NULL);
  Tensor *loss = loss_of(model, arguments[0]);
  backward(loss, NULL);
  UOp *change =
      tensor_binary(OP_MUL, arg_uop(node_of(grad_of(model->weights))), arg_float(0.03125));
  assign_tensor(model->weights, make_tensor(tensor_binary(OP_SUB, arg_uop(node_of(model->weights)),
                                                          arg_uop(change))));
  TensorList results = {0};
  LIST_PUSH(results, loss);
  return results;
}

static void take_a_step(void *data) {
  Model *model = data;
  ReplayArguments arguments = {0};
  add_tensor_argument(&arguments, batch(model, model->steps_done++));
  if (!model->step) model->step = retain(record(&(Recordable){train, model, NULL}, &arguments));
  show("step", replay_call(model->step, &arguments)[0]);
}

static void show_model(void *data) {
  Model *model = data;
  show("weights", model->weights);
  show("grad", grad_of(model->weights));
  printf("calls: %d\n", model->calls);
}

static void replay_on_another_shape(void *data) {
  Model *model = data;
  ReplayArguments arguments = {0};
  add_tensor_argument(&arguments, model->weights);
  replay_call(model->step, &arguments);
}

static TensorList look_at_argument(Tensor *const *arguments, void *unused) {
  (void)unused;
  show("never", arguments[0]);
  return (TensorList){0};
}

static void record_a_read(void *data) {
  ReplayArguments arguments = {0};
  add_tensor_argument(&arguments, batch(data, 0));
  record(&(Recordable){look_at_argument, NULL, NULL}, &arguments);
}

static void read_too_little(void *data) {
  float one;
  read_tensor(batch(data, 0), &one, sizeof one);
}

static void run(void (*body)(void *), Model *model) {
  if (uopc_run(body, model)) printf("error: %s\n", error_message());
}

static const char *device_name;
static void find_device(void *data) {
  ((Model *)data)->device = device_named(arg_string(device_name));
}

int main(int count, char **words) {
  Model model = {0};
  device_name = count > 1 ? words[1] : "CPU";
  uopc_start();
  if (uopc_run(find_device, &model) || uopc_run(make_model, &model)) {
    fprintf(stderr, "%s\n", error_message());
    return 1;
  }
  run(take_a_gradient, &model);
  run(update_a_view, &model);
  for (int i = 0; i < STEPS; i++) run(take_a_step, &model);
  run(show_model, &model);

  run(replay_on_another_shape, &model);
  run(record_a_read, &model);
  run(read_too_little, &model);
  free_tensor(model.weights);
  run(take_a_step, &model);
  release(model.step);
  printf("bytes: %.0f\n", counters.bytes_in_use);
  return 0;
}
