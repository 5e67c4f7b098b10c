/* `none CASE ITERATIONS`: the Rust worker's macro cases, in C. */
#include <fxtrace.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define PARTS 10

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void plain(uint64_t iterations) {
    for (uint64_t n = 0; n < iterations; n++) {
        FXTRACE_DURATION("on", "work");
    }
}

static void with_arguments(uint64_t iterations) {
    static const char *volatile text = "hello";
    static volatile size_t length = 5;
    for (uint64_t n = 0; n < iterations; n++) {
        FXTRACE_DURATION("on", "work", fxtrace_u64("n", n), fxtrace_strn("text", text, length));
    }
}

int main(int argc, char **argv) {
    if (argc != 4)
        return 2;
    fxtrace_init();
    uint64_t each = strtoull(argv[3], NULL, 10) / PARTS;
    double best = 1e18;
    for (int part = 0; part < PARTS; part++) {
        double started = now_ns();
        (strcmp(argv[2], "macro") == 0 ? plain : with_arguments)(each);
        double cost = (now_ns() - started) / each;
        best = cost < best ? cost : best;
    }
    printf("%f\n", best);
    return 0;
}
