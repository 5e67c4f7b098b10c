// The Rust workload in C, for profilers of unchanged programs. The second argument is the size of a round.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 9, MAX_THREADS = 256 };
static double rounds[MAX_THREADS * ROUNDS];
static long allocations;

static double thread_cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void *churn(void *results) {
    void *volatile live[1024] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        double started_ns = thread_cpu_ns();
        for (unsigned long nth = 0, count = allocations; nth < count; nth++) {
            void *block = malloc(16 + nth % 16 * 16);
            free(live[nth % 1024]);
            live[nth % 1024] = block;
        }
        ((double *)results)[round] = (thread_cpu_ns() - started_ns) / allocations;
    }
    return NULL;
}

static int by_value(const void *one, const void *other) {
    return (*(double *)one > *(double *)other) - (*(double *)one < *(double *)other);
}

int main(int count, char **words) {
    pthread_t ids[MAX_THREADS];
    int threads = count == 3 ? atoi(words[1]) : 0;
    if (threads < 1 || threads > MAX_THREADS) return 2;
    allocations = atol(words[2]);
    for (int nth = 0; nth < threads; nth++) pthread_create(&ids[nth], NULL, churn, &rounds[nth * ROUNDS]);
    for (int nth = 0; nth < threads; nth++) pthread_join(ids[nth], NULL);
    qsort(rounds, threads * ROUNDS, sizeof *rounds, by_value);
    printf("%f %ld\n", rounds[threads * ROUNDS / 2], threads * ROUNDS * allocations);
}
