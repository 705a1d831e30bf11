/* What code from Microsoft's compiler expects of its static runtime. conda-forge's zlib, libpng and libjpeg-turbo are
 * such code. Their DLLs would need Microsoft's redistributable on every machine; with this their static libraries need
 * nothing. */
/* NOLINTBEGIN(bugprone-reserved-identifier): the names are Microsoft's. */
#define _CRT_RAND_S
#include <stdint.h>
#include <stdlib.h>

/* The stack protector: a function with an array keeps this value below its return address. */
uintptr_t __security_cookie;

__attribute__((constructor)) static void choose_cookie(void) {
  unsigned halves[2] = {0, 0};
  if (rand_s(&halves[0]) != 0 || rand_s(&halves[1]) != 0) abort();
  __security_cookie = (uintptr_t)halves[0] << 32 | halves[1];
}

/* The first two must keep every register. Interrupt 0x29 ends the process at once, for the reason in ecx. */
__asm__(
    ".text\n"
    ".globl __chkstk, __security_check_cookie, __report_rangecheckfailure, _setjmp\n"
    "__chkstk: jmp ___chkstk_ms\n"
    "__security_check_cookie: cmp __security_cookie(%rip), %rcx; jne 1f; ret\n"
    "1: mov $2, %ecx; int $0x29\n"
    "_setjmp: jmp __intrinsic_setjmp\n"
    "__report_rangecheckfailure: mov $8, %ecx; int $0x29\n");

/* Called for such a function while longjmp unwinds it. 1 lets the unwinding go on. */
int __GSHandlerCheck(void) { return 1; }

/* Named by every file that uses floating point, and never read. */
int _fltused;

/* The level that loops vectorised by the compiler may assume: SSE2. libjpeg-turbo's own SIMD asks the processor. */
int __isa_available = 1;

/* NOLINTEND(bugprone-reserved-identifier) */
