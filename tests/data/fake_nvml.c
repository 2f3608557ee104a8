// Stands in for libnvidia-ml.so.1, with two cards. The real bindings load it. Queries that the variable FAKE_NVML_DENY
// names are refused.
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { OK = 0, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
typedef struct { const char* uuid; unsigned clock, reasons, processes; int mode; } Card;
static Card cards[] = {{"GPU-idle", 1980, 0x1, 3, 0}, {"GPU-capped", 1230, 0x4 | 0x2, 5, 3}};

#define QUERY(name, ...) int nvml##name(__VA_ARGS__) { \
  const char* denied = getenv("FAKE_NVML_DENY"); \
  if (denied && strstr(denied, #name)) return NO_PERMISSION;
#define END return OK; }

QUERY(InitWithFlags, int flags) END
QUERY(SystemGetDriverVersion, char* text, unsigned size) strcpy(text, "580.1"); END
QUERY(DeviceGetCount_v2, unsigned* count) *count = 2; END
QUERY(DeviceGetHandleByIndex_v2, unsigned index, Card** card) *card = &cards[index]; END
QUERY(DeviceGetHandleByUUID, const char* uuid, Card** card)
  for (*card = cards; strcmp((*card)->uuid, uuid); ++*card) if (*card == cards + 1) return NOT_FOUND;
END
QUERY(DeviceGetName, Card* card, char* text, unsigned size) strcpy(text, "Fake H100"); END
QUERY(DeviceGetComputeMode, Card* card, int* mode) *mode = card->mode; END
QUERY(DeviceGetClockInfo, Card* card, unsigned kind, unsigned* mhz) *mhz = kind == 1 ? card->clock : 2619; END
QUERY(DeviceGetPowerUsage, Card* card, unsigned* milliwatts) *milliwatts = 123456; END
QUERY(DeviceGetMemoryInfo, Card* card, unsigned long long* bytes) bytes[0] = 80ull << 30; bytes[2] = 5ull << 30; END
// As in an older driver, only the older names of these two exist.
QUERY(DeviceGetCurrentClocksThrottleReasons, Card* card, unsigned long long* mask) *mask = card->reasons; END
QUERY(DeviceGetTemperature, Card* card, unsigned sensor, unsigned* celsius) *celsius = 41; END
QUERY(DeviceGetComputeRunningProcesses_v3, Card* card, unsigned* count, void* processes)
  *count = card->processes;
  if (!processes) return INSUFFICIENT_SIZE;
END
QUERY(DeviceGetEnforcedPowerLimit, Card* card, unsigned* milliwatts) *milliwatts = 700000; END
// The card rests at 100 W, and the test adds the work's millijoules here. As on an H100, the counter moves every 0.1 s.
unsigned long long work_mj;
QUERY(DeviceGetTotalEnergyConsumption, Card* card, unsigned long long* millijoules)
  static unsigned long long last_tick, shown;
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  unsigned long long tick = now.tv_sec * 10 + now.tv_nsec / 100000000;
  if (tick != last_tick) last_tick = tick, shown = tick * 10000 + work_mj;
  *millijoules = shown;
END
const char* nvmlErrorString(int code) { return "refused"; }
