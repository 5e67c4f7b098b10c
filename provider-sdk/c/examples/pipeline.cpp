// Hands jobs to worker threads, with an arrow to each.
//
//     c++ -pthread pipeline.cpp $(pkg-config --cflags --libs fxtrace) -o pipeline
//     trace record -o pipeline.fxt -- ./pipeline
#include <fxtrace.hpp>

#include <cstdio>
#include <future>
#include <stdexcept>
#include <string>
#include <vector>

using fxtrace::arg;

static size_t compress(int job, uint64_t flow) {
    fxtrace_set_thread_name(("worker " + std::to_string(job)).c_str());
    auto span = FXTRACE_SPAN("jobs", "compress", arg("file", "part-" + std::to_string(job)));
    FXTRACE_FLOW_END("jobs", "job", flow);
    if (job == 2)
        throw std::runtime_error("the disk is full");
    size_t bytes = 1000 * static_cast<size_t>(job + 1);
    span.end(arg("bytes", bytes));
    return bytes;
}

int main() {
    fxtrace_init();
    fxtrace::Track errors = fxtrace::track("errors");
    std::vector<std::future<size_t>> results;
    for (int job = 0; job < 3; job++) {
        FXTRACE_DURATION("jobs", "submit", arg("job", job));
        uint64_t flow = fxtrace_new_id();
        FXTRACE_FLOW_BEGIN("jobs", "job", flow);
        results.push_back(std::async(std::launch::async, compress, job, flow));
    }
    for (auto &result : results) {
        try {
            std::printf("%zu bytes\n", result.get());
        } catch (const std::exception &error) {
            FXTRACE_INSTANT_ON(errors.get(), "jobs", "failed", arg("why", error.what()));
        }
    }
}
