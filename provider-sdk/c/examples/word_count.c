/* Counts the words of its arguments.
 *
 *     cc word_count.c $(pkg-config --cflags --libs fxtrace) -o word_count
 *     trace record -o words.fxt -- ./word_count "one two" "three"
 */
#include <ctype.h>
#include <fxtrace.h>
#include <stdio.h>

static unsigned count_words(const char *text) {
    FXTRACE_DURATION("words", "count", fxtrace_str("text", text));
    unsigned words = 0;
    for (const char *at = text; *at; at++)
        words += !isspace((unsigned char)at[0]) && (!at[1] || isspace((unsigned char)at[1]));
    if (words == 0)
        FXTRACE_INSTANT("words", "empty line");
    return words;
}

int main(int argc, char **argv) {
    fxtrace_init();
    unsigned total = 0;
    fxtrace_span_t all = FXTRACE_BEGIN("words", "all lines", fxtrace_i32("lines", argc - 1));
    for (int line = 1; line < argc; line++) {
        total += count_words(argv[line]);
        FXTRACE_COUNTER("words", "progress", fxtrace_u32("words", total));
    }
    FXTRACE_END_WITH(&all, fxtrace_u32("words", total));
    printf("%u words\n", total);
    return 0;
}
