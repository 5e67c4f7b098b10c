// The shop's helper. It answers each question on standard input with a price on standard output.
#include <fxtrace.hpp>

#include <chrono>
#include <cstdint>
#include <cstdio>

struct Question {
    uint64_t flow;
    uint64_t item;
    uint64_t needs_new_rates;
};

__attribute__((noinline)) static uint64_t simulate_market(uint64_t rate) {
    const auto until = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
    while (std::chrono::steady_clock::now() < until)
        for (int step = 0; step < 10000; step++)
            rate = (rate * 48271 + 11) % 2147483647;
    return rate % 10 + 100;
}

int main() {
    fxtrace_init();
    uint64_t rate = 100;
    for (Question question; std::fread(&question, sizeof question, 1, stdin) == 1;) {
        uint64_t price;
        {
            FXTRACE_DURATION("pricer", "quote", fxtrace::arg("item", question.item));
            FXTRACE_FLOW_STEP("pricer", "quote", question.flow);
            if (question.needs_new_rates) {
                FXTRACE_DURATION("pricer", "reload_rates");
                rate = simulate_market(rate);
            }
            price = question.item * rate / 100;
        }
        if (std::fwrite(&price, sizeof price, 1, stdout) != 1 || std::fflush(stdout) != 0)
            return 1;
    }
}
