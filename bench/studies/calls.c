/* Times keelrt_run() from C on the CPU, and watches the process's memory meanwhile.
 *
 *     keel_calls MODEL CALLS LIBRARY [LIBRARY]
 *
 * Dynamic axes have size 1, and inputs are seeded. Each library makes that many calls with two threads. Given two
 * builds of libkeelrt.so, they take short turns, and the median ratio of neighbouring turns is printed too. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "keelrt/keelrt.h"

enum { kMostTensors = 64, kMostTurns = 1000 };

typedef struct Subject {
  void* library;
  __typeof__(keelrt_run)* run;
  KeelrtEngine* engine;
  size_t input_count, output_count;
  KeelrtTensor inputs[kMostTensors], outputs[kMostTensors];
  double microseconds[kMostTurns]; /* of a call, in each turn */
} Subject;

#define FUNCTION(subject, name) ((__typeof__(name)*)symbol(subject, #name))

static void require(int holds, const char* message) {
  if (holds) return;
  fprintf(stderr, "keel_calls: %s\n", message);
  exit(1);
}

static void* symbol(const Subject* subject, const char* name) {
  void* found = dlsym(subject->library, name);
  require(found != NULL, "the library is not KeelRT");
  return found;
}

static void check(const Subject* subject, KeelrtStatus status) {
  if (status != KEELRT_OK) require(0, FUNCTION(subject, keelrt_last_error)());
}

/* Floats lie in [0, 1), bytes are any, and other types are 0, which is a valid index. */
static void make_input(const Subject* subject, const KeelrtTensorInfo* info, KeelrtTensor* tensor) {
  require(info->rank >= 0 && info->rank <= KEELRT_MAX_RANK, "an input declares no rank, or too high a one");
  *tensor = (KeelrtTensor){.dtype = info->dtype, .rank = info->rank};
  for (int axis = 0; axis < info->rank; ++axis) tensor->shape[axis] = info->shape[axis] < 0 ? 1 : info->shape[axis];
  check(subject, FUNCTION(subject, keelrt_tensor_allocate)(subject->engine, tensor));
  srand(0);
  for (size_t i = 0; i < tensor->bytes; ++i) ((uint8_t*)tensor->data)[i] = info->dtype == KEELRT_UINT8 ? rand() : 0;
  for (size_t i = 0; info->dtype == KEELRT_FLOAT32 && i < tensor->bytes / sizeof(float); ++i)
    ((float*)tensor->data)[i] = (float)(rand() % 1000) / 1000;
}

static void call(Subject* subject) {
  check(subject,
        subject->run(subject->engine, subject->inputs, subject->input_count, subject->outputs, subject->output_count));
}

static void load(Subject* subject, const char* library, const char* model) {
  subject->library = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  if (subject->library == NULL) require(0, dlerror());
  subject->run = FUNCTION(subject, keelrt_run);
  const KeelrtEngineOptions options = {.struct_size = sizeof(options), .device = "cpu", .threads = 2};
  check(subject, FUNCTION(subject, keelrt_engine_from_file)(model, &options, &subject->engine));
  const KeelrtEngineInfo* info = FUNCTION(subject, keelrt_engine_info)(subject->engine);
  subject->input_count = info->input_count;
  subject->output_count = info->output_count;
  require(info->input_count <= kMostTensors && info->output_count <= kMostTensors, "the model has too many tensors");
  for (size_t i = 0; i < info->input_count; ++i)
    make_input(subject, FUNCTION(subject, keelrt_engine_input)(subject->engine, i), &subject->inputs[i]);
  call(subject); /* It allocates the outputs, which later calls write again. */
  printf("%s\n%s", library, FUNCTION(subject, keelrt_build_info)());
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return ((double)now.tv_sec * 1e6) + ((double)now.tv_nsec / 1e3);
}

/* Without the pages of files, such as code that runs for the first time. */
static long private_kib(void) {
  char line[256] = "";
  FILE* file = fopen("/proc/self/statm", "r");
  require(file != NULL && fgets(line, sizeof(line), file) != NULL, "cannot read /proc/self/statm");
  fclose(file);
  char* rest = line;
  long pages[3]; /* mapped, resident, and resident from files */
  for (int i = 0; i < 3; ++i) pages[i] = strtol(rest, &rest, 10);
  return (pages[1] - pages[2]) * (sysconf(_SC_PAGESIZE) / 1024);
}

static int compare(const void* a, const void* b) {
  return (*(const double*)a > *(const double*)b) - (*(const double*)a < *(const double*)b);
}

static void print_quartiles(const char* title, double* values, long count) {
  qsort(values, count, sizeof(double), compare);
  printf("%s: %.3f (quartiles %.3f and %.3f)\n", title, values[count / 2], values[count / 4], values[count * 3 / 4]);
}

int main(int argc, char** argv) {
  require(argc == 4 || argc == 5, "usage: keel_calls MODEL CALLS LIBRARY [LIBRARY]");
  char* end = NULL;
  const long calls = strtol(argv[2], &end, 10);
  require(calls > 0 && *end == '\0', "CALLS must be a positive number");
  static Subject subjects[2];
  const int count = argc - 3;
  for (int i = 0; i < count; ++i) {
    load(&subjects[i], argv[3 + i], argv[1]);
    for (int turn = 0; turn < kMostTurns; ++turn) subjects[i].microseconds[turn] = 1; /* or its pages would count */
  }

  const long turns = calls < kMostTurns ? calls : kMostTurns;
  const long each = (calls + turns - 1) / turns;
  private_kib(); /* Its first call allocates. */
  const long before = private_kib();
  for (long turn = 0; turn < turns; ++turn) {
    for (int i = 0; i < count; ++i) {
      Subject* subject = &subjects[(turn + i) % count];
      const double start = microseconds();
      for (long done = 0; done < each; ++done) call(subject);
      subject->microseconds[turn] = (microseconds() - start) / (double)each;
    }
  }
  printf("Memory before and after %ld calls: %ld and %ld KiB\n", turns * each * count, before, private_kib());

  static double ratios[kMostTurns];
  for (long turn = 0; count == 2 && turn < turns; ++turn)
    ratios[turn] = subjects[0].microseconds[turn] / subjects[1].microseconds[turn];
  for (int i = 0; i < count; ++i) print_quartiles("Microseconds a call", subjects[i].microseconds, turns);
  if (count == 2) print_quartiles("The first's time over the second's", ratios, turns);
  return 0;
}
