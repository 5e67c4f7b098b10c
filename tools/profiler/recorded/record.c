// Makes family.hex: the perf records of a small family of processes, one record a line.
//
//   gcc -O1 -static -pthread -fno-omit-frame-pointer record.c -o /tmp/first && cp /tmp/first /tmp/second
//   /tmp/first >family.hex
//
// `first` computes, starts a thread that names itself, and forks a child that runs `second` at once.
// Then it becomes `second` itself.
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define RING_BYTES (16 * PAGE)

static void *compute(void *name) {
    struct timespec start, now;
    if (name) prctl(PR_SET_NAME, name);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (volatile int i = 0; i < 500000; i++) {}
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000000000 + now.tv_nsec - start.tv_nsec < 5000000);
    return 0;
}

static void be_first(void) {
    pthread_t thread;
    compute(0);
    pthread_create(&thread, 0, compute, "helper");
    pthread_join(thread, 0);
    if (fork() != 0) wait(0);
    execl("/tmp/second", "second", "second", (char *)0);
}

int main(int count, char **arguments) {
    if (count > 1) {
        if (!strcmp(arguments[1], "first")) be_first();
        return compute(0) != 0;
    }
    cpu_set_t cpus = {0};
    CPU_SET(0, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    struct perf_event_attr attributes = {
        .size = sizeof attributes, .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_CPU_CLOCK,
        .sample_period = 2000000, .use_clockid = 1, .clockid = CLOCK_BOOTTIME, .sample_id_all = 1,
        .sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_CALLCHAIN,
        .disabled = 1, .enable_on_exec = 1, .inherit = 1, .exclude_kernel = 1, .exclude_hv = 1,
        .task = 1, .comm = 1, .comm_exec = 1, .context_switch = 1, .mmap = 1, .mmap2 = 1, .build_id = 1,
    };
    int event = syscall(SYS_perf_event_open, &attributes, 0, 0, -1, PERF_FLAG_FD_CLOEXEC);
    struct perf_event_mmap_page *ring = mmap(0, PAGE + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, event, 0);
    if (ring == MAP_FAILED) return 1;
    if (fork() == 0) execl("/tmp/first", "first", "first", (char *)0);
    wait(0);
    const uint64_t *word = (uint64_t *)((char *)ring + PAGE), *end = word + ring->data_head / 8;
    while (word < end)
        for (int left = (*word >> 48) / 8; left > 0; left--) printf("%lx%c", *word++, left > 1 ? ' ' : '\n');
}
