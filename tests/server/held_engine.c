/* Loaded into the server ahead of the library, so that tests decide when a run ends and can fail it as a GPU would.
 * $KEELRT_TEST_SWITCHES is a folder. While it has the file `hold`, runs wait, and show that with the file `held`. If it
 * has the file `fault`, they fail. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "keelrt/keelrt.h"

static _Thread_local int has_faulted;

KeelrtStatus keelrt_run(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count, KeelrtTensor* outputs,
                        size_t output_count) {
  const int folder = open(getenv("KEELRT_TEST_SWITCHES"), O_RDONLY | O_DIRECTORY);
  if (faccessat(folder, "hold", F_OK, 0) == 0) close(openat(folder, "held", O_CREAT | O_WRONLY, 0600));
  while (faccessat(folder, "hold", F_OK, 0) == 0) usleep(2000);
  has_faulted = faccessat(folder, "fault", F_OK, 0) == 0;
  close(folder);
  if (has_faulted) return KEELRT_DEVICE_FAILURE;
  return keelrt_run_with(engine, inputs, input_count, outputs, output_count, NULL);
}

const char* keelrt_last_error(void) {
  if (has_faulted) return "an illegal memory access was planted";
  return ((const char* (*)(void))dlsym(RTLD_NEXT, "keelrt_last_error"))();
}
