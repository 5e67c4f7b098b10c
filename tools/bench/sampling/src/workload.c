// Burns CPU for the given milliseconds, a tenth of it 200 frames deep. It then writes its own CPU
// time in nanoseconds to a file, so that a profiler's share can be told from the total.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define FRAME __attribute__((noipa))
// Keeps the call before it from becoming a jump.
#define STAY __asm__ volatile("")

static volatile unsigned long state = 1;

static long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

FRAME void compute(int tenths) {
    for (long i = 0; i < tenths * 300000L; i++) state = state * 6364136223846793005 + (state >> 33);
}

FRAME void parse(void) { compute(6); STAY; }
FRAME void render(void) { compute(3); STAY; }

FRAME void descend(int depth) {
    if (depth > 1) descend(depth - 1);
    else compute(1);
    STAY;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    while (cpu_ns() < atol(arguments[1]) * 1000000) {
        parse();
        render();
        descend(200);
    }
    FILE *report = fopen(arguments[2], "w");
    return !report || fprintf(report, "%ld", cpu_ns()) < 0 || fclose(report);
}
