// LTTng-UST's worker, for the cases `span` and `arguments` on one thread. The protocol is in ../worker.
#define TRACEPOINT_CREATE_PROBES
#define TRACEPOINT_DEFINE
#include "tracepoints.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

static double now_ns(clockid_t clock) {
  struct timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(void) {
  struct sockaddr_un address = {AF_UNIX, SOCKET};
  int suite = socket(AF_UNIX, SOCK_STREAM, 0);
  if (connect(suite, (struct sockaddr *)&address, sizeof address) != 0) return 1;
  FILE *requests = fdopen(suite, "r");
  char name[32];
  long iterations;
  while (fscanf(requests, "%31s %ld 1", name, &iterations) == 2) {
    int has_arguments = strcmp(name, "arguments") == 0;
    double cpu = now_ns(CLOCK_THREAD_CPUTIME_ID), wall = now_ns(CLOCK_MONOTONIC);
    for (long n = 0; n < iterations; n++) {
      if (has_arguments) tracepoint(bench, begin_with_arguments, n, "hello");
      else tracepoint(bench, begin);
      tracepoint(bench, end);
    }
    wall = now_ns(CLOCK_MONOTONIC) - wall;
    cpu = now_ns(CLOCK_THREAD_CPUTIME_ID) - cpu;
    dprintf(suite, "%f %f\n", wall / iterations, cpu / iterations);
  }
}
