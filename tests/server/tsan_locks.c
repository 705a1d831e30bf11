/* Tells ThreadSanitizer of the locks inside the prebuilt gRPC, which are Abseil's. The names are those of its Mutex. */
#include <dlfcn.h>

#define MUTEX(member) "_ZN4absl12" KEEL_ABSEIL_RELEASE "5Mutex" member "Ev"
#define DEFINES(member) __asm__(MUTEX(member)) __attribute__((visibility("default")))

void __tsan_acquire(void* address); /* NOLINT(bugprone-reserved-identifier) */
void __tsan_release(void* address); /* NOLINT(bugprone-reserved-identifier) */

void lock(void* mutex) DEFINES("4lock");
void unlock(void* mutex) DEFINES("6unlock");
void destroy(void* mutex) DEFINES("4Dtor");

typedef void Member(void*);

static void call(_Atomic(Member*)* real, const char* name, void* mutex) {
  if (!*real) *real = (Member*)dlsym(RTLD_NEXT, name);
  (*real)(mutex);
}

void lock(void* mutex) {
  static _Atomic(Member*) real;
  call(&real, MUTEX("4lock"), mutex);
  __tsan_acquire(mutex);
}

void unlock(void* mutex) {
  static _Atomic(Member*) real;
  __tsan_release(mutex);
  call(&real, MUTEX("6unlock"), mutex);
}

/* Abseil's header calls this only under the sanitizer, so its ordinary build lacks it. */
void destroy(void* mutex) { (void)mutex; }
