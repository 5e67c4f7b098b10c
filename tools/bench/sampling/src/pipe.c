// Two processes on one CPU hand a byte to and fro the given number of times.
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static long cpu_ns(int who) {
    struct rusage usage;
    getrusage(who, &usage);
    return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000000 +
           (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000;
}

int main(int count, char **arguments) {
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    int there[2], back[2];
    if (count != 3 || sched_setaffinity(0, sizeof one, &one) || pipe(there) || pipe(back)) return 2;
    int is_child = fork() == 0;
    char byte = 0;
    for (long round = atol(arguments[1]); round > 0; round--) {
        if (is_child && read(there[0], &byte, 1) != 1) return 1;
        if (write(is_child ? back[1] : there[1], &byte, 1) != 1) return 1;
        if (!is_child && read(back[0], &byte, 1) != 1) return 1;
    }
    if (is_child) return 0;
    wait(NULL);
    FILE *report = fopen(arguments[2], "w");
    return !report || fprintf(report, "%ld", cpu_ns(RUSAGE_SELF) + cpu_ns(RUSAGE_CHILDREN)) < 0 || fclose(report);
}
