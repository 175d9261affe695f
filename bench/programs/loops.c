// Times loops that stop on the device against the same trips with the host asking "again?" after each.
//
//   loops [SIDE] [SMALL_TRIPS]
//
// In both forms the state stays on the device, in variables. The host reads back one bool a trip.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/build.h>
#include <tenon/run.h>
#include <time.h>

#define MOST_STATE 4
#define ROUNDS 5
// Short enough to be recorded whole, so that every trip after the first is skipped and none is left out.
#define SKIPPED_TRIPS 200

typedef struct problem {
  const char *name;
  // Replaces the state, of which the first is the answer. Returns a number that falls as the trips go on.
  tn_value (*trip)(tn_graph *g, tn_value *state, const struct problem *p);
  size_t state_count;
  tn_shape shapes[MOST_STATE];
  float initial[MOST_STATE]; // every element of each
  float diagonal, tolerance;
} problem;

static void check(tn_status status) {
  if (status == TN_OK) return;
  fprintf(stderr, "loops: %s\n", tn_last_error());
  exit(EXIT_FAILURE);
}

static void require(bool holds, const char *message) {
  if (holds) return;
  fprintf(stderr, "loops: %s\n", message);
  exit(EXIT_FAILURE);
}

static double microseconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec * 1e-3;
}

static tn_value scaled(tn_graph *g, tn_value x, double factor) {
  return tn_mul(g, x, tn_scalar_like(g, x, factor));
}

// An element's four neighbours, each times `outer`, and itself times `centre`. There are zeros past the edge.
static tn_value cross(tn_graph *g, tn_value x, float outer, float centre) {
  const float weights[] = {0, outer, 0, outer, centre, outer, 0, outer, 0};
  return tn_stencil(g, x, tn_constant(g, TN_TYPE_F32, TN_SHAPE(3, 3), weights),
                    TN_DESC(tn_stencil_desc, .window.same = true));
}

// A vector goes through tanh and turns round, while a counter runs down.
static tn_value small_trip(tn_graph *g, tn_value *state, const problem *p) {
  (void)p;
  tn_value ramp = tn_cast(g, tn_positions(g, state[0], 0), TN_TYPE_F32);
  state[0] = tn_tanh(g, tn_add(g, scaled(g, tn_flip(g, state[0], 0), 0.5), scaled(g, ramp, 0.01)));
  return state[1] = tn_sub(g, state[1], tn_scalar_like(g, state[1], 1));
}

// These two solve: diagonal * x - (x's four neighbours) = 1.
static tn_value jacobi_trip(tn_graph *g, tn_value *state, const problem *p) {
  tn_value x = state[0];
  state[0] = scaled(g, tn_add(g, cross(g, x, 1, 0), tn_scalar_like(g, x, 1)), 1 / p->diagonal);
  tn_value change = tn_sub(g, state[0], x);
  return tn_mean(g, tn_mul(g, change, change));
}

static tn_value conjugate_gradient_trip(tn_graph *g, tn_value *state, const problem *p) {
  enum { X, RESIDUAL, DIRECTION, SQUARE };
  tn_value direction = state[DIRECTION], image = cross(g, direction, -1, p->diagonal);
  tn_value length = tn_div(g, state[SQUARE], tn_mean(g, tn_mul(g, direction, image)));
  state[X] = tn_add(g, state[X], tn_mul(g, length, direction));
  state[RESIDUAL] = tn_sub(g, state[RESIDUAL], tn_mul(g, length, image));
  tn_value square = tn_mean(g, tn_mul(g, state[RESIDUAL], state[RESIDUAL]));
  state[DIRECTION] = tn_add(g, state[RESIDUAL], tn_mul(g, tn_div(g, square, state[SQUARE]), direction));
  return state[SQUARE] = square;
}

typedef enum form { HOST_CHECKED, ON_DEVICE, BOUNDED } form;

typedef struct solver {
  const problem *problem;
  tn_pipeline *pipeline;
  tn_tensor *state[MOST_STATE];
} solver;

static solver compile(tn_device *device, const problem *p, form kind) {
  tn_graph *g;
  check(tn_graph_create(&g));
  tn_value tolerance = tn_input(g, "tolerance", TN_TYPE_F32, &(tn_shape){0}), variables[MOST_STATE],
           state[MOST_STATE];
  for (size_t i = 0; i < p->state_count; i++) {
    variables[i] = tn_variable(g, (char[]){(char)('a' + i), 0}, TN_TYPE_F32, &p->shapes[i], NULL);
    state[i] = tn_read(g, variables[i]);
  }
  if (kind != HOST_CHECKED) tn_do(g, kind == BOUNDED ? SKIPPED_TRIPS + 1 : 0, state, p->state_count);
  tn_value again = tn_greater(g, p->trip(g, state, p), tolerance);
  tn_output(g, "result", kind == HOST_CHECKED ? again : tn_end_loop(g, again, state, p->state_count));
  for (size_t i = 0; i < p->state_count; i++) tn_perform(g, tn_assign(g, variables[i], state[i]));
  solver s = {p};
  check(tn_compile(device, g, NULL, &s.pipeline));
  for (size_t i = 0; i < p->state_count; i++) check(tn_variable_tensor(device, g, variables[i], &s.state[i]));
  tn_graph_release(g);
  return s;
}

static size_t elements_of(const tn_shape *shape) {
  size_t count = 1;
  for (int axis = 0; axis < shape->rank; axis++) count *= (size_t)shape->dims[axis];
  return count;
}

static void reset(const solver *s, float *room) {
  for (size_t i = 0; i < s->problem->state_count; i++) {
    size_t count = elements_of(&s->problem->shapes[i]);
    for (size_t at = 0; at < count; at++) room[at] = s->problem->initial[i];
    check(tn_tensor_write(s->state[i], NULL, room, count * sizeof *room));
  }
}

static int64_t solve(const solver *s, form kind, float tolerance) {
  tn_host_tensor input = {.type = TN_TYPE_F32, .data = &tolerance};
  int64_t trips = 0;
  bool again = false;
  tn_host_buffer result =
      kind == HOST_CHECKED ? (tn_host_buffer){&again, sizeof again} : (tn_host_buffer){&trips, sizeof trips};
  do {
    trips++;
    check(tn_run(
        s->pipeline,
        TN_DESC(tn_run_desc, .inputs = &input, .input_count = 1, .outputs = &result, .output_count = 1),
        NULL));
  } while (again);
  return trips;
}

typedef struct measurement {
  double us; // the best of the rounds
  int64_t trips;
  float *answer;
} measurement;

static measurement measure(tn_device *device, const problem *p, form kind, int rounds) {
  solver s = compile(device, p, kind);
  size_t bytes = elements_of(&p->shapes[0]) * sizeof(float);
  measurement m = {INFINITY, .answer = malloc(bytes)};
  require(m.answer, "no memory is left");
  for (int round = 0; round < rounds; round++) {
    reset(&s, m.answer);
    double start = microseconds();
    m.trips = solve(&s, kind, kind == BOUNDED ? INFINITY : p->tolerance);
    m.us = fmin(m.us, microseconds() - start);
  }
  check(tn_tensor_read(s.state[0], NULL, m.answer, bytes));
  for (size_t i = 0; i < p->state_count; i++) tn_tensor_release(s.state[i]);
  tn_pipeline_release(s.pipeline);
  return m;
}

// The root mean square of what the answer leaves of the equation.
static double residual_of(const problem *p, const float *x) {
  int64_t side = p->shapes[0].dims[0];
  double sum = 0;
  for (int64_t at = 0; at < side * side; at++) {
    double around = (at % side > 0 ? x[at - 1] : 0.0) + (at % side < side - 1 ? x[at + 1] : 0.0) +
                    (at >= side ? x[at - side] : 0.0) + (at < side * (side - 1) ? x[at + side] : 0.0);
    sum += pow(p->diagonal * (double)x[at] - around - 1, 2);
  }
  return sqrt(sum) / (double)side;
}

static void compare(tn_device *device, const problem *p) {
  measurement host = measure(device, p, HOST_CHECKED, 3), loop = measure(device, p, ON_DEVICE, ROUNDS);
  measurement skipped = measure(device, p, BOUNDED, ROUNDS);
  require(llabs(loop.trips - host.trips) <= host.trips / 100 + 1 && skipped.trips == 1,
          "the forms make different trips");
  for (size_t i = 0; i < elements_of(&p->shapes[0]); i++)
    require(fabsf(loop.answer[i] - host.answer[i]) <= 1e-3F * fabsf(host.answer[i]) + 1e-5F,
            "the forms give different answers");
  require(!p->diagonal || residual_of(p, loop.answer) < 1e-2, "the answer does not solve the equation");
  double each = loop.us / (double)loop.trips, each_checked = host.us / (double)host.trips;
  printf(
      "%-20s %6lld trips  %8.2f us a trip  %8.2f host-checked  %6.1fx   one trip and %d skipped: %.0f us\n",
      p->name, (long long)loop.trips, each, each_checked, each_checked / each, SKIPPED_TRIPS, skipped.us);
  free(host.answer);
  free(loop.answer);
  free(skipped.answer);
}

int main(int argc, char **argv) {
  int64_t side = argc > 1 ? strtoll(argv[1], NULL, 10) : 512;
  float small_trips = argc > 2 ? strtof(argv[2], NULL) : 10000;
  require(side > 0 && small_trips >= 1, "usage: loops [SIDE] [SMALL_TRIPS]");
  tn_shape grid = {2, {side, side}};
  const problem problems[] = {
      {"small steps", small_trip, 2, {{1, {64}}}, {0, small_trips}},
      {"Jacobi", jacobi_trip, 1, {grid}, {0}, 4.02F, 1e-7F},
      {"conjugate gradients", conjugate_gradient_trip, 4, {grid, grid, grid}, {0, 1, 1, 1}, 4.002F, 1e-7F},
  };
  tn_device *device;
  check(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_GPU), &device));
  for (size_t i = 0; i < sizeof problems / sizeof *problems; i++) compare(device, &problems[i]);
  tn_device_release(device);
  return EXIT_SUCCESS;
}
