/* libcuda.so.1 and libnvidia-ml.so.1 for one H100, as far as `doctor` uses them. Each answer is the environment
 * variable MOCK_name, and a query whose variable is not set is not supported. It is compiled against NVIDIA's own
 * nvml.h, so it also checks the declarations that KeelRT makes for itself. */
#include <nvml.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(misc-unused-parameters): there is one card, and no flag matters. */

#define VALUE(name) getenv("MOCK_" #name)
#define ANSWER(name, result)                                \
  if (VALUE(name) == NULL) return NVML_ERROR_NOT_SUPPORTED; \
  (result) = strtoull(VALUE(name), NULL, 0)
#define QUERY(function, type, name)                          \
  nvmlReturn_t function(nvmlDevice_t device, type* result) { \
    ANSWER(name, *result);                                   \
    return NVML_SUCCESS;                                     \
  }

int cuInit(unsigned flags) { return VALUE(INIT_ERROR) != NULL ? (int)strtol(VALUE(INIT_ERROR), NULL, 0) : 0; }

int cuDriverGetVersion(int* version) {
  ANSWER(CUDA, *version);
  return 0;
}

nvmlReturn_t nvmlInit_v2(void) { return VALUE(NO_NVML) != NULL ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_SUCCESS; }
const char* nvmlErrorString(nvmlReturn_t error) { return "Driver Not Loaded"; }
nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) { return NVML_SUCCESS; }
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) { return cuDriverGetVersion(version); }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = 1;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  strncpy(name, "Mock H100", length);
  return NVML_SUCCESS;
}

QUERY(nvmlDeviceGetEnforcedPowerLimit, unsigned, LIMIT_MILLIWATTS)
QUERY(nvmlDeviceGetPowerManagementDefaultLimit, unsigned, DEFAULT_MILLIWATTS)
QUERY(nvmlDeviceGetPowerUsage, unsigned, MILLIWATTS)
QUERY(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, MAX_GENERATION)
QUERY(nvmlDeviceGetMaxPcieLinkWidth, unsigned, MAX_WIDTH)
QUERY(nvmlDeviceGetCurrPcieLinkGeneration, unsigned, GENERATION)
QUERY(nvmlDeviceGetCurrPcieLinkWidth, unsigned, WIDTH)
/* Under the name that drivers before 535 have. */
QUERY(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, REASONS)

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
  ANSWER(MAJOR, *major);
  ANSWER(MINOR, *minor);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  ANSWER(MEMORY, memory->total);
  ANSWER(USED_MEMORY, memory->used);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* use) {
  ANSWER(BUSY, use->gpu);
  ANSWER(MEMORY_BUSY, use->memory);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned* mhz) {
  ANSWER(SM_MHZ, *mhz);
  return clock == NVML_CLOCK_SM ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMaxClockInfo(nvmlDevice_t device, nvmlClockType_t clock, unsigned* mhz) {
  ANSWER(MAX_SM_MHZ, *mhz);
  return clock == NVML_CLOCK_SM ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* count, nvmlProcessInfo_t* infos) {
  ANSWER(PROCESSES, *count);
  for (unsigned i = 0; i < *count; ++i) infos[i] = (nvmlProcessInfo_t){.pid = 9000001 + i, .usedGpuMemory = 2000000000};
  return NVML_SUCCESS;
}

/* NOLINTEND(misc-unused-parameters) */
