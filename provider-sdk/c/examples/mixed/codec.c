#include <fxtrace.h>

void codec_decode(uint32_t frames, void (*on_frame)(uint32_t)) {
    FXTRACE_DURATION("codec", "decode", fxtrace_u32("frames", frames));
    for (uint32_t frame = 0; frame < frames; frame++)
        on_frame(frame);
}
