/* libcuda.so.1 and libnvidia-ml.so.1 for H100s, as far as `doctor` uses them. Each answer is the environment
 * variable MOCK_name, and a query whose variable is not set is not supported. It is compiled against NVIDIA's own
 * nvml.h, so it also checks the declarations that KeelRT makes for itself.
 *
 * There is one card, or MOCK_CARDS of them, which CUDA numbers from the last. */
#include <nvml.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(misc-unused-parameters): the cards are alike, and no flag matters. */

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
nvmlReturn_t nvmlSystemGetCudaDriverVersion(int* version) { return cuDriverGetVersion(version); }

static int card_count(void) { return VALUE(CARDS) != NULL ? (int)strtol(VALUE(CARDS), NULL, 0) : 1; }
static char cards[8]; /* a card's handle points into this */
static int index_of(nvmlDevice_t device) { return (int)((char*)device - cards); }

int cuDeviceGetCount(int* count) {
  *count = card_count();
  return 0;
}

/* CUDA_VISIBLE_DEVICES may be the number that comes first. */
int cuDeviceGet(int* device, int ordinal) {
  const char* first = getenv("CUDA_VISIBLE_DEVICES");
  *device = card_count() - 1 - ordinal - (first != NULL ? (int)strtol(first, NULL, 10) : 0);
  return 0;
}

int cuDeviceGetUuid(uint8_t* uuid, int device) {
  for (int i = 0; i < 16; ++i) uuid[i] = VALUE(MIG) != NULL ? 0 : 0xa0 + i;
  uuid[15] = device;
  return 0;
}

int cuDeviceGetPCIBusId(char* address, int length, int device) {
  snprintf(address, length, "0000:%02d:00.0", device);
  return VALUE(MIG) != NULL ? 0 : 1;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
  *count = card_count();
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  *device = (nvmlDevice_t)&cards[index];
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char* address, nvmlDevice_t* device) {
  return nvmlDeviceGetHandleByIndex_v2(strtol(address + strlen("0000:"), NULL, 10), device);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned* index) {
  *index = index_of(device);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  snprintf(uuid, length, "GPU-a0a1a2a3-a4a5-a6a7-a8a9-aaabacadae%02x", index_of(device));
  return NVML_SUCCESS;
}

/* Each card's is a watt more than that of the one before, so that they can be told apart. */
nvmlReturn_t nvmlDeviceGetEnforcedPowerLimit(nvmlDevice_t device, unsigned* limit) {
  ANSWER(LIMIT_MILLIWATTS, *limit);
  *limit += 1000 * index_of(device);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned length) {
  strncpy(name, "Mock H100", length);
  return NVML_SUCCESS;
}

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
