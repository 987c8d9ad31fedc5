/* Runs a built CPU bundle on AArch64 Linux with no C library, so that it needs no sysroot. It reads
   every buffer from standard input, runs the stages, and writes every buffer to standard output. */
#include <stddef.h>

#include "logos.h"

enum { READ = 63, WRITE = 64, EXIT = 93 };

static _Alignas(64) char memory[1 << 24];
static _Alignas(64) char scratch[LOGOS_SCRATCH_BYTES + 1];

static long call(long number, long first, void* second, long third) {
  register long x8 __asm__("x8") = number;
  register long x0 __asm__("x0") = first;
  register void* x1 __asm__("x1") = second;
  register long x2 __asm__("x2") = third;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
}

static void transfer(long number, long stream, char* bytes, long count) {
  while (count > 0) {
    const long done = call(number, stream, bytes, count);
    if (done <= 0) call(EXIT, 1, 0, 0);
    bytes += done;
    count -= done;
  }
}

void* memcpy(void* to, const void* from, size_t count) {
  for (size_t i = 0; i < count; ++i) ((char*)to)[i] = ((const char*)from)[i];
  return to;
}

void* memset(void* to, int byte, size_t count) {
  for (size_t i = 0; i < count; ++i) ((char*)to)[i] = (char)byte;
  return to;
}

void _start(void) {
  void* buffers[LOGOS_BUFFERS];
  char* next = memory;
  for (int i = 0; i < LOGOS_BUFFERS; ++i) {
    buffers[i] = next;
    transfer(READ, 0, next, logos_buffer_bytes[i]);
    next += (logos_buffer_bytes[i] / 64 + 1) * 64;
  }
  logos_run(buffers, 0, scratch);
  for (int i = 0; i < LOGOS_BUFFERS; ++i) transfer(WRITE, 1, buffers[i], logos_buffer_bytes[i]);
  call(EXIT, 0, 0, 0);
}
