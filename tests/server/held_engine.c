/* Loaded into the server ahead of the library, so that tests decide when and how a run ends. $KEELRT_TEST_SWITCHES is a
 * folder, and these files in it are the switches:
 *
 *   hold    runs wait, and show that with the file `held`
 *   glitch  they fail as on a GPU, which still works
 *   fault   they fail, and so does the device
 *   stray   they get a wild address for their input, which makes a real GPU fail */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "keelrt/device.h"

static int open_switch(const char* name, int flags) {
  const int folder = open(getenv("KEELRT_TEST_SWITCHES"), O_RDONLY | O_DIRECTORY);
  const int file = openat(folder, name, flags, 0600);
  close(folder);
  return file >= 0 && close(file) == 0;
}

static int is_on(const char* name) { return open_switch(name, O_RDONLY); }

KeelrtStatus keelrt_run_with(KeelrtEngine* engine, const KeelrtTensor* inputs, size_t input_count,
                             KeelrtTensor* outputs, size_t output_count, const KeelrtRunOptions* options) {
  if (is_on("hold")) open_switch("held", O_CREAT | O_WRONLY);
  while (is_on("hold")) usleep(2000);
  if (is_on("glitch") || is_on("fault")) return KEELRT_DEVICE_FAILURE;
  KeelrtTensor stray = inputs[0];
  stray.data = (void*)4096;
  __typeof__(&keelrt_run_with) run = (__typeof__(run))dlsym(RTLD_NEXT, "keelrt_run_with");
  return run(engine, is_on("stray") ? &stray : inputs, input_count, outputs, output_count, options);
}

KeelrtStatus keelrt_device_wait(KeelrtDevice* device) {
  if (is_on("fault")) return KEELRT_DEVICE_FAILURE;
  return ((KeelrtStatus (*)(KeelrtDevice*))dlsym(RTLD_NEXT, "keelrt_device_wait"))(device);
}

const char* keelrt_last_error(void) {
  if (is_on("glitch") || is_on("fault")) return "an illegal memory access was planted";
  return ((const char* (*)(void))dlsym(RTLD_NEXT, "keelrt_last_error"))();
}
